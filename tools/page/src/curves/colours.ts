/** Each stands out on both the light and the dark surface. Pure red is kept for NaNs and hits. */
const PALETTE = [
  "#3b82f6",
  "#f08a24",
  "#12a594",
  "#a66df0",
  "#e255a1",
  "#7fae1b",
  "#22b3d6",
  "#b08154",
  "#c9a800",
  "#7f8ea3",
];

function hash(name: string): number {
  return [...name].reduce((sum, letter) => (sum * 31 + letter.charCodeAt(0)) >>> 0, 0);
}

/**
 * A colour for each run. It follows from the name, and moves on only to avoid a run that was
 * chosen earlier. So a link has the same colours, and adding a run changes none.
 */
export function colours(names: string[]): Map<string, string> {
  const given = new Map<string, string>();
  for (const name of names) {
    const taken = new Set(given.values());
    const choices = PALETTE.map((_, offset) => PALETTE[(hash(name) + offset) % PALETTE.length]);
    given.set(
      name,
      (choices.find((colour) => !taken.has(colour as string)) ?? choices[0]) as string,
    );
  }
  return given;
}
