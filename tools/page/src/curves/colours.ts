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

const given = new Map<string, number>();

function hash(name: string): number {
  return [...name].reduce((sum, letter) => (sum * 31 + letter.charCodeAt(0)) >>> 0, 0);
}

/**
 * A colour for each run. It follows from the name, and moves on only to avoid another run on
 * screen. Adding or removing a run never changes the colours of the others.
 */
export function colours(names: string[]): Map<string, string> {
  for (const name of given.keys()) if (!names.includes(name)) given.delete(name);
  for (const name of names) {
    if (given.has(name)) continue;
    const taken = new Set(given.values());
    const candidates = PALETTE.map((_, offset) => (hash(name) + offset) % PALETTE.length);
    given.set(name, candidates.find((index) => !taken.has(index)) ?? hash(name) % PALETTE.length);
  }
  return new Map([...given].map(([name, index]) => [name, PALETTE[index] as string]));
}
