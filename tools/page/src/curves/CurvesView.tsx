import "./curves.css";
import { useLayoutEffect } from "preact/hooks";
import { change, isAutomatic, runsOf, useAddress } from "../address";
import { Empty, Failure } from "../components";
import { matcher, toggled } from "../filter";
import { plural } from "../format";
import { useKeptPlace } from "../place";
import { byName, isReadable, mostRecent, type Run } from "../run";
import { Controls } from "./Controls";
import { Groups } from "./Groups";
import { hitLink, type Shown } from "./line";
import { Glyph } from "./Marks";
import { Sidebar } from "./Sidebar";
import { settingsOf } from "./settings";
import { useShown } from "./shown";

const RECENT_RUNS = 5;
const MOST_RUNS = 30;
const MOST_CHARTS = 500;

export function CurvesView({ runs }: { runs: Run[] }) {
  const { params } = useAddress();
  const settings = settingsOf(params, runs);
  const automatic = isAutomatic() || !params.has("run");
  const recent = mostRecent(runs).slice(0, RECENT_RUNS);
  const chosen = automatic ? recent.map(({ name }) => name).sort(byName) : runsOf(params);
  // A link must open with these runs, even once there are newer ones.
  useLayoutEffect(() => {
    if (automatic) change({ run: chosen }, { replace: true, automatic });
  });
  const present = runs.filter(({ name }) => chosen.includes(name));
  const gone = chosen.filter((name) => !present.some((run) => run.name === name));
  const readable = present.filter(isReadable);
  const { shown, ranks, failures, loading } = useShown(
    readable.slice(0, MOST_RUNS),
    chosen,
    settings,
  );
  const broken = (automatic ? runs : present)
    .filter((run) => run.error)
    .slice(0, MOST_RUNS)
    .map((run) => `${run.name} is ${run.status}: ${run.error}`);
  const all = [...new Set(shown.flatMap(({ scalars }) => [...scalars]))].sort(byName);
  const names = all.filter(matcher(params.get("scalars") ?? ""));
  useKeptPlace(!loading && names.length > 0);

  return (
    <div class="curves">
      <Sidebar
        runs={runs}
        colours={new Map(shown.map(({ run, colour }) => [run.name, colour]))}
        chosen={chosen}
        automatic={automatic}
        unmarked={settings.unmarked}
      />
      <div>
        <Controls settings={settings} ranks={ranks} />
        {gone.length > 0 && (
          <p class="failure" role="alert">
            Not in this folder, perhaps moved or deleted: {gone.join(", ")}.{" "}
            <button type="button" onClick={() => change({ run: toggled(chosen, gone, false) })}>
              Deselect
            </button>
          </p>
        )}
        {[...broken, ...failures].map((message) => (
          <Failure key={message} message={message} />
        ))}
        {readable.length > MOST_RUNS && (
          <p class="muted">
            Only the first {MOST_RUNS} of {readable.length} selected runs are drawn.
          </p>
        )}
        <FirstHits shown={shown} />
        <Groups names={names.slice(0, MOST_CHARTS)} shown={shown} settings={settings} />
        {names.length > MOST_CHARTS && (
          <p class="muted">Filter to see {plural(names.length - MOST_CHARTS, "more scalar")}.</p>
        )}
        {names.length === 0 && (all.length > 0 || broken.length + failures.length === 0) && (
          <Nothing loading={loading} runs={shown.length} scalars={all.length} />
        )}
      </div>
    </div>
  );
}

/** Each run's earliest hit: the way from a broken curve to its cause. */
function FirstHits({ shown }: { shown: Shown[] }) {
  const hits = shown.flatMap((it) => {
    const mark = it.marks.find(({ kind }) => kind === "hit");
    return mark ? [{ it, mark }] : [];
  });
  if (hits.length === 0) return null;
  return (
    <ul class="card first-hits" aria-label="First hits">
      {hits.map(({ it, mark }) => (
        <li key={it.run.name}>
          <Glyph kind="hit" />
          <strong class="whole">{it.run.name}</strong>
          <span class="clipped" title={mark.label}>
            {mark.label}
            {mark.rank ? ` on rank ${mark.rank}` : ""}
          </span>
          <a href={hitLink(it, mark)}>Debug step {mark.step}</a>
        </li>
      ))}
    </ul>
  );
}

function Nothing({ loading, runs, scalars }: { loading: boolean; runs: number; scalars: number }) {
  if (loading) return <Empty title="Reading the runs…" />;
  if (runs === 0) return <Empty title="No run to draw">Select one from the list.</Empty>;
  if (scalars > 0)
    return (
      <Empty title="No scalar matches">
        Change the filter to see the {plural(scalars, "scalar")}.
      </Empty>
    );
  return (
    <Empty title="No scalars yet">
      Curves appear once the trainer calls <code>{'run.log(step, {"loss": loss})'}</code>.
    </Empty>
  );
}
