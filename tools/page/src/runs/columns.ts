// The table's columns that depend on the runs: their values, and their config.
import { matcher } from "../filter";
import { byName, type Details } from "../run";

const MOST_OF_A_KIND = 6;

/** Which of a scalar's values a column shows. */
export const MEASURES = { value: "Last values", min: "Lowest values", max: "Highest values" };
export type Measure = keyof typeof MEASURES;

export function measureOf(params: URLSearchParams): Measure {
  const chosen = params.get("values");
  return chosen === "min" || chosen === "max" ? chosen : "value";
}

export function setting(details: Details | undefined, key: string): string | undefined {
  return details?.settings.find(([own]) => own === key)?.[1];
}

/** The config's keys, and those that differ. Runs without a config are left out, or all would. */
export function configKeys(details: Details[]): { all: string[]; differing: string[] } {
  const configs = details.map((it) => new Map(it.settings)).filter((config) => config.size > 0);
  const all = [...new Set(configs.flatMap((config) => [...config.keys()]))].sort(byName);
  const differs = (key: string) => new Set(configs.map((it) => it.get(key))).size > 1;
  return { all, differing: all.filter(differs) };
}

/** Losses first, since they are what most people look for. */
export function scalarNames(details: Details[]): string[] {
  const names = new Set(details.flatMap((it) => it.scalars.map((scalar) => scalar.name)));
  const rank = (name: string) => (/loss/i.test(name) ? 0 : /acc/i.test(name) ? 1 : 2);
  return [...names].sort((a, b) => rank(a) - rank(b) || byName(a, b));
}

export type Columns = {
  measure: Measure;
  scalars: string[];
  config: string[];
  /** Whether the config's columns are only those that differ. */
  differences: boolean;
  hidden: number;
};

/** The column `sorted` is always among them. A filter also finds the keys that do not differ. */
export function columns(details: Details[], params: URLSearchParams, sorted: string): Columns {
  const filter = params.get("columns") ?? "";
  const { all, differing } = configKeys(details);
  const differences = differing.length > 0 && !filter;
  let hidden = 0;
  const chosen = (kind: string, names: string[]) => {
    const fitting = names.filter(matcher(filter));
    const shown = fitting.slice(0, MOST_OF_A_KIND);
    const pinned = sorted.startsWith(kind) ? sorted.slice(kind.length) : null;
    if (pinned !== null && !shown.includes(pinned)) shown.splice(MOST_OF_A_KIND - 1, 1, pinned);
    hidden += fitting.filter((name) => !shown.includes(name)).length;
    return shown;
  };
  const scalars = chosen("scalar:", scalarNames(details));
  const config = chosen("config:", differences ? differing : all);
  return { measure: measureOf(params), scalars, config, differences, hidden };
}
