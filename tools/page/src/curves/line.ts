// One run's curve of one scalar, and what is read from it.
import { href, type Params } from "../address";
import type { Float } from "../api";
import { duration, number } from "../format";
import type { Run } from "../run";

export type Mark = {
  kind: "checkpoint" | "resume" | "rollback" | "fork" | "hit" | "crash";
  step: number;
  label: string;
  name?: string | null;
  slot?: number | null;
  rank?: number | null;
  /** Whether `name` is a scalar's. */
  scalar?: boolean;
  /** Its place on an axis of time. */
  at?: number;
};

/** By time, `steps` holds microseconds, and `logged` has the steps. */
export type Points = { steps: number[]; values: Float[]; logged?: number[] };
export type Curve = Points & {
  smoothed: Float[] | null;
  abandoned?: (Points & { attempt: number })[];
  /** The steps within which the server has left out no point. */
  detailed: Range | null;
  /** For a group, the range of its runs. */
  low?: Float[];
  high?: Float[];
};

/** A run on screen, or a group of runs, of which `run` is the first. */
export type Shown = {
  run: Run;
  label: string;
  members: Run[];
  colour: string;
  marks: Mark[];
  scalars: Set<string>;
  /** For a group, those of its runs that have a scalar. */
  having?(scalar: string): Run[];
};
export type Line = Shown & { curve: Curve };
export type Range = [from: number, to: number];

/** The index of the step that is nearest to `step`. `steps` ascends and is not empty. */
export function nearest(steps: number[], step: number): number {
  let [low, high] = [0, steps.length - 1];
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if ((steps[middle] as number) <= step) low = middle;
    else high = middle;
  }
  return step - (steps[low] as number) <= (steps[high] as number) - step ? low : high;
}

/** The height of the drawn line at `step`; between two points, on the way from one to the other. */
export function heightAt(curve: Curve, step: number, place: (value: Float) => number | null) {
  const { steps } = curve;
  const at = (index: number) => place((curve.smoothed ?? curve.values)[index] ?? "NaN");
  const near = nearest(steps, step);
  const first = steps[near] as number;
  const far = near + Math.sign(step - first);
  const [a, b, second] = [at(near), at(far), steps[far]];
  if (a === null || b === null || second === undefined || far === near) return a;
  return a + ((b - a) * (step - first)) / (second - first);
}

/** The last point that is not beyond the range. */
export function lastPoint({ steps, values, logged }: Points, range: Range | null) {
  const index = steps.findLastIndex((step) => !range || step <= range[1]);
  return index < 0
    ? null
    : { step: (logged ?? steps)[index] as number, value: values[index] as Float };
}

/** The chart in words. With one run: "loss, last 0.42 at step 120". */
export function summary(name: string, lines: Line[], range: Range | null): string {
  const [from, to] = range ?? [0, Infinity];
  const parts = lines.map(({ label, curve }) => {
    const last = lastPoint(curve, range);
    const bad = curve.steps.findIndex(
      (step, index) => step >= from && step <= to && typeof curve.values[index] === "string",
    );
    const abandoned = (curve.abandoned ?? []).filter(
      ({ steps }) => (steps[0] as number) <= to && (steps.at(-1) as number) >= from,
    );
    return [
      lines.length > 1 ? `${label}: ` : "",
      last ? `last ${number(last.value)} at step ${last.step}` : "no values",
      bad < 0 ? "" : `, ${number(curve.values[bad])} at step ${(curve.logged ?? curve.steps)[bad]}`,
      ...abandoned.map(({ steps }) => `, abandoned up to step ${steps.at(-1)}`),
    ].join("");
  });
  return `${name}, ${range ? `${rangeText(range, lines)}, ` : ""}${parts.join("; ")}`;
}

export function isByTime(lines: Line[]): boolean {
  return lines.some(({ curve }) => curve.logged);
}

export function rangeText(range: Range, lines: Line[]): string {
  return isByTime(lines) ? range.map(duration).join(" to ") : `steps ${range.join(" to ")}`;
}

/** The marks with their places on a curve by time. One beyond its steps has none. */
export function timed(marks: Mark[], { steps, logged }: Points): Mark[] {
  if (!logged) return marks;
  return marks
    .filter(({ step }) => step >= (logged[0] as number) && step <= (logged.at(-1) as number))
    .map((mark) => ({ ...mark, at: steps[nearest(logged, mark.step)] }));
}

/** The debugger at a hit's tensor. A hit on a scalar has no tensor, and leads to its step. */
export function hitLink({ run }: Shown, mark: Mark): string {
  const { step, name, slot, rank, scalar } = mark;
  const tensor: Params = name && !scalar ? { name, slot } : {};
  return href("debugger", { run: run.name, step, ...tensor, rank: rank || null });
}
