import { number } from "../format";
import type { Series } from "./types";

type Histogram = Series["histograms"][number];

const [WIDTH, HEIGHT, RIDGE, LEFT] = [400, 220, 56, 52];

/** Histograms behind each other, the oldest at the top. The chosen one stands out. */
export function Ridges({
  all,
  chosen,
  colour,
}: {
  all: Histogram[];
  chosen: Histogram;
  colour?: string;
}) {
  const drawn = [...all.filter(({ step }) => step !== chosen.step), chosen]
    .filter(({ edges, counts }) => edges?.length > 0 && counts?.length > 0)
    .sort((a, b) => a.step - b.step);
  const low = Math.min(...drawn.map(({ edges }) => edges[0] as number));
  const high = Math.max(...drawn.map(({ edges }) => edges.at(-1) as number));
  const [first = 0, last = 0] = [drawn[0]?.step, drawn.at(-1)?.step];
  const x = (value: number) => LEFT + ((value - low) / (high - low || 1)) * (WIDTH - LEFT - 4);
  const base = (step: number) =>
    last > first ? RIDGE + ((step - first) / (last - first)) * (HEIGHT - RIDGE) : HEIGHT;
  const outline = ({ edges, counts, step }: Histogram) => {
    // Bins may differ in width, so a height is a density.
    const widths = counts.map((_, bin) =>
      Math.max(x(edges[bin + 1] as number) - x(edges[bin] as number), 1),
    );
    const heights = counts.map((count, bin) => count / (widths[bin] as number));
    const scale = (last > first ? RIDGE - 2 : HEIGHT - 2) / (Math.max(...heights) || 1);
    const bars = heights.map(
      (height, bin) => `V${base(step) - height * scale}H${x(edges[bin + 1] as number)}`,
    );
    return `M${x(edges[0] as number)} ${base(step)}${bars.join("")}V${base(step)}Z`;
  };
  const range = `${number(chosen.edges?.[0])} to ${number(chosen.edges?.at(-1))}`;
  return (
    <svg
      class="ridges"
      viewBox={`0 0 ${WIDTH} ${HEIGHT + 18}`}
      style={{ color: colour }}
      role="img"
      aria-label={`Histograms of steps ${first} to ${last}. At step ${chosen.step}, from ${range}`}
    >
      {drawn.map((it) => (
        <path key={it.step} d={outline(it)}>
          <title>Step {it.step}</title>
        </path>
      ))}
      {drawn.includes(chosen) && <path class="chosen" d={outline(chosen)} />}
      {[...new Set([first, last])].map((step) => (
        <text key={step} x={0} y={base(step)}>
          {step}
        </text>
      ))}
      {["start", "middle", "end"].map((anchor, at) => (
        <text
          key={anchor}
          x={x(low + (at * (high - low)) / 2)}
          y={HEIGHT + 14}
          text-anchor={anchor}
        >
          {number(low + (at * (high - low)) / 2)}
        </text>
      ))}
    </svg>
  );
}
