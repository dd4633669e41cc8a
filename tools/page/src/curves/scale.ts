// The value axis. uPlot draws no ticks beyond about 1e17, which a diverging loss soon passes, so
// it is handed heights from 0 to 1 and ticks that are worked out here.
import type { Float } from "../api";
import { number } from "../format";

export type Scale = {
  /** A value's height, or null if it has none on this scale. */
  place(value: Float): number | null;
  ticks: { at: number; label: string }[];
};

const MARGIN = 0.06;
/** Differences of values within this bound do not overflow. */
const LARGEST = 1e307;

/** Multiples of `step` from `low` to `high`. */
function multiples(low: number, high: number, step: number): number[] {
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step);
}

/** The round step that cuts `span` into at most six parts. */
function roundStep(span: number): number {
  const unit = 10 ** Math.floor(Math.log10(span / 6));
  return unit * ([1, 2, 5].find((factor) => factor * unit * 6 >= span) ?? 10);
}

function linearTicks(low: number, high: number): number[] {
  return multiples(low, high, roundStep(high - low));
}

/** `low` and `high` are exponents. */
function logTicks(low: number, high: number): number[] {
  if (high - low < 1) return linearTicks(10 ** low, 10 ** high);
  const factors = high - low < 2.5 ? [1, 2, 5] : [1];
  const powers = multiples(Math.floor(low), high, Math.max(1, roundStep(high - low)));
  return powers.flatMap((power) => factors.map((factor) => factor * 10 ** power));
}

/** A scale that fits all `values`. */
export function scale(values: Float[], log: boolean): Scale {
  const stretch = (value: Float) => {
    if (typeof value !== "number" || (log && value <= 0)) return null;
    const bounded = Math.max(-LARGEST, Math.min(value, LARGEST));
    return log ? Math.log10(bounded) : bounded;
  };
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) {
    const y = stretch(value);
    if (y !== null) [low, high] = [Math.min(low, y), Math.max(high, y)];
  }
  if (low > high) return { place: () => null, ticks: [] };
  const flat = high - low <= Math.max(Math.abs(high) * 1e-12, 1e-300);
  const room = log ? 0.3 : Math.abs(high) > 1e-290 ? Math.abs(high) / 10 : 1;
  const margin = flat ? room : (high - low) * MARGIN;
  [low, high] = [low - margin, high + margin];

  const place = (value: Float) => {
    const y = stretch(value);
    return y === null ? null : (y - low) / (high - low);
  };
  const marked = (log ? logTicks : linearTicks)(low, high);
  const short = new Set(marked.map(number)).size === marked.length;
  const ticks = marked.map((value) => ({
    at: place(value) ?? -1,
    label: short ? number(value) : String(Number(value.toPrecision(14))),
  }));
  return { place, ticks: ticks.filter(({ at }) => at >= 0 && at <= 1) };
}
