// The range of steps, which all charts share.
import { change, numeric } from "../address";
import type { Run } from "../run";
import type { Line, Range } from "./line";

/** A zoom on the newest steps of a run moves on with it. */
export function zoomOf(params: URLSearchParams, runs: Run[]): Range | null {
  const [from, to] = [numeric(params, "from"), numeric(params, "to")];
  if (from === null || to === null) return null;
  const [start, end] = [
    Math.max(Math.floor(from), 0),
    Math.min(Math.ceil(to), Number.MAX_SAFE_INTEGER),
  ];
  const newest = runs.find(({ name }) => name === params.get("follow"))?.step ?? 0;
  const shift = Math.max(newest - end, 0);
  return start < end ? [start + shift, end + shift] : null;
}

/** It follows the first of the live `lines` whose last point is in the range, or all but. */
export function zoomTo(range: Range | null, lines: Line[] = [], replace = false): void {
  const from = range && Math.max(Math.round(range[0]), 0);
  const to = range && Math.max(Math.round(range[1]), (from ?? 0) + 1);
  const reaches = (last = 0) =>
    range && last >= range[0] && last <= range[1] + (range[1] - range[0]) / 10;
  const live = lines.find(
    ({ run, curve }) => run.status === "live" && !curve.logged && reaches(curve.steps.at(-1)),
  );
  change({ from, to, follow: live?.run.name }, { replace });
}

/** The range after a key: null for all steps, undefined if the key means nothing here. */
export function afterKey(key: string, [from, to]: Range): Range | null | undefined {
  const span = to - from;
  const quarter = Math.ceil(span / 4);
  switch (key) {
    case "+":
    case "=":
      return span > 2 ? [from + quarter, to - quarter] : [from, to];
    case "-":
      return [from - 2 * quarter, to + 2 * quarter];
    case "ArrowLeft":
      return [from - Math.min(quarter, from), to - Math.min(quarter, from)];
    case "ArrowRight":
      return [from + quarter, to + quarter];
    case "0":
      return null;
  }
}
