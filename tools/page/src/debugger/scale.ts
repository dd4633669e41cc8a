// The map's colours: viridis, which reads the same with any kind of colour blindness.

const STOPS = [
  "440154",
  "482878",
  "3e4989",
  "31688e",
  "26828e",
  "1f9e89",
  "35b779",
  "6ece58",
  "b5de2b",
  "fde725",
];
const SHADES = 128;
/** The share of cells at each end that may lie outside the scale, so that one spike does not flatten the rest. */
const OUTLIERS = 0.01;

export const GRADIENT = `linear-gradient(to right, ${STOPS.map((it) => `#${it}`).join(", ")})`;

const PALETTE = Array.from({ length: SHADES }, (_, shade) => {
  const at = (shade / SHADES) * (STOPS.length - 1);
  const channel = (stop: number, offset: number) =>
    Number.parseInt(STOPS[stop]?.slice(offset, offset + 2) ?? "", 16);
  const mix = (offset: number) =>
    channel(Math.floor(at), offset) * (1 - (at % 1)) +
    channel(Math.floor(at) + 1, offset) * (at % 1);
  return `rgb(${[0, 2, 4].map((it) => Math.round(mix(it))).join(" ")})`;
});

export interface Scale {
  low: number;
  high: number;
  log: boolean;
  clippedLow: boolean;
  clippedHigh: boolean;
  colour(value: number): string;
}

/** With `wanted` null, the scale is logarithmic if the sizes span more than a factor of 50. */
export function scaleOf(
  values: (number | null)[][],
  wanted: "log" | "linear" | null,
): Scale | null {
  const sorted = Float64Array.from(values.flat().filter((it) => it !== null)).sort();
  if (sorted.length === 0) return null;
  const share = (of: Float64Array, p: number) => of[Math.round(p * (of.length - 1))] ?? 0;
  const sizes = sorted.map(Math.abs).filter(Boolean).sort();
  const [small, large] = [share(sizes, OUTLIERS), share(sizes, 1 - OUTLIERS)];
  const log = small > 0 && (wanted === null ? large / small > 50 : wanted === "log");
  const [least, high] = [share(sorted, OUTLIERS), share(sorted, 1 - OUTLIERS)];
  const low = log && least >= 0 ? Math.min(small, high) : least;
  // asinh is a logarithm that also takes zero and negative values.
  const warp = !log
    ? (x: number) => x / 2
    : low > 0
      ? Math.log
      : (x: number) => Math.asinh(x / small);
  const [start, span] = [warp(low), warp(high) - warp(low)];
  return {
    low,
    high,
    log,
    clippedLow: share(sorted, 0) < low,
    clippedHigh: share(sorted, 1) > high,
    colour(value) {
      const at = value > high ? 1 : value < low ? 0 : span > 0 ? (warp(value) - start) / span : 0.5;
      return PALETTE[Math.round(at * (SHADES - 1))] ?? "gray";
    },
  };
}
