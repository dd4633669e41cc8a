import { numeric } from "../address";
import type { Run } from "../run";
import { zoomOf } from "./zoom";

export const MOST_SMOOTHING = 0.999;

/** What the address says of the charts. */
export function settingsOf(params: URLSearchParams, runs: Run[]) {
  const group = params.get("group") || null;
  return {
    /** The config's key by which runs are drawn as one. They have only their steps in common. */
    group,
    byTime: params.get("axis") === "time" && group === null,
    zoom: zoomOf(params, runs),
    follow: params.get("follow"),
    smoothing: Math.min(Math.max(numeric(params, "smoothing") ?? 0.6, 0), MOST_SMOOTHING),
    log: params.get("log") === "1",
    abandoned: params.get("abandoned") === "1",
    rank: numeric(params, "rank") || null,
    wide: params.get("wide"),
    unmarked: params.getAll("unmarked"),
  };
}

export type Settings = ReturnType<typeof settingsOf>;
