// What the server says of runs.
import type { Float } from "./api";
import { type Answer, useEach } from "./each";

export const STATUSES = ["live", "finished", "crashed", "damaged", "unreadable"] as const;

export type Run = {
  name: string;
  path: string;
  /** A live run's is "unknown" while the server does not answer. */
  status: (typeof STATUSES)[number] | "unknown";
  paused?: boolean;
  non_finite_from?: number | null;
  error?: string | null;
  step?: number | null;
  checkpoint?: number | null;
  attempt?: number | null;
  updated?: string | null;
};

export type Listing = { folder: string; allow_control: boolean; runs: Run[]; left_out: string[] };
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

export type Attempt = {
  id: number;
  started: string | null;
  resumed_from: number | null;
  forked_from: string | null;
  after_crash_at: number | null;
  repeated: number;
  environment: [key: string, text: string][];
  difference: { step: number; name: string; before: Float; now: Float } | null;
};

export type Details = {
  disk_bytes: number;
  mirror: Mirror | null;
  /** The config's leaves by dotted path, as text. */
  settings: [key: string, text: string][];
  attempts: Attempt[];
  parent: { name: string | null; path: string; step: number } | null;
  ranks: number[];
  /** The measures of the machine's load, each with the name that its curve is fetched by. */
  machine: { title: string; name: string }[];
  scalars: { name: string; step: number; value: Float; min: Float; max: Float }[];
  checkpoints: Checkpoint[];
  last_good: number | null;
  counters: Counter[];
  sessions: Session[];
  datasets: Dataset[];
};

/** A damaged run may still open, and then shows what is whole. */
export function isReadable(run: Run): boolean {
  return typeof run.step === "number";
}

/** What runs can be filtered by. */
export const STANDINGS = new Map<string, (run: Run) => boolean>([
  ...STATUSES.map((name): [string, (run: Run) => boolean] => [name, (run) => run.status === name]),
  ["paused", (run) => run.status === "live" && run.paused === true],
  ["NaN", (run) => typeof run.non_finite_from === "number"],
]);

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
    run.status === "live" || run.status === "unknown"
      ? Number.MAX_SAFE_INTEGER
      : Date.parse(run.updated ?? "") || 0;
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
