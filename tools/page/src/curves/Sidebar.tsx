import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { change, useAddress } from "../address";
import { Search, Status } from "../components";
import { matcher, toggled } from "../filter";
import { plural } from "../format";
import { isReadable, type Run } from "../run";
import { Glyph, KINDS } from "./Marks";

const MOST_LISTED = 200;

type Props = {
  runs: Run[];
  colours: Map<string, string>;
  chosen: string[];
  automatic: boolean;
  children?: ComponentChildren;
};

export function Sidebar({ runs, colours, chosen, automatic, children }: Props) {
  const { params } = useAddress();
  const fits = matcher(params.get("runs") ?? "");
  const matching = runs.filter((run) => fits(run.name));
  const listed = matching.filter((run, index) => index < MOST_LISTED || colours.has(run.name));
  // A long list starts with the runs that it opened with. Later choices do not move under the hand.
  const [first] = useState(chosen);
  if (listed.length > 30)
    listed.sort((a, b) => Number(first.includes(b.name)) - Number(first.includes(a.name)));
  const choose = (run: string[]) => change({ run: run.length > 0 ? run : "" }, { replace: true });
  const all = matching
    .filter(isReadable)
    .slice(0, MOST_LISTED)
    .map((run) => run.name);
  return (
    <aside class="card run-sidebar" aria-label="Runs and legend">
      <header>
        <h2>
          {automatic ? "Most recent runs" : `${chosen.length} of ${plural(runs.length, "run")}`}
        </h2>
        <button type="button" onClick={() => choose(all)}>
          All
        </button>
        <button type="button" disabled={automatic} onClick={() => change({ run: null })}>
          Reset
        </button>
      </header>
      <Search param="runs" label="Filter runs" />
      <ul>
        {listed.map((run) => (
          <li key={run.name}>
            <label title={run.name}>
              <input
                type="checkbox"
                aria-label={run.name}
                style={{ accentColor: colours.get(run.name) ?? "" }}
                checked={chosen.includes(run.name)}
                onChange={(event) =>
                  choose(toggled(chosen, [run.name], event.currentTarget.checked))
                }
              />
              <span class="whole">{run.name}</span>
              <Status run={run} quiet />
            </label>
          </li>
        ))}
        {matching.length === 0 && <li class="muted">No run matches.</li>}
        {matching.length > listed.length && (
          <li class="muted">
            Filter to see {plural(matching.length - listed.length, "more run")}.
          </li>
        )}
      </ul>
      {children}
    </aside>
  );
}

/** The marks, each of which can be hidden, and the keys. */
export function Legend({ unmarked }: { unmarked: string[] }) {
  return (
    <>
      <fieldset class="mark-legend" aria-label="Marks">
        {KINDS.map((kind) => (
          <label key={kind}>
            <input
              type="checkbox"
              checked={!unmarked.includes(kind)}
              onChange={(event) =>
                change(
                  { unmarked: toggled(unmarked, [kind], !event.currentTarget.checked) },
                  { replace: true },
                )
              }
            />
            <Glyph kind={kind} />
            {kind}
          </label>
        ))}
        <span>
          <span class="bad-band" /> NaN or inf
        </span>
      </fieldset>
      <p id="chart-keys" class="muted">
        On a chart: <kbd>+</kbd> <kbd>-</kbd> zoom, <kbd>←</kbd> <kbd>→</kbd> pan, <kbd>0</kbd>{" "}
        reset, <kbd>,</kbd> <kbd>.</kbd> read values, <kbd>&lt;</kbd> <kbd>&gt;</kbd> in strides,{" "}
        <kbd>Enter</kbd> debug.
      </p>
    </>
  );
}
