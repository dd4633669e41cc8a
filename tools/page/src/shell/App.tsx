import "./shell.css";
import { useEffect, useMemo } from "preact/hooks";
import { change, href, useAddress } from "../address";
import { usePolled } from "../api";
import { Command, Empty, Failure } from "../components";
import { CurvesView } from "../curves/CurvesView";
import { DebuggerView } from "../debugger/DebuggerView";
import { ResourcesView } from "../resources/ResourcesView";
import { byName, isReadable, type Listing, mostRecent, type Run } from "../run";
import { RunsView } from "../runs/RunsView";
import { Header, TITLES } from "./Header";

const LISTING_MS = 1000;

export function App() {
  const { view, params } = useAddress();
  const { data, error } = usePolled<Listing>("runs", {}, LISTING_MS);
  const runs = useMemo(
    () => [...(data?.runs ?? [])].sort((a, b) => byName(a.name, b.name)),
    [data],
  );
  const named = params.get("run");
  const ofOneRun = view === "debugger" || view === "resources";
  const picked = ofOneRun ? (named ?? (mostRecent(runs)[0] ?? runs[0])?.name) : undefined;

  useEffect(() => {
    // A link to this view must keep its run when a newer one appears.
    if (picked !== undefined && named === null) change({ run: picked }, { replace: true });
    document.title = [picked, TITLES.get(view), "lastgood"].filter(Boolean).join(" · ");
  }, [view, picked, named]);

  return (
    <>
      <Header folder={data?.folder} runs={runs} picked={picked} />
      <main id="main" tabIndex={-1}>
        {error && <Failure message={data ? `${error} What you see may be out of date.` : error} />}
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
  if (view === "debugger") return <DebuggerView key={run.name} run={run.name} />;
  return <ResourcesView key={run.name} run={run} />;
}

/** A path as one word of a shell command, whatever it holds. */
function quoted(path: string): string {
  const word = path.startsWith("-") ? `./${path}` : path;
  return /^[\w./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}
