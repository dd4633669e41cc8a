// Lays out lines as uPlot takes them.
import uPlot from "uplot";
import type { Float } from "../api";
import { isByTime, type Line, type Points, type Range, rangeText } from "./line";
import { type Scale, scale } from "./scale";

export type Stroke = { stroke: string; width: number; dash?: number[] };
export type Picture = {
  range: Range;
  scale: Scale;
  /** What the picture does not show, in words. */
  omission: string | null;
  byTime: boolean;
  bands: uPlot.Band[];
  strokes: Stroke[];
  data: uPlot.AlignedData;
  /** The room for the value axis's labels, in pixels. */
  gutter: number;
};

export function picture(lines: Line[], zoom: Range | null, log: boolean): Picture {
  const spreads = lines.filter(({ curve }) => curve.low);
  // Faint strokes come first, so that they lie under the others.
  const layers: (Points & { look: Stroke })[] = [
    ...spreads.flatMap(({ curve: { steps, high = [], low = [] }, colour }) =>
      [high, low].map((values) => ({ steps, values, look: { stroke: `${colour}22`, width: 1 } })),
    ),
    ...lines.flatMap(({ curve, colour }) =>
      (curve.abandoned ?? []).map((points) => ({
        ...points,
        // Wider than the line, since after an exact resume it lies under that.
        look: { stroke: `${colour}55`, width: 6, dash: [6, 4] },
      })),
    ),
    ...lines.flatMap(({ curve, colour }) =>
      curve.smoothed ? [{ ...curve, look: { stroke: `${colour}3a`, width: 1 } }] : [],
    ),
    ...lines.map(({ curve, colour }) => ({
      steps: curve.steps,
      values: curve.smoothed ?? curve.values,
      look: { stroke: colour, width: 1.5 },
    })),
  ].filter(({ steps }) => steps.length > 0);

  const range = zoom ?? extent(layers);
  const values = layers.flatMap((layer) => visible(layer, range));
  const y = scale(values, log);
  const tables = layers.map(({ steps, values }): uPlot.AlignedData => [steps, values.map(y.place)]);
  return {
    range,
    scale: y,
    omission: omission(values, rangeText(range, lines), log),
    byTime: isByTime(lines),
    bands: spreads.map(({ colour }, at) => ({
      series: [2 * at + 1, 2 * at + 2],
      fill: `${colour}30`,
    })),
    gutter: 12 + 7 * Math.max(6, ...y.ticks.map(({ label }) => label.length)),
    strokes: layers.map(({ look }) => look),
    data: tables.length > 0 ? uPlot.join(tables) : [[]],
  };
}

function omission(values: Float[], range: string, log: boolean): string | null {
  if (values.length === 0) return `There are no values in ${range}.`;
  const drops = log && values.some((value) => typeof value === "number" && value <= 0);
  return drops ? "The log scale leaves out the values of 0 or less." : null;
}

function extent(layers: Points[]): Range {
  if (layers.length === 0) return [0, 1];
  const from = Math.min(...layers.map(({ steps }) => steps[0] as number));
  const to = Math.max(...layers.map(({ steps }) => steps.at(-1) as number));
  return from < to ? [from, to] : [Math.max(from - 1, 0), to + 1];
}

/** The values in range, or the two ends of a line that crosses it without a point inside. */
function visible({ steps, values }: Points, [from, to]: Range): Float[] {
  const start = steps.findIndex((step) => step >= from);
  const end = steps.findLastIndex((step) => step <= to);
  if (start < 0 || end < 0) return [];
  return start <= end ? values.slice(start, end + 1) : values.slice(end, start + 1);
}
