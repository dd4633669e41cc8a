// The view's whole state lives in the URL's hash, so that a link restores it.
import { useEffect, useMemo, useState } from "preact/hooks";

export type Params = Record<string, string | number | string[] | null | undefined>;
export type Address = { view: string; params: URLSearchParams };

function parse(hash: string): Address {
  const [path = "", ...query] = hash.replace(/^#\/?/, "").split("?");
  return { view: path || "curves", params: new URLSearchParams(query.join("?")) };
}

/** A query string: `params` over `base`, where null removes a key and a list repeats it. */
export function query(params: Params, base?: URLSearchParams): string {
  const merged = new URLSearchParams(base);
  for (const [key, value] of Object.entries(params)) {
    if (Array.isArray(value)) {
      merged.delete(key);
      for (const item of value) merged.append(key, item);
    } else if (value === null || value === undefined) merged.delete(key);
    else merged.set(key, String(value));
  }
  const text = merged.toString();
  return text && `?${text}`;
}

export function href(view: string, params: Params = {}): string {
  return `#/${view}${query(params)}`;
}

/** Whether the page chose the runs in the address, and goes on doing so. A link does not carry this. */
export function isAutomatic(): boolean {
  return history.state?.automatic === true;
}

/** The runs in the address. A lone empty name stands for none. */
export function runsOf(params: URLSearchParams): string[] {
  return params.getAll("run").filter(Boolean);
}

type Options = { replace?: boolean; automatic?: boolean };

/** Merges `params` into the current view. With `replace`, the history gains no entry. */
export function change(params: Params, options: Options = {}): void {
  const current = parse(location.hash);
  const next = `#/${current.view}${query(params, current.params)}`;
  const state = { automatic: options.automatic ?? (isAutomatic() && !("run" in params)) };
  if (next === location.hash && state.automatic === isAutomatic()) return;
  if (options.replace) history.replaceState(state, "", next);
  else history.pushState(state, "", next);
  dispatchEvent(new HashChangeEvent("hashchange"));
}

export function useAddress(): Address {
  const [, redraw] = useState(location.hash);
  useEffect(() => {
    const update = () => redraw(location.hash);
    update();
    addEventListener("hashchange", update);
    return () => removeEventListener("hashchange", update);
  }, []);
  const hash = location.hash;
  return useMemo(() => parse(hash), [hash]);
}

/** A parameter as a finite number, or null where it is absent or anything else. */
export function numeric(params: URLSearchParams, key: string): number | null {
  const text = params.get(key);
  return text && Number.isFinite(Number(text)) ? Number(text) : null;
}
