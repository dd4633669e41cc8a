import { useRef } from "preact/hooks";
import { change, href } from "../address";
import { Status, Time } from "../components";
import type { Answer } from "../each";
import { toggled } from "../filter";
import { bytes, exact, number } from "../format";
import { useKeptPlace } from "../place";
import { type Details, isReadable, type Run } from "../run";
import { type Columns, MEASURES, setting } from "./columns";

type Props = {
  rows: Run[];
  details: Map<string, Answer<Details>>;
  columns: Columns;
  sort: string;
  selected: string[];
};

export function RunTable({ rows, details, columns, sort, selected }: Props) {
  const select = (names: string[], on: boolean) =>
    change({ run: toggled(selected, names, on) }, { replace: true });
  const frame = useRef<HTMLDivElement>(null);
  useKeptPlace(
    rows.every((run) => !isReadable(run) || details.has(run.name)),
    frame,
  );
  const all = rows.filter(isReadable).map((run) => run.name);
  const heading = (column: string, label: string, style = "") => (
    <Heading key={column} column={column} label={label} look={style} sort={sort} />
  );
  const group = (label: string, names: string[]) =>
    names.length > 0 && (
      <th colSpan={names.length} scope="colgroup" class="divided">
        {label}
      </th>
    );
  return (
    <div class="card run-table" ref={frame}>
      <table aria-label="Runs">
        <thead>
          {columns.scalars.length + columns.config.length > 0 && (
            <tr class="groups">
              <td colSpan={8} />
              {group(MEASURES[columns.measure], columns.scalars)}
              {group(columns.differences ? "Config differences" : "Config", columns.config)}
            </tr>
          )}
          <tr>
            <th class="tick">
              <input
                type="checkbox"
                aria-label="Select all on this page"
                checked={all.length > 0 && all.every((name) => selected.includes(name))}
                onChange={(event) => select(all, event.currentTarget.checked)}
              />
            </th>
            {heading("name", "Run")}
            {heading("status", "Status")}
            {heading("step", "Step", "number")}
            {heading("checkpoint", "Checkpoint", "number")}
            {heading("size", "Size", "number")}
            {heading("updated", "Updated")}
            <th scope="col">Forked from</th>
            {columns.scalars.map((name, index) => heading(`scalar:${name}`, name, numeric(index)))}
            {columns.config.map((name, index) => heading(`config:${name}`, name, numeric(index)))}
          </tr>
        </thead>
        <tbody>
          {rows.map((run) => (
            <tr key={run.name} class={selected.includes(run.name) ? "selected" : undefined}>
              <td class="tick">
                <input
                  type="checkbox"
                  aria-label={`Select ${run.name}`}
                  checked={selected.includes(run.name)}
                  onChange={(event) => select([run.name], event.currentTarget.checked)}
                />
              </td>
              <th scope="row" class="whole" title={run.path}>
                <a href={href(isReadable(run) ? "curves" : "resources", { run: run.name })}>
                  {run.name}
                </a>
              </th>
              <td>
                <Status run={run} />
              </td>
              <Cells run={run} answer={details.get(run.name)} columns={columns} />
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

/** The class of a group's column: a line sets off the first. */
function numeric(index: number): string {
  return index === 0 ? "number divided" : "number";
}

type HeadingProps = { column: string; label: string; look: string; sort: string };

function Heading({ column, label, look, sort }: HeadingProps) {
  const order = sort === column ? "ascending" : sort === `-${column}` ? "descending" : undefined;
  const next = order === "ascending" ? `-${column}` : column;
  return (
    <th scope="col" class={look} aria-sort={order}>
      <button
        type="button"
        title={`Sort by ${label}`}
        onClick={() => change({ sort: next, page: null })}
      >
        {label}
      </button>
    </th>
  );
}

function Cells({ run, answer, columns }: { run: Run; answer?: Answer<Details>; columns: Columns }) {
  const details = answer?.data;
  if (!isReadable(run) || (answer?.error && !details)) {
    const error = run.error ?? answer?.error;
    return (
      <td
        colSpan={5 + columns.scalars.length + columns.config.length}
        class="problem danger"
        title={error}
      >
        {error}
      </td>
    );
  }
  const parent = details?.parent;
  const mirror = details?.mirror;
  return (
    <>
      <td class="number">{number(run.step)}</td>
      <td
        class="number"
        title={mirror ? `${mirror.url}: ${mirror.failure ?? mirror.lag}` : undefined}
      >
        {number(run.checkpoint)}
        {mirror && (mirror.failure || mirror.checkpoint !== run.checkpoint) && (
          <span class={mirror.failure ? "danger" : "muted"}>
            {" "}
            (mirror: {number(mirror.checkpoint)})
          </span>
        )}
      </td>
      <td class="number">{details && bytes(details.disk_bytes)}</td>
      <td class="muted">
        <Time value={run.updated} />
      </td>
      <td class="whole" title={parent ? `${parent.path} at step ${parent.step}` : undefined}>
        {parent?.name ? (
          <a href={href("curves", { run: [parent.name, run.name] })}>{parent.name}</a>
        ) : (
          parent?.path
        )}
        {parent && <span class="muted"> at {parent.step}</span>}
      </td>
      {columns.scalars.map((name, index) => {
        const scalar = details?.scalars.find((scalar) => scalar.name === name);
        const value = scalar?.[columns.measure];
        const tone = typeof value === "string" ? "danger" : "";
        const when = columns.measure === "value" ? ` at step ${scalar?.step}` : "";
        return (
          <td key={name} class={`${numeric(index)} ${tone}`} title={scalar && exact(value) + when}>
            {scalar && number(value)}
          </td>
        );
      })}
      {columns.config.map((name, index) => (
        <td key={name} class={numeric(index)} title={setting(details, name)}>
          {setting(details, name)}
        </td>
      ))}
    </>
  );
}
