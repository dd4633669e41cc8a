// The bar that steps a replay or steers a live trainer.

import type { ComponentChildren } from "preact";
import { useLayoutEffect, useState } from "preact/hooks";
import { change } from "../address";
import { Action, Choice } from "./parts";
import type { GraphNode, Mode } from "./types";
import type { Order, Steering } from "./useDebugger";
import { type View, visible } from "./view";

function standing({ mode, state }: Steering): string {
  if (!state) return "Connecting…";
  const place = `at step ${state.step}${state.node ? `, after ${visible(state.node)}` : ""}`;
  if (state.state === "waiting") return `${mode === "live" ? "Paused" : "Replay"} ${place}`;
  return {
    running: "Running",
    sending: "Sending…",
    pending: "No trainer",
    mismatch: "Other version",
    "receiving the graph": "Receiving the graph…",
  }[state.state];
}

export function Controls(props: {
  view: View;
  steering: Steering;
  node?: GraphNode;
  children: ComponentChildren;
}) {
  const { view, steering, node } = props;
  const { mode, state } = steering;
  const [message, say] = useState<string | null>(null);
  useLayoutEffect(() => say(null), [mode, state?.state, state?.recheck]);
  const button = (
    order: Order,
    text: string,
    hint: string,
    details = {},
    unless: string | null = null,
  ) => (
    <Action
      refusal={steering.refusal(order) ?? unless}
      hint={hint}
      say={say}
      act={() => steering.send(order, details)}
    >
      {text}
    </Action>
  );
  const stuck =
    state && (!state.can_control || state.state === "pending" || state.state === "mismatch");
  const why = stuck || state?.at_end ? steering.refusal("step") : null;
  const note = why ?? (mode === "replay" ? "A replay changes nothing in the run." : null);
  const trouble = message ?? steering.error;

  return (
    <section class="dbg-controls dbg-row" aria-label="Controls">
      {view.live && (
        <Choice<Mode>
          name="What to steer"
          value={mode}
          choices={{ live: "Live trainer", replay: "Replay" }}
          choose={(it) => change({ mode: it })}
        />
      )}

      <div class="dbg-buttons">
        {mode === "live" && button("pause", "Pause", "Wait at the end of the step")}
        {button("step", "Step", "Run one recorded step", { steps: 1 })}
        {button("run", "Run", "Run until a watchpoint is hit")}
        {button(
          "run_to",
          "Run to node",
          `Run until ${visible(view.name ?? "")} is next recorded`,
          { node: view.name },
          node?.recorded ? null : "Select a recorded node first.",
        )}
        {mode === "live" && button("continue", "Continue", "Let the trainer go on unattended")}
        {mode === "live" && button("terminate", "Stop", "Ask the trainer to commit and end")}
        {mode === "replay" &&
          Boolean(view.step) &&
          button("reset", `Go to step ${view.step}`, "Move the replay there", { step: view.step })}
        {mode === "replay" && button("reset", "Restart", "Move the replay to its start")}
        {button("recheck", "Recheck", "Judge this step again with the watchpoints as they are now")}
      </div>
      <output
        class="dbg-standing clipped"
        aria-label="Debugger state"
        data-state={state?.state}
        data-mode={mode}
      >
        {standing(steering)}
      </output>
      <p class={`dbg-note ${trouble ? "dbg-trouble" : "muted"}`} role="status">
        {trouble ?? note}
      </p>
      {props.children}
    </section>
  );
}
