import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";

const AT_FIRST = 12;

/** Rows of figures, each led by its name. A long table starts abridged. */
export function Table({ head, rows }: { head: string[]; rows: ComponentChildren[][] }) {
  const [most, setMost] = useState(AT_FIRST);
  return (
    <>
      <table>
        <thead>
          <tr>
            {head.map((label) => (
              <th key={label} scope="col">
                {label}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.slice(0, most).map(([name, ...cells], row) => (
            <tr key={row}>
              <th scope="row">{name}</th>
              {cells.map((cell, column) => (
                <td key={head[column]}>{cell}</td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {rows.length > most && (
        <button type="button" onClick={() => setMost(most * 10)}>
          Show more of {rows.length}
        </button>
      )}
    </>
  );
}
