// What a place on a chart points at.
import { href } from "../address";
import type { Float } from "../api";
import { type Curve, type Line, nearest, type Points } from "./line";
import type { Picture } from "./picture";

/** A step, a height from 0 to 1, and how many steps to either side count as the same place. */
export type Cursor = { step: number; height: number; slack: number };

export type Reading = {
  line: Line;
  /** Set for a stretch that a resume has cut off. */
  attempt?: number;
  /** Its place on the axis. If that is one of time, `logged` is its step. */
  step: number;
  logged?: number;
  value: Float;
  spread?: Float[];
  smoothed?: Float;
  x: number;
  y: number | null;
  distance: number;
};

/** A line's point at the cursor. Of those within its slack, that is the nearest in height. */
function readOne(
  { steps, values, logged, smoothed, low, high }: Points & Partial<Curve>,
  { scale, range: [from, to] }: Picture,
  cursor: Cursor,
) {
  const at = (index: number) => {
    const [step, value] = [steps[index] as number, values[index] as Float];
    const heights = [smoothed?.[index] ?? value, value].map(scale.place);
    const gap = (y: number | null) => Math.abs((y ?? 1) - cursor.height);
    const y = heights.sort((a, b) => gap(a) - gap(b))[0] ?? null;
    const distance = Math.hypot((2 * (step - cursor.step)) / (to - from), gap(y));
    const x = (step - from) / (to - from);
    const spread = low && high && [low[index] as Float, high[index] as Float];
    return {
      step,
      logged: logged?.[index],
      value,
      smoothed: smoothed?.[index],
      spread,
      x,
      y,
      distance,
    };
  };
  const middle = nearest(steps, cursor.step);
  const [first, last] = [-1, 1].map((side) => nearest(steps, cursor.step + side * cursor.slack));
  const around = steps
    .slice(first, (last as number) + 1)
    .map((_, offset) => at((first as number) + offset))
    .filter(({ step }) => Math.abs(step - cursor.step) <= cursor.slack);
  // The band of a NaN is as high as the chart, and its first step is the one that is wanted.
  const bad = around.find(({ value }) => typeof value === "string");
  const closest = around.reduce((a, b) => (b.distance < a.distance - 0.02 ? b : a), at(middle));
  const found = bad && typeof values[first as number] !== "string" ? bad : closest;
  const reach = Math.max(cursor.slack, 0.5);
  const inBand =
    cursor.step <= (steps.at(-1) as number) + reach && cursor.step >= (steps[0] as number) - reach;
  return typeof found.value === "string" && inBand ? { ...found, distance: -1 } : found;
}

/** Each line's point at the cursor. `best` is the nearest of them. */
export function read(lines: Line[], picture: Picture, cursor: Cursor) {
  const covers = ({ steps }: Points) =>
    cursor.step > (steps[0] as number) && cursor.step <= (steps.at(-1) as number) + cursor.slack;
  const points = lines.flatMap((line): Reading[] => [
    { line, ...readOne(line.curve, picture, cursor) },
    ...(line.curve.abandoned ?? [])
      .filter(covers)
      .map((it) => ({ line, attempt: it.attempt, ...readOne(it, picture, cursor) })),
  ]);
  return { points, best: [...points].sort((a, b) => a.distance - b.distance)[0] };
}

export function debugLink({ line, step, logged, attempt }: Reading, rank: number | null): string {
  return href("debugger", { run: line.run.name, step: logged ?? step, rank, attempt });
}

/** The next logged step to one side. Where the curves are thinned, it is simply the next step. */
export function neighbour(lines: Line[], step: number, side: 1 | -1): number {
  const next = lines.flatMap(({ curve: { steps, detailed } }) => {
    const index = nearest(steps, step);
    const found = steps[side * ((steps[index] as number) - step) > 0 ? index : index + side];
    if (found === undefined) return [];
    const isSure = detailed && found >= detailed[0] && found <= detailed[1];
    return [isSure ? found : step + side];
  });
  return next.length === 0 ? step : side * Math.min(...next.map((it) => side * it));
}
