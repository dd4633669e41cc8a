// The range of steps, which all charts share.
import { change, numeric } from "../address";
import type { Range } from "./line";

export function zoomOf(params: URLSearchParams): Range | null {
  const [from, to] = [numeric(params, "from"), numeric(params, "to")];
  if (from === null || to === null) return null;
  const [start, end] = [
    Math.max(Math.floor(from), 0),
    Math.min(Math.ceil(to), Number.MAX_SAFE_INTEGER),
  ];
  return start < end ? [start, end] : null;
}

export function zoomTo(range: Range | null, replace = false): void {
  const from = range && Math.max(Math.round(range[0]), 0);
  const to = range && Math.max(Math.round(range[1]), (from ?? 0) + 1);
  change({ from, to }, { replace });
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
