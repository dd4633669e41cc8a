// The table's columns that depend on the runs: last values, and config keys that differ.
import { matcher } from "../filter";
import { byName, type Details } from "../run";

const MOST_OF_A_KIND = 6;

/** A config's leaves by dotted path, as in "model.width". */
export function flatten(config: unknown, path = "", into = new Map<string, unknown>()) {
  if (config && typeof config === "object" && !Array.isArray(config)) {
    for (const [key, value] of Object.entries(config)) {
      flatten(value, path ? `${path}.${key}` : key, into);
    }
  } else if (path || config !== null) into.set(path || "config", config);
  return into;
}

export function configText(value: unknown): string {
  return typeof value === "string" ? value : (JSON.stringify(value) ?? "");
}

/** Runs without any config are left out: beside one of them, every key would differ. */
function differingKeys(details: Details[]): string[] {
  const configs = details.map((it) => flatten(it.config)).filter((config) => config.size > 0);
  const keys = new Set(configs.flatMap((config) => [...config.keys()]));
  const differs = (key: string) =>
    new Set(configs.map((it) => JSON.stringify(it.get(key)))).size > 1;
  return [...keys].filter(differs).sort(byName);
}

/** Losses first, since they are what most people look for. */
function scalarNames(details: Details[]): string[] {
  const names = new Set(details.flatMap((it) => it.scalars.map((scalar) => scalar.name)));
  const rank = (name: string) => (/loss/i.test(name) ? 0 : /acc/i.test(name) ? 1 : 2);
  return [...names].sort((a, b) => rank(a) - rank(b) || byName(a, b));
}

export type Columns = { scalars: string[]; config: string[]; hidden: number };

export function columns(details: Details[], filter: string): Columns {
  const scalars = scalarNames(details).filter(matcher(filter));
  const config = differingKeys(details).filter(matcher(filter));
  const beyond = (list: string[]) => list.splice(MOST_OF_A_KIND).length;
  return { hidden: beyond(scalars) + beyond(config), scalars, config };
}
