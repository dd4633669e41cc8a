import "./shell.css";
import { useEffect, useMemo } from "preact/hooks";
import { change, href, useAddress } from "../address";
import { usePolled } from "../api";
import { Command, Empty, Failure } from "../components";
import { CurvesView } from "../curves/CurvesView";
import { DebuggerView } from "../debugger/DebuggerView";
import { quoted } from "../format";
import { MediaView } from "../media/MediaView";
import { OverviewView } from "../overview/OverviewView";
import { ResourcesView } from "../resources/ResourcesView";
import { byName, isReadable, type Listing, mostRecent, type Run } from "../run";
import { RunsView } from "../runs/RunsView";
import { SweepView } from "../sweep/SweepView";
import { Header, ofManyRuns, TITLES } from "./Header";

const LISTING_MS = 1000;
const PATIENCE_MS = 5000;

export function App() {
  const { view, params } = useAddress();
  const { data, error } = usePolled<Listing>("runs", {}, LISTING_MS, PATIENCE_MS);
  const runs = useMemo(
    () =>
      (data?.runs ?? [])
        .map((run): Run => (error && run.status === "live" ? { ...run, status: "unknown" } : run))
        .sort((a, b) => byName(a.name, b.name)),
    [data, error],
  );
  const named = params.get("run") || null;
  const picked = ofManyRuns(view) ? undefined : (named ?? (mostRecent(runs)[0] ?? runs[0])?.name);
  // Links from format 1's release call a served run ".".
  const served = named === "." && runs.find((run) => run.path === data?.folder)?.name;
  useEffect(() => {
    if (served) change({ run: served }, { replace: true });
  }, [served]);

  useEffect(() => {
    // A link to this view must keep its run when a newer one appears.
    if (picked !== undefined && named === null && TITLES.has(view))
      change({ run: picked }, { replace: true, automatic: true });
    document.title = [picked, TITLES.get(view), "lastgood"].filter(Boolean).join(" · ");
  }, [view, picked, named]);

  return (
    <>
      <Header folder={data?.folder} runs={runs} picked={picked} />
      <main id="main" tabIndex={-1}>
        {error && <Failure message={data ? `${error} What you see may be out of date.` : error} />}
        {(view === "runs" || runs.length === 0) &&
          data?.left_out.map((reason) => (
            <p key={reason} class="muted whole" role="note">
              {reason}.
            </p>
          ))}
        {data && <View view={view} folder={data.folder} runs={runs} picked={picked} />}
        {!data && !error && <Empty title="Looking for runs…" />}
      </main>
    </>
  );
}

type ViewProps = { view: string; folder: string; runs: Run[]; picked?: string };

function View({ view, folder, runs, picked }: ViewProps) {
  const toRuns = <a href={href("runs")}>See all runs</a>;
  if (!TITLES.has(view)) return <Empty title="There is no such view">{toRuns}</Empty>;
  if (runs.length === 0) {
    return (
      <Empty title="No runs yet">
        Runs under <code>{folder}</code> appear here as soon as they start. To make one:
        <Command text={`lastgood demo ${quoted(`${folder}/demo`)}`} />
      </Empty>
    );
  }
  if (view === "runs") return <RunsView runs={runs} />;
  if (view === "curves") return <CurvesView runs={runs} />;
  if (view === "media") return <MediaView runs={runs} />;
  if (view === "sweep") return <SweepView runs={runs} />;

  const run = runs.find((run) => run.name === picked);
  if (!run) {
    return (
      <Empty title={`There is no run “${picked}”`}>
        It may have been moved or deleted. {toRuns}
      </Empty>
    );
  }
  if (!isReadable(run)) {
    return (
      <Empty title={`“${run.name}” is ${run.status}`}>
        {run.error}
        <Command text={`lastgood verify ${quoted(run.path)}`} />
      </Empty>
    );
  }
  const OfOneRun = { overview: OverviewView, debugger: DebuggerView }[view] ?? ResourcesView;
  return (
    <>
      {run.error && <Failure message={`This run is damaged: ${run.error}`} />}
      <OfOneRun key={run.name} run={run} />
    </>
  );
}
