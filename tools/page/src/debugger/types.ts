// What the server's debugger routes answer.

import type { Float } from "../api";

/** A tensor at a step. */
export interface Place {
  step: number;
  name: string;
  slot: number;
  rank: number;
}

export interface RunInfo {
  attempts: { id: number }[];
  ranks: number[];
}

export interface GraphNode {
  name: string;
  op: string;
  inputs: string[];
  recorded: boolean;
}

export interface Hit extends Place {
  watchpoint: number;
  found: string;
  /** Why it is no fault, if it is none. */
  excuse: string | null;
  fault_step?: number | null;
  condition?: string | null;
  last_good?: number | null;
  fork_command?: string | null;
  step_count?: number;
  last_step?: number;
  lasting?: boolean;
  source?: "recording" | "scalar";
}

export interface Replay {
  hits: Hit[];
  more_hits: number;
  /** The watchpoints that apply to nothing that was recorded. */
  unmatched: string[];
  first_bad_step: number | null;
  last_good: number | null;
  fork_command: string | null;
  rerun_command: string | null;
  batches: unknown[] | null;
  live_hits: Hit[];
  abandoned: { attempt: number; step: number; name: string } | null;
}

export interface LayerGrid {
  rows: { name: string; slot: number; op: string }[];
  more_rows: number;
  columns: { first: number; last: number }[];
  values: (number | null)[][];
  bad: [row: number, column: number, step: number][];
  first_bad: Place | null;
  steps: [number, number] | null;
}

export type Stats = Record<"count" | "nan" | "pos_inf" | "neg_inf" | "zero", number> &
  Record<"min" | "max" | "mean" | "abs_mean", Float>;

export interface Bin {
  start: number;
  end: number;
  count: number;
}

export interface Tensor {
  name: string;
  step: number;
  source: "recording" | "checkpoint";
  op?: string;
  dtype: string;
  shape: number[];
  hash: string;
  has_values: boolean;
  stats: Stats;
  previous: { step: number; stats: Stats } | null;
  histogram?: Bin[];
  slice?: { shape: number[]; values: Float | Float[] | Float[][] };
  change?: { previous_step: number; stats: Stats };
  values_error: string | null;
}

export type Mode = "replay" | "live";

export interface Watchpoint {
  id: number;
  text: string;
  on_hit: string;
}

export interface DebuggerState {
  mode: Mode;
  state: "pending" | "receiving the graph" | "waiting" | "sending" | "running" | "mismatch";
  step: number;
  node: string | null;
  recheck: boolean;
  can_control: boolean;
  /** Whether the server may change the run. */
  can_amend: boolean;
  at_end?: boolean;
  watchpoints: Watchpoint[];
  stored_watchpoints: Watchpoint[];
  hits: Hit[];
}
