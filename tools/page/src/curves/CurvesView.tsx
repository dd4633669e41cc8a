import "./curves.css";
import { change, useAddress } from "../address";
import { Empty, Failure } from "../components";
import { matcher, toggled } from "../filter";
import { plural } from "../format";
import { useKeptPlace } from "../place";
import { byName, type Run } from "../run";
import { Controls } from "./Controls";
import { Groups } from "./Groups";
import { hitLink, type Shown } from "./line";
import { Glyph } from "./Marks";
import { Legend, Sidebar } from "./Sidebar";
import { useSelection } from "./selection";
import { settingsOf } from "./settings";
import { useShown } from "./shown";

const MOST_RUNS = 30;
const MOST_CHARTS = 500;

export function CurvesView({ runs }: { runs: Run[] }) {
  const { params } = useAddress();
  const settings = settingsOf(params, runs);
  const { automatic, chosen, present, readable } = useSelection(runs);
  const gone = chosen.filter((name) => !present.some((run) => run.name === name));
  const { shown, ranks, keys, failures, loading } = useShown(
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
        colours={
          new Map(shown.flatMap(({ members, colour }) => members.map(({ name }) => [name, colour])))
        }
        chosen={chosen}
        automatic={automatic}
      >
        <Legend unmarked={settings.unmarked} />
      </Sidebar>
      <div>
        <Controls settings={settings} ranks={ranks} keys={keys} />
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
