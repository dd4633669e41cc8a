// The hits, each of which leads to its tensor and to the checkpoint before it.

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { change } from "../address";
import type { Polled } from "../api";
import { Card } from "../components/Card";
import { Command } from "../components/Command";
import { Failure } from "../components/Failure";
import { plural, quoted } from "../format";
import { Action, Choice, WayBack } from "./parts";
import type { Hit, Replay } from "./types";
import type { Steering } from "./useDebugger";
import { label, linkTo, measured, oneOf, type View, visible } from "./view";

type Props = { view: View; replay: Replay; judged: Polled<Replay>; steering: Steering };

export function Hits({ view, replay, judged, steering }: Props) {
  const [{ state }, history] = [steering, judged.data];
  const [message, say] = useState<string | null>(null);
  const unmatched = history?.unmatched.map(
    (it) => `${visible(it)} matches nothing that was recorded.`,
  );
  const lists = {
    overflow: {
      title: "Overflow",
      hits: replay.hits,
      more: replay.more_hits,
      none: "Nothing holds a NaN or an infinity.",
    },
    watched: {
      title: "Watched",
      hits: history?.hits ?? [],
      more: history?.more_hits ?? 0,
      none: history
        ? unmatched?.join(" ") || "No watchpoint is hit at any step."
        : "Add a watchpoint, and every recorded step is judged by it.",
    },
    training: {
      title: "In training",
      hits: replay.live_hits,
      more: 0,
      none: "No watchpoint was hit in training.",
    },
    step: {
      title: "This step",
      hits: state?.hits ?? [],
      more: 0,
      none:
        state?.state === "waiting"
          ? `No hits at step ${state.step}.${state.recheck ? " Recheck to judge it again." : ""}`
          : "Pause the trainer to see the hits of its step.",
    },
  };
  const keys = Object.keys(lists) as (keyof typeof lists)[];
  const key =
    oneOf(view.params.get("hits"), lists) ??
    keys.find((it) => lists[it].hits.length > 0) ??
    "overflow";
  const choices = Object.fromEntries(
    keys.map((it) => [it, `${lists[it].title} ${lists[it].hits.length + lists[it].more}`]),
  );
  const { hits, more, none } = lists[key];

  return (
    <div class="dbg-hits">
      <Card
        title="Hits"
        actions={
          <Choice
            name="Hits to list"
            value={key}
            choices={choices}
            choose={(it) => change({ hits: it })}
          />
        }
      >
        {key === "watched" && judged.error && <Failure message={judged.error} />}
        {hits.length === 0 && <p class="muted">{none}</p>}
        <ul>
          {hits.map((hit) => (
            <HitRow
              key={`${hit.watchpoint} ${hit.step} ${hit.rank} ${hit.slot} ${hit.source} ${hit.name}`}
              view={view}
              hit={hit}
            >
              {key === "training" && (
                <Action
                  name={`Dismiss the hits of watchpoint ${hit.watchpoint}`}
                  hint="This watchpoint's hits so far then no longer hold the last good checkpoint back"
                  refusal={steering.refusal("dismiss")}
                  act={() => steering.send("dismiss", { id: hit.watchpoint })}
                  say={say}
                >
                  Dismiss
                </Action>
              )}
            </HitRow>
          ))}
        </ul>
        {key === "training" && hits[0] && steering.refusal("dismiss") && (
          <Command text={`lastgood dismiss ${quoted(view.path)} ${hits[0].watchpoint}`} />
        )}
        {message && <Failure message={message} />}
        {more > 0 && <p class="muted">And {plural(more, "later hit")}.</p>}
      </Card>
    </div>
  );
}

function HitRow({ view, hit, children }: { view: View; hit: Hit; children: ComponentChildren }) {
  const chosen =
    hit.name === view.name &&
    hit.step === view.step &&
    hit.slot === view.slot &&
    hit.rank === view.rank;
  const course = hit.lasting
    ? ", lasting"
    : (hit.step_count ?? 1) > 1
      ? `, at ${hit.step_count} steps`
      : "";
  const found = `${measured(hit)}${course}`;
  return (
    <li aria-current={chosen}>
      <a href={linkTo(view, hit)}>
        <span>Step {hit.step}</span>
        <span class="dbg-name clipped" title={label(hit)}>
          {label(hit)}
          {hit.rank > 0 && ` on rank ${hit.rank}`}
        </span>
        <span class="muted clipped" title={found}>
          {found}
        </span>
      </a>
      {children}
      {(chosen || hit.source === "scalar") &&
        (hit.excuse ? (
          <p class="dbg-back muted">{hit.excuse}</p>
        ) : (
          <WayBack step={hit.last_good} command={hit.fork_command} />
        ))}
    </li>
  );
}
