import "uplot/dist/uPlot.min.css";
import { useLayoutEffect, useRef } from "preact/hooks";
import uPlot from "uplot";
import { duration } from "../format";
import { useDark } from "../shell/theme";
import type { Range } from "./line";
import type { Picture } from "./picture";

/** The room around the plotting area, in pixels. The overlays are placed by it too. */
export const INSET = { top: 10, right: 24, bottom: 24 };

const STEP_TICKS = Array.from({ length: 16 }, (_, power) =>
  [1, 2, 5].map((it) => it * 10 ** power),
).flat();
const TIME_TICKS = [1, 2, 5, 10, 20, 50, 100, 200, 500]
  .map((milliseconds) => milliseconds / 1000)
  .concat([1, 60].flatMap((unit) => [1, 2, 5, 10, 30].map((it) => it * unit)))
  .concat([1, 2, 6, 12, 24, 48, 120, 240, 1200, 12_000].map((hours) => hours * 3600))
  .map((seconds) => seconds * 1e6);
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 15 });

function stepLabel(step: number): string {
  return step >= 10_000 && step % 1000 === 0 ? compact.format(step) : String(step);
}

/** A line of one point has no length, so points without a drawn neighbour are shown as dots. */
function lonePoints(plot: uPlot, series: number): number[] {
  const values = plot.data[series] as (number | null | undefined)[];
  const own = [...values.keys()].filter((index) => values[index] !== undefined);
  const drawn = (at: number) => typeof values[own[at] ?? -1] === "number";
  return own.filter((_, at) => drawn(at) && !drawn(at - 1) && !drawn(at + 1));
}

type Props = { picture: Picture; width: number; height: number; onZoom(range: Range): void };

/** The canvas: axes, lines, and dragging to zoom. */
export function Plot(props: Props) {
  const { picture, width, height } = props;
  const host = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot | null>(null);
  const latest = useRef(props);
  latest.current = props;
  // New data goes into the same plot, so that a live run does not interrupt a drag.
  const look = JSON.stringify([picture.strokes, picture.byTime, useDark()]);

  useLayoutEffect(() => {
    if (!host.current) return;
    const style = getComputedStyle(host.current);
    const axis = {
      stroke: style.getPropertyValue("--muted"),
      font: `11px ${style.fontFamily}`,
      grid: { stroke: `${style.getPropertyValue("--border")}99`, width: 1 },
      ticks: { show: false },
      gap: 6,
    };
    const now = () => latest.current.picture;
    const zoom = (plot: uPlot) => {
      const { left, width } = plot.select;
      plot.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
      if (width > 0)
        latest.current.onZoom([plot.posToVal(left, "x"), plot.posToVal(left + width, "x")]);
    };
    const options: uPlot.Options = {
      width,
      height,
      padding: [INSET.top, INSET.right, 0, 0],
      legend: { show: false },
      cursor: { x: false, y: false, points: { show: false }, drag: { setScale: false, dist: 4 } },
      scales: { x: { time: false, range: () => now().range }, y: { range: [0, 1] } },
      axes: [
        {
          ...axis,
          size: INSET.bottom,
          space: picture.byTime ? 80 : 64,
          incrs: picture.byTime ? TIME_TICKS : STEP_TICKS,
          values: (_, steps) => steps.map(picture.byTime ? duration : stepLabel),
        },
        {
          ...axis,
          size: () => now().gutter,
          splits: () => now().scale.ticks.map(({ at }) => at),
          values: () => now().scale.ticks.map(({ label }) => label),
        },
      ],
      series: [
        {},
        ...picture.strokes.map((it) => ({
          ...it,
          pxAlign: 0,
          points: { show: false, size: 5, fill: it.stroke, filter: lonePoints },
        })),
      ],
      bands: picture.bands,
      hooks: { setSelect: [zoom] },
    };
    const made = new uPlot(options, picture.data, host.current);
    plot.current = made;
    return () => made.destroy();
  }, [look]);

  useLayoutEffect(() => {
    plot.current?.setData(picture.data);
    plot.current?.setSize({ width, height });
  }, [picture, width, height]);

  return <div ref={host} />;
}
