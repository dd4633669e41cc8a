import { useMemo, useState } from "preact/hooks";
import { change } from "../address";
import { Card, Failure } from "../components";
import { useEach } from "../each";
import { exact, number } from "../format";
import { version } from "../run";
import { Chart } from "./Chart";
import { type Curve, lastPoint, type Shown, timed } from "./line";
import type { Settings } from "./settings";
import { useViewport } from "./viewport";

type Props = { name: string; title?: string; shown: Shown[]; settings: Settings };

/** One scalar of every run that has it. It fetches and draws only while it is near the screen. */
export function ScalarCard({ name, title = name, shown, settings }: Props) {
  const { zoom, smoothing, abandoned, rank, log, byTime, group } = settings;
  const { ref, near, width, height } = useViewport();
  const [around, setAround] = useState<number | null>(null);
  const having = shown.filter(({ scalars }) => scalars.has(name));
  const params = {
    axis: byTime ? "time" : null,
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
  };
  const requests = (near ? having : []).map((it) => {
    const runs = it.having?.(name) ?? [it.run];
    return {
      id: it.label,
      params: { ...params, run: runs.map((run) => run.name) },
      version: runs.map(version).join(),
    };
  });
  const answers = useEach<Curve>(group === null ? "curve" : "group", requests);
  const lines = useMemo(
    () =>
      having.flatMap((it) => {
        const curve = answers.get(it.label)?.data;
        const marks = it.marks.filter((mark) => (mark.rank ?? rank ?? 0) === (rank ?? 0));
        return curve?.steps.length ? [{ ...it, marks: timed(marks, curve), curve }] : [];
      }),
    [shown, answers],
  );
  const failed = having.find(({ label }) => answers.get(label)?.error)?.label;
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
      <Card title={title} actions={widen}>
        <div class="frame" ref={ref}>
          {near && lines.length > 0 && (
            <Chart
              name={title}
              {...{ lines, zoom, log, rank, width, height }}
              wantDetail={setAround}
            />
          )}
          {lines.length === 0 && failure && <Failure message={failure} />}
        </div>
        <div class="last-values clipped">
          {lines.length > 0 && failure && (
            <span class="danger" title={failure}>
              Not up to date
            </span>
          )}
          {lines.map(({ label, colour, curve }) => {
            const last = lastPoint(curve, zoom);
            return (
              last && (
                <span
                  key={label}
                  title={`${label}: ${exact(last.value)} at step ${last.step}`}
                  class={typeof last.value === "string" ? "danger" : undefined}
                >
                  <span class="swatch" style={{ color: colour }} /> {group && `${label}: `}
                  {number(last.value)}
                </span>
              )
            );
          })}
        </div>
      </Card>
    </div>
  );
}
