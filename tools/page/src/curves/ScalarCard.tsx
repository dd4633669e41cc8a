import { useMemo, useState } from "preact/hooks";
import { change } from "../address";
import { Card, Failure } from "../components";
import { exact, number } from "../format";
import { usePerRun } from "../run";
import { Chart } from "./Chart";
import { type Curve, lastPoint, type Shown } from "./line";
import type { Settings } from "./settings";
import { useViewport } from "./viewport";

type Props = { name: string; shown: Shown[]; settings: Settings };

/** One scalar of every run that has it. It fetches and draws only while it is near the screen. */
export function ScalarCard({ name, shown, settings }: Props) {
  const { zoom, smoothing, abandoned, rank, log } = settings;
  const { ref, near, width, height } = useViewport();
  const [around, setAround] = useState<number | null>(null);
  const having = shown.filter(({ scalars }) => scalars.has(name));
  const answers = usePerRun<Curve>("curve", near ? having.map(({ run }) => run) : [], {
    name,
    from: zoom?.[0],
    to: zoom?.[1],
    // Keys and clicks act on this answer until the next zoom's arrives, so it must span the curve.
    whole: 1,
    around,
    // Rounded, so that resizing the window does not fetch at every pixel.
    width: Math.ceil(width / 200) * 200,
    smoothing: smoothing || null,
    abandoned: abandoned ? 1 : null,
    rank,
  });
  const lines = useMemo(
    () =>
      having.flatMap((it) => {
        const curve = answers.get(it.run.name)?.data;
        const marks = it.marks.filter((mark) => (mark.rank ?? rank ?? 0) === (rank ?? 0));
        return curve?.steps.length ? [{ ...it, marks, curve }] : [];
      }),
    [shown, answers],
  );
  const failed = having.find(({ run }) => answers.get(run.name)?.error)?.run.name;
  const failure = failed && `${failed}: ${answers.get(failed)?.error}`;
  const wide = settings.wide === name;
  const widen = (
    <button
      type="button"
      class="icon"
      title="Full width"
      aria-pressed={wide}
      onClick={() => change({ wide: wide ? null : name })}
    >
      <svg viewBox="0 0 16 16" aria-hidden="true">
        <path d="M9.5 3H13v3.5M6.5 13H3V9.5M13 3 9.5 6.5M3 13l3.5-3.5" />
      </svg>
    </button>
  );
  return (
    <div class={wide ? "scalar wide" : "scalar"}>
      <Card title={name} actions={widen}>
        <div class="frame" ref={ref}>
          {near && lines.length > 0 && (
            <Chart {...{ name, lines, zoom, log, rank, width, height }} wantDetail={setAround} />
          )}
          {lines.length === 0 && failure && <Failure message={failure} />}
        </div>
        <div class="last-values clipped">
          {lines.length > 0 && failure && (
            <span class="danger" title={failure}>
              Not up to date
            </span>
          )}
          {lines.map(({ run, colour, curve }) => {
            const last = lastPoint(curve, zoom);
            return (
              last && (
                <span
                  key={run.name}
                  title={`${run.name}: ${exact(last.value)} at step ${last.step}`}
                  class={typeof last.value === "string" ? "danger" : undefined}
                >
                  <span class="swatch" style={{ color: colour }} /> {number(last.value)}
                </span>
              )
            );
          })}
        </div>
      </Card>
    </div>
  );
}
