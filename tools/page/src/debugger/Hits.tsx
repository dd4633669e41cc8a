// The hits, each of which leads to its tensor and to the checkpoint before it.

import { change } from "../address";
import { usePolled } from "../api";
import { Card } from "../components/Card";
import { Failure } from "../components/Failure";
import { plural } from "../format";
import { Choice, WayBack } from "./parts";
import type { DebuggerState, Hit, Replay } from "./types";
import { label, linkTo, measured, oneOf, type View } from "./view";

export function Hits({
  view,
  replay,
  state,
}: {
  view: View;
  replay: Replay;
  state?: DebuggerState;
}) {
  const watchpoints = state?.watchpoints ?? [];
  const judged = usePolled<Replay>(
    watchpoints.length > 0 ? "/api/replay" : null,
    { run: view.run, attempt: view.attempt, watch: watchpoints.map((it) => it.text) },
    view.live ? 5000 : null,
  );
  const history = watchpoints.length > 0 ? judged.data : undefined;

  // The way back from a hit at this step lies before that watchpoint's first hit on the tensor.
  const explained = (hit: Hit): Hit => {
    const index = watchpoints.findIndex((it) => it.id === hit.watchpoint);
    const first = history?.hits.find(
      (it) =>
        it.watchpoint === index + 1 &&
        it.name === hit.name &&
        it.slot === hit.slot &&
        it.rank === hit.rank,
    );
    const condition = watchpoints[index]?.text.split(/[:@]/)[0];
    return { ...hit, condition, last_good: first?.last_good, fork_command: first?.fork_command };
  };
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
        ? "No watchpoint is hit at any step."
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
      hits: state?.hits.map(explained) ?? [],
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
            />
          ))}
        </ul>
        {more > 0 && <p class="muted">And {plural(more, "later hit")}.</p>}
      </Card>
    </div>
  );
}

function HitRow({ view, hit }: { view: View; hit: Hit }) {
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
      {(chosen || hit.source === "scalar") && hit.last_good !== undefined && (
        <WayBack step={hit.last_good} command={hit.fork_command} />
      )}
    </li>
  );
}
