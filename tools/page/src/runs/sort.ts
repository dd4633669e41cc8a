import type { Answer } from "../each";
import { byName, type Details, type Run, STATUSES } from "../run";
import { type Measure, setting } from "./columns";

/** Whether sorting by this column needs more of each run than the listing has. */
export function needsDetails(column: string): boolean {
  return column === "size" || column.includes(":");
}

function key(column: string, measure: Measure, run: Run, details?: Details) {
  const [kind, name = ""] = column.split(/:(.*)/s);
  switch (kind) {
    case "status":
      return (STATUSES as readonly string[]).indexOf(run.status);
    case "step":
      return run.step;
    case "checkpoint":
      return run.checkpoint;
    case "updated":
      return Date.parse(run.updated ?? "");
    case "size":
      return details?.disk_bytes;
    case "scalar":
      return Number(details?.scalars.find((scalar) => scalar.name === name)?.[measure]);
    case "config": {
      const text = setting(details, name);
      return text?.trim() && Number.isFinite(Number(text)) ? Number(text) : text;
    }
    default:
      return run.name;
  }
}

/** Sorts by a column, descending if `sort` starts with "-". Blanks and NaNs go last either way. */
export function sorted(
  runs: Run[],
  sort: string,
  measure: Measure,
  details: Map<string, Answer<Details>>,
): Run[] {
  const sign = sort.startsWith("-") ? -1 : 1;
  const column = sort.replace(/^-/, "");
  const keyed = runs.map((run) => {
    const value = key(column, measure, run, details.get(run.name)?.data);
    return { run, value, blank: value === null || value === undefined || Number.isNaN(value) };
  });
  keyed.sort((a, b) => {
    if (a.blank || b.blank) return Number(a.blank) - Number(b.blank);
    if (typeof a.value === "number" && typeof b.value === "number")
      return sign * (a.value - b.value);
    return sign * byName(String(a.value), String(b.value));
  });
  return keyed.map(({ run }) => run);
}
