import "./runs.css";
import { change, href, numeric, runsOf, useAddress } from "../address";
import { Empty, Search } from "../components";
import { matcher } from "../filter";
import { plural } from "../format";
import { type Details, isReadable, type Run, STANDINGS, usePerRun } from "../run";
import { columns, MEASURES, measureOf } from "./columns";
import { RunTable } from "./RunTable";
import { needsDetails, sorted } from "./sort";

const PAGE = 50;

export function RunsView({ runs }: { runs: Run[] }) {
  const { params } = useAddress();
  const status = params.get("status") ?? "";
  const sort = params.get("sort") ?? "name";
  const selected = runsOf(params);
  const [column, measure] = [sort.replace(/^-/, ""), measureOf(params)];
  const fits = matcher(params.get("runs") ?? "");
  const matching = runs.filter((run) => fits(run.name) && (STANDINGS.get(status)?.(run) ?? true));

  const pages = Math.max(1, Math.ceil(matching.length / PAGE));
  const page = Math.min(Math.max(Math.floor(numeric(params, "page") ?? 1), 1), pages);
  const onPage = (list: Run[]) => list.slice((page - 1) * PAGE, page * PAGE);
  const needed = needsDetails(column)
    ? matching
    : onPage(sorted(matching, sort, measure, new Map()));
  const details = usePerRun<Details>("run", needed);
  const unread = needed.filter((run) => isReadable(run) && !details.has(run.name)).length;
  const rows = onPage(sorted(matching, sort, measure, details));
  const shown = columns(
    rows.flatMap((run) => details.get(run.name)?.data ?? []),
    params,
    column,
  );

  return (
    <>
      <div class="controls">
        <Search param="runs" label="Filter runs" />
        <select
          aria-label="Status"
          value={status}
          onChange={(event) => change({ status: event.currentTarget.value || null, page: null })}
        >
          <option value="">Any status</option>
          {[...STANDINGS].map(([name, has]) => (
            <option key={name} value={name}>
              {name} ({runs.filter(has).length})
            </option>
          ))}
        </select>
        <select
          aria-label="Values to show"
          value={measure}
          onChange={(event) => change({ values: event.currentTarget.value, page: null })}
        >
          {Object.entries(MEASURES).map(([key, title]) => (
            <option key={key} value={key}>
              {title}
            </option>
          ))}
        </select>
        <Search param="columns" label="Filter values and config" />
        {shown.hidden > 0 && (
          <span class="muted">Filter to see {plural(shown.hidden, "more column")}</span>
        )}
        <span class="muted apart">
          {unread > PAGE && `Sorting: ${unread} left to read of `}
          {matching.length < runs.length && `${matching.length} of `}
          {plural(runs.length, "run")}
        </span>
        {selected.length > 0 && (
          <>
            <button type="button" onClick={() => change({ run: null })}>
              Clear selection
            </button>
            <a class="compare" href={href("curves", { run: selected })}>
              Curves of {plural(selected.length, "run")}
            </a>
          </>
        )}
      </div>
      {rows.length > 0 ? (
        <RunTable rows={rows} details={details} columns={shown} sort={sort} selected={selected} />
      ) : (
        <Empty title="No run matches">
          <a href={href("runs", { run: selected })}>Clear the filters</a>
        </Empty>
      )}
      {pages > 1 && (
        <nav class="pages" aria-label="Pages">
          <button type="button" disabled={page === 1} onClick={() => change({ page: page - 1 })}>
            Previous
          </button>
          Page {page} of {pages}
          <button
            type="button"
            disabled={page === pages}
            onClick={() => change({ page: page + 1 })}
          >
            Next
          </button>
        </nav>
      )}
    </>
  );
}
