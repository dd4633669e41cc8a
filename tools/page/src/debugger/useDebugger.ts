// A replay's or a live trainer's debugger: its state, and the commands that it takes now.

import { useEffect, useRef, useState } from "preact/hooks";
import { change } from "../address";
import { post, usePolled } from "../api";
import type { DebuggerState, Mode } from "./types";
import { selecting, type View, whole } from "./view";

export type Order =
  | ("step" | "run" | "run_to" | "pause" | "continue" | "terminate" | "recheck" | "reset")
  | ("watch" | "unwatch" | "delete" | "dismiss");

export interface Steering {
  mode: Mode;
  state?: DebuggerState;
  error?: string;
  /** Rises with each command that was carried out. */
  commands: number;
  /** Why a command cannot be given now, or null if it can. */
  refusal(order: Order): string | null;
  /** Resolves to why the command failed, or to null. */
  send(order: Order, details?: Record<string, unknown>): Promise<string | null>;
}

const MOVES: Order[] = ["step", "run", "run_to", "pause", "reset"];

/** Tells this page's replays from those of every other. */
const PAGE = Math.random().toString(36).slice(2);

function refusal(order: Order, mode: Mode, it?: DebuggerState): string | null {
  if (!it) return "The debugger has not answered yet.";
  if (order === "delete" || order === "dismiss")
    return it.can_amend ? null : "To change the run, start lastgood ui with --allow-control.";
  if (mode === "live" && !it.can_control)
    return "To steer the trainer, start lastgood ui with --allow-control.";
  if (it.state === "mismatch")
    return "The trainer's version of lastgood cannot be steered by this one.";
  if (order === "terminate") return null;
  if (it.state === "pending") return "No trainer is recording tensors.";
  if (order === "pause")
    return it.state === "running" ? null : "Only a running trainer can be paused.";
  if (it.state === "running")
    return order === "continue" ? "It is running already." : "Pause the trainer first.";
  if (it.state !== "waiting") return "The trainer is busy; it answers at the end of its step.";
  if (it.at_end && MOVES.includes(order) && order !== "reset")
    return "The replay is at the last recorded step. Restart it, or go to a step.";
  if (order === "recheck" && !it.recheck)
    return "There is nothing to recheck; change a watchpoint first.";
  return null;
}

export function useDebugger(view: View): Steering {
  const mode: Mode = view.live && view.params.get("mode") !== "replay" ? "live" : "replay";
  // The link has a replay's watchpoints and its step. Without the former, it takes the run's own.
  const watch = view.params.has("watch") ? view.params.getAll("watch") : null;
  const seat = mode === "replay" && { page: PAGE, watch, at: whole(view.params.get("at")) };
  const target = { run: view.run, mode, attempt: view.attempt, ...seat };
  const polled = usePolled<DebuggerState>(
    "/api/debugger",
    target,
    mode === "live" ? 500 : view.live ? 3000 : null,
  );
  const [commands, setCommands] = useState(0);
  const state = polled.data?.mode === mode ? polled.data : undefined;

  // The selection follows the debugger only after this page has moved it, so that a shared link opens as it was.
  const following = useRef(false);
  const [busy, setBusy] = useState(false);
  useEffect(() => {
    following.current = false;
  }, [mode]);
  useEffect(() => {
    if (!following.current || state?.state !== "waiting") return;
    const name = state.node ?? view.name;
    const place =
      state.hits[0] ??
      (name === null ? null : { name, step: state.step, slot: state.node ? 0 : view.slot });
    change(
      { ...(place && selecting(view, place)), ...(state.hits.length > 0 && { hits: "step" }) },
      { replace: true },
    );
  }, [state?.state, state?.step, state?.node]);

  async function send(order: Order, details = {}) {
    following.current ||= MOVES.includes(order);
    setBusy(true);
    // The answer is the new state, by which the next command must be allowed or refused.
    let after: DebuggerState | undefined;
    try {
      after = await post<DebuggerState>("/api/debugger", { ...target, command: order, ...details });
      if (mode === "replay") {
        const texts = after.watchpoints.map(({ text }) => text);
        const changed = order.endsWith("watch") && { watch: texts.length > 0 ? texts : "" };
        change({ at: after.step || null, ...changed }, { replace: true });
      }
      setCommands((count) => count + 1);
      if (order === "recheck") change({ hits: "step" }, { replace: true });
      return null;
    } catch (error) {
      return error instanceof Error ? error.message : String(error);
    } finally {
      setBusy(false);
      polled.reload(after);
    }
  }

  return {
    mode,
    state,
    error: polled.error,
    commands,
    refusal: (order) =>
      busy && order !== "pause" ? "A command is under way." : refusal(order, mode, state),
    send,
  };
}
