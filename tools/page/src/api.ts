import { useLayoutEffect, useState } from "preact/hooks";
import { type Params, query } from "./address";

/** JSON has no NaN and no infinities, so those come as text. `Number()` reads all four forms. */
export type Float = number | "NaN" | "Infinity" | "-Infinity";

/** A route is given by its name, such as "curve"; "/api/curve" means the same. */
export function url(route: string, params: Params = {}): string {
  return `api/${route.replace(/^\/?(api\/)?/, "")}${query(params)}`;
}

const NO_ANSWER = "The server does not answer. Is “lastgood ui” still running?";

async function request<T>(address: string, init: RequestInit): Promise<T> {
  let response: Response;
  try {
    response = await fetch(address, init);
  } catch {
    throw new Error(NO_ANSWER);
  }
  const body = await response.json().catch(() => undefined);
  if (response.ok && body !== undefined) return body;
  throw new Error(body?.error ?? `The server's answer (status ${response.status}) is unreadable.`);
}

export function get<T>(route: string, params: Params = {}, signal?: AbortSignal): Promise<T> {
  return request(url(route, params), { signal });
}

export function post<T>(route: string, body: unknown): Promise<T> {
  return request(url(route), {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  });
}

export type Polled<T> = {
  data?: T;
  error?: string;
  loading: boolean;
  /** Fetches again now. `known`, if given, is the data until then. */
  reload(known?: T): void;
};

/**
 * Fetches a route, and again `everyMs` after each answer while the tab is visible.
 * While other parameters load, `data` is the previous answer and `loading` is true, so that a
 * view does not flicker. A failed refresh keeps `data`; a failure for new parameters drops it.
 * A refresh that takes longer than `patienceMs` counts as failed until its answer comes.
 */
export function usePolled<T>(
  route: string | null,
  params: Params,
  everyMs: number | null,
  patienceMs?: number,
): Polled<T> {
  const address = route === null ? null : url(route, params);
  const [state, setState] = useState<{ address?: string; data?: T; error?: string }>({});
  const [reloads, setReloads] = useState(0);
  // Not a plain effect: in the frame that one waits for, an outdated answer could still land.
  useLayoutEffect(() => {
    if (address === null) return;
    const abort = new AbortController();
    const { signal } = abort;
    let timer: number | undefined;
    const later = () => {
      if (everyMs !== null) timer = setTimeout(() => (document.hidden ? later() : load()), everyMs);
    };
    const fail = (error: string) => {
      if (!signal.aborted)
        setState((old) => (old.address === address ? { ...old, error } : { address, error }));
    };
    let isRefresh = false;
    const load = async () => {
      if (patienceMs && isRefresh) timer = setTimeout(() => fail(NO_ANSWER), patienceMs);
      try {
        const data = await request<T>(address, { signal });
        if (!signal.aborted) setState({ address, data });
      } catch (failure) {
        fail((failure as Error).message);
      }
      clearTimeout(timer);
      isRefresh = true;
      if (!signal.aborted) later();
    };
    load();
    return () => {
      abort.abort();
      clearTimeout(timer);
    };
  }, [address, everyMs, reloads]);
  const reload = (known?: T) => {
    if (known !== undefined && address !== null) setState({ address, data: known });
    setReloads((count) => count + 1);
  };
  if (address === null) return { loading: false, reload };
  const loading = state.address !== address;
  return { data: state.data, error: loading ? undefined : state.error, loading, reload };
}
