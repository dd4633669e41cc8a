import { useEffect } from "preact/hooks";
import { change, useAddress } from "../address";
import { usePolled } from "../api";
import { Command } from "../components/Command";
import { Empty } from "../components/Empty";
import { Failure } from "../components/Failure";
import type { Run } from "../run";
import { Controls } from "./Controls";
import { GraphTree } from "./GraphTree";
import { Hits } from "./Hits";
import { LayerMap } from "./LayerMap";
import { TensorPanel } from "./TensorPanel";
import type { GraphNode, Replay, RunInfo } from "./types";
import { useDebugger } from "./useDebugger";
import { culprit, Verdict } from "./Verdict";
import { kindOf, type View, whole } from "./view";
import { Watchpoints } from "./Watchpoints";
import "./debugger.css";

export function DebuggerView({ run }: { run: Run }) {
  const info = usePolled<RunInfo>("/api/run", { run: run.name }, 5000);
  const { params } = useAddress();
  if (!info.data)
    return info.error ? <Failure message={info.error} /> : <p class="muted">Opening the run…</p>;
  const attempt = whole(params.get("attempt"));
  // The key keeps one timeline's answers from showing under another's name.
  return (
    <div class="dbg">
      <Timeline key={attempt} run={run} attempt={attempt} info={info.data} />
    </div>
  );
}

function Timeline(props: { run: Run; attempt: number | null; info: RunInfo }) {
  const { attempt, info } = props;
  const { name: run, path, status } = props.run;
  const { params } = useAddress();
  const live = status === "live" && attempt === null;
  const replay = usePolled<Replay>("/api/replay", { run, attempt }, live ? 3000 : null);
  const graph = usePolled<{ nodes: GraphNode[] }>(
    "/api/graph",
    { run, attempt },
    live ? 5000 : null,
  );
  const nodes = graph.data?.nodes ?? [];
  const recorded = nodes.filter((it) => it.recorded);

  // Until something is chosen, the first bad tensor is shown, or else the first output.
  const chosen = params.get("name");
  const bad = replay.data && culprit(replay.data);
  const start = chosen === null && bad?.source !== "scalar" ? bad : undefined;
  const first = recorded.find((it) => kindOf(it) === "outputs") ?? recorded[0];
  const view: View = {
    run,
    path,
    params,
    attempt,
    live,
    name: chosen ?? start?.name ?? first?.name ?? null,
    slot: start?.slot ?? whole(params.get("slot")) ?? 0,
    step: whole(params.get("step")) ?? start?.step ?? null,
    rank: whole(params.get("rank")) ?? start?.rank ?? 0,
  };
  const steering = useDebugger(view);
  const { state, commands } = steering;
  const watch = state?.watchpoints.map(({ text }) => text) ?? [];
  const judged = usePolled<Replay>(
    watch.length > 0 ? "/api/replay" : null,
    { run, attempt, watch },
    live ? 5000 : null,
  );
  // A command may have dismissed hits.
  useEffect(() => {
    if (commands > 0) for (const it of [replay, judged]) it.reload();
  }, [commands]);
  const pickers = <Pickers view={view} info={info} />;

  const error = (!replay.data && replay.error) || (!graph.data && graph.error);
  if (error) {
    return (
      <>
        <div class="dbg-row">{pickers}</div>
        <Failure message={error} />
      </>
    );
  }
  if (!replay.data || !graph.data)
    return <p class="muted">Searching the run for its first bad tensor…</p>;
  // The watchpoints of this page's replay count, as those of `lastgood replay --watch` do.
  const own = steering.mode === "replay" && params.has("watch") ? judged.data : undefined;
  const isEarlier = (own?.first_bad_step ?? Infinity) < (replay.data.first_bad_step ?? Infinity);
  const verdict = <Verdict view={view} replay={own && isEarlier ? own : replay.data} />;
  const watching = (
    <>
      <Watchpoints view={view} steering={steering} unmatched={judged.data?.unmatched ?? []} />
      <Hits view={view} replay={replay.data} judged={judged} steering={steering} />
    </>
  );
  if (recorded.length === 0) {
    const { hits, live_hits, abandoned } = replay.data;
    const watches = live_hits.length + (state?.stored_watchpoints.length ?? 0) > 0;
    return (
      <>
        {(hits.length + live_hits.length > 0 || abandoned) && verdict}
        {live ? (
          <Controls view={view} steering={steering}>
            {pickers}
          </Controls>
        ) : (
          <div class="dbg-row">{pickers}</div>
        )}
        {watches && watching}
        <Empty title="This run has recorded no tensors">
          <p>
            Watch the model, and this page shows each layer at each step, and the first tensor that
            goes bad.
          </p>
          <Command text="with lastgood.torch.watch(run, model, optimizer):" />
          <p>Without PyTorch, record the arrays of each step yourself:</p>
          <Command text={'run.record(step, {"hidden": hidden}); run.end_step()'} />
        </Empty>
      </>
    );
  }

  const node = nodes.find((it) => it.name === view.name);
  return (
    <>
      {verdict}
      <Controls view={view} steering={steering} node={node}>
        {pickers}
      </Controls>
      <div class="dbg-panels">
        <GraphTree view={view} nodes={nodes} hits={replay.data.hits} />
        <LayerMap
          view={view}
          node={node}
          at={steering.state?.state === "waiting" ? steering.state.step : null}
        />
        <TensorPanel
          view={view}
          node={node}
          moment={`${state?.state} ${state?.step} ${state?.node}`}
        />
        {watching}
      </div>
    </>
  );
}

function Pickers({ view, info }: { view: View; info: RunInfo }) {
  return (
    <>
      {info.ranks.length > 1 && (
        <label>
          Rank
          <select
            value={view.rank}
            onChange={(event) =>
              change({ rank: event.currentTarget.value, name: view.name, step: view.step })
            }
          >
            {info.ranks.map((it) => (
              <option key={it}>{it}</option>
            ))}
          </select>
        </label>
      )}
      {(info.attempts.length > 1 || view.attempt !== null) && (
        <label>
          Attempt
          <select
            value={view.attempt ?? ""}
            onChange={(event) =>
              change({
                attempt: event.currentTarget.value || null,
                name: null,
                step: null,
                from: null,
                to: null,
              })
            }
          >
            <option value="">Current timeline</option>
            {info.attempts.map(({ id }) => (
              <option key={id} value={id}>
                As attempt {id} ended
              </option>
            ))}
          </select>
        </label>
      )}
    </>
  );
}
