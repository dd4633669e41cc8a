import { useMemo, useState } from "preact/hooks";
import { exact, plural } from "../format";
import { byName } from "../run";
import type { Cell, Table } from "./types";

const ROWS_AT_ONCE = 200;

function text(cell: Cell | undefined): string {
  if (typeof cell === "number") return exact(cell);
  return cell && typeof cell === "object" ? cell.number : String(cell ?? "");
}

/** Numbers come before text. Blanks and NaNs go last in either order. */
function compare(a: Cell | undefined, b: Cell | undefined, sign: number): number {
  const [x, y] = [a, b].map((it) => (it && typeof it === "object" ? Number(it.number) : it));
  const [blankX, blankY] = [x, y].map((it) => Number((it ?? null) === null || Number.isNaN(it)));
  if (blankX || blankY) return (blankX as number) - (blankY as number);
  if (typeof x === "number" && typeof y === "number") return sign * Math.sign(x - y || 0);
  return (
    sign *
    (Number(typeof y === "number") - Number(typeof x === "number") || byName(String(x), String(y)))
  );
}

export function SortableTable({ columns = [], rows = [] }: Table) {
  const [[by, sign], setOrder] = useState([-1, 1]);
  const [most, setMost] = useState(ROWS_AT_ONCE);
  const sorted = useMemo(
    () => (by < 0 ? rows : [...rows].sort((a, b) => compare(a[by], b[by], sign))),
    [rows, by, sign],
  );
  return (
    <div class="run-table">
      <table>
        <thead>
          <tr>
            {columns.map((name, at) => (
              <th
                key={at}
                scope="col"
                aria-sort={at !== by ? undefined : sign > 0 ? "ascending" : "descending"}
              >
                <button type="button" onClick={() => setOrder([at, at === by ? -sign : 1])}>
                  {name}
                </button>
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {sorted.slice(0, most).map((row, index) => (
            <tr key={index}>
              {columns.map((_, at) => (
                <td key={at} class="whole">
                  {text(row[at])}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {rows.length > most && (
        <button type="button" onClick={() => setMost(most + ROWS_AT_ONCE)}>
          Show more of the {plural(rows.length, "row")}
        </button>
      )}
    </div>
  );
}
