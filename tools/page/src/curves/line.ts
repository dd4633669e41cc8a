// One run's curve of one scalar, and what is read from it.
import { href, type Params } from "../address";
import type { Float } from "../api";
import { number } from "../format";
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
};

export type Points = { steps: number[]; values: Float[] };
export type Curve = Points & {
  smoothed: Float[] | null;
  abandoned?: (Points & { attempt: number })[];
  /** The steps within which the server has left out no point. */
  detailed: Range | null;
};

/** A run on screen. */
export type Shown = { run: Run; colour: string; marks: Mark[]; scalars: Set<string> };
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
export function lastPoint({ steps, values }: Points, range: Range | null) {
  const index = steps.findLastIndex((step) => !range || step <= range[1]);
  return index < 0 ? null : { step: steps[index] as number, value: values[index] as Float };
}

/** The chart in words. With one run: "loss, last 0.42 at step 120". */
export function summary(name: string, lines: Line[], range: Range | null): string {
  const [from, to] = range ?? [0, Infinity];
  const parts = lines.map(({ run, curve }) => {
    const last = lastPoint(curve, range);
    const bad = curve.steps.findIndex(
      (step, index) => step >= from && step <= to && typeof curve.values[index] === "string",
    );
    const abandoned = (curve.abandoned ?? []).filter(
      ({ steps }) => (steps[0] as number) <= to && (steps.at(-1) as number) >= from,
    );
    return [
      lines.length > 1 ? `${run.name}: ` : "",
      last ? `last ${number(last.value)} at step ${last.step}` : "no values",
      bad < 0 ? "" : `, ${number(curve.values[bad])} at step ${curve.steps[bad]}`,
      ...abandoned.map(({ steps }) => `, abandoned up to step ${steps.at(-1)}`),
    ].join("");
  });
  return `${name}, ${range ? `steps ${range[0]} to ${range[1]}, ` : ""}${parts.join("; ")}`;
}

/** The debugger at a hit's tensor. A hit on a scalar has no tensor, and leads to its step. */
export function hitLink({ run }: Shown, mark: Mark): string {
  const { step, name, slot, rank, scalar } = mark;
  const tensor: Params = name && !scalar ? { name, slot } : {};
  return href("debugger", { run: run.name, step, ...tensor, rank: rank || null });
}
