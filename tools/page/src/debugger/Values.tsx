// A tensor's values, as a histogram and as a table.

import type { Float } from "../api";
import { number } from "../format";
import type { Bin, Tensor } from "./types";

/** The first corner of the last two axes. */
export function defaultSlice(shape: number[]): string {
  const most = shape.length === 1 ? 64 : 16;
  return `[${shape.map((size, axis) => (axis < shape.length - 2 ? "0" : `0:${Math.min(size, most)}`)).join(", ")}]`;
}

/** For each range of a slice, the index on its axis of the n-th element. */
function indexers(slice: string, shape: number[]): ((n: number) => number)[] {
  const items = slice.replace(/[[\]\s]/g, "").split(",");
  return items.flatMap((item, axis) => {
    if (!item.includes(":")) return [];
    const [start, , stride] = item.split(":");
    const [size, step] = [shape[axis] ?? 0, Number(stride || 1)];
    const given = start ? Number(start) + (Number(start) < 0 ? size : 0) : step > 0 ? 0 : size;
    return [(n: number) => Math.max(0, Math.min(size - 1, given)) + n * step];
  });
}

export function Histogram({ bins }: { bins: Bin[] }) {
  const [first, last] = [bins[0], bins[bins.length - 1]];
  if (!first || !last) return <p class="muted">There is no histogram, since no value is finite.</p>;
  const tallest = Math.max(...bins.map((it) => it.count));
  const range = `${number(first.start)} to ${number(last.end)}`;
  return (
    <div
      class="dbg-histogram"
      role="img"
      aria-label={`Histogram of the finite values, from ${range}`}
    >
      <div class="dbg-bars">
        {bins.map((it) => (
          <span
            key={it.start}
            title={`${number(it.start)} to ${number(it.end)}: ${it.count.toLocaleString("en")}`}
          >
            {it.count > 0 && <i style={{ height: `${(100 * it.count) / tallest}%` }} />}
          </span>
        ))}
      </div>
      <div class="dbg-ends muted">
        <span>{number(first.start)}</span>
        <span>{number(last.end)}</span>
      </div>
    </div>
  );
}

export function SliceTable(props: {
  part: NonNullable<Tensor["slice"]>;
  slice: string;
  shape: number[];
}) {
  const { shape, values } = props.part;
  const flat = shape.length < 2;
  const rows = flat ? ([values].flat() as Float[]).map((it) => [it]) : (values as Float[][]);
  const [down, across] = indexers(props.slice, props.shape);
  if (!rows[0]?.length) return <p class="muted">The slice is empty.</p>;
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it
    <div class="dbg-slice" tabIndex={0}>
      <table aria-label="Values">
        {!flat && (
          <thead>
            <tr>
              <th />
              {rows[0].map((_, column) => (
                <th key={column} scope="col">
                  {across?.(column)}
                </th>
              ))}
            </tr>
          </thead>
        )}
        <tbody>
          {rows.map((row, index) => (
            <tr key={index}>
              <th scope="row">{down?.(index)}</th>
              {row.map((it, column) => (
                <td
                  key={column}
                  class={typeof it === "string" ? "dbg-fault" : undefined}
                  title={`${it}`}
                >
                  {number(it)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
