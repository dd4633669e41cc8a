// What the server says of runs.
import type { Float } from "./api";
import { type Answer, useEach } from "./each";

export const STATUSES = ["live", "finished", "crashed", "damaged", "unreadable"] as const;

export type Run = {
  name: string;
  path: string;
  status: (typeof STATUSES)[number];
  error?: string | null;
  step?: number | null;
  checkpoint?: number | null;
  attempt?: number | null;
  updated?: string | null;
};

export type Listing = { folder: string; allow_control: boolean; runs: Run[] };
export type Counter = {
  name: string;
  used_bytes: number;
  peak_bytes: number;
  limit_bytes: number | null;
};
export type Session = { id: number; variables: number; bytes: number; stashed: number };
export type Shard = { index: number; format: string; pages: number; rows: number; bytes: number };

export type Dataset = {
  name: string;
  rows: number;
  columns: number;
  entries: number;
  pages: number;
  bytes: number;
  shard_list: Shard[];
};

export type Checkpoint = {
  step: number;
  attempt: number;
  time: string | null;
  bytes: number;
  host_memory_bytes: number;
  device_memory_bytes: number;
};

type Mirror = { url: string; checkpoint: number | null; lag: string; failure: string | null };

export type Details = {
  disk_bytes: number;
  mirror: Mirror | null;
  config: unknown;
  parent: { name: string | null; path: string; step: number } | null;
  ranks: number[];
  scalars: { name: string; step: number; value: Float }[];
  checkpoints: Checkpoint[];
  last_good: number | null;
  counters: Counter[];
  sessions: Session[];
  datasets: Dataset[];
};

export function isReadable(run: Run): boolean {
  return run.status !== "damaged" && run.status !== "unreadable";
}

/** Changes whenever the run does, so that a run at rest is fetched only once. */
export function version(run: Run): string {
  return `${run.status} ${run.step} ${run.attempt} ${run.updated}`;
}

const collator = new Intl.Collator("en", { numeric: true });

/** Orders text as people do: "run2" comes before "run10", and "lr0.03" before "lr0.1". */
export function byName(a: string, b: string): number {
  const padded = (name: string) => name.replace(/\d\.\d+/g, (part) => part.padEnd(14, "0"));
  return collator.compare(padded(a), padded(b));
}

/** The readable runs, newest first. Live ones tie, or they would trade places with each write. */
export function mostRecent(runs: Run[]): Run[] {
  const time = (run: Run) =>
    run.status === "live" ? Number.MAX_SAFE_INTEGER : Date.parse(run.updated ?? "") || 0;
  return runs.filter(isReadable).sort((a, b) => time(b) - time(a) || byName(a.name, b.name));
}

/** One route's answer for each readable run, by name, kept as fresh as the listing. */
export function usePerRun<T>(route: string, runs: Run[], params = {}): Map<string, Answer<T>> {
  const requests = runs.filter(isReadable).map((run) => ({
    id: run.name,
    params: { ...params, run: run.name },
    version: version(run),
  }));
  return useEach<T>(route, requests);
}
