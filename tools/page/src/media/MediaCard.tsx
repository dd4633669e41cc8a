import { change, numeric, useAddress } from "../address";
import { url, usePolled } from "../api";
import { Card, Failure } from "../components";
import { useViewport } from "../curves/viewport";
import { type Run, usePerRun } from "../run";
import { Ridges } from "./Ridges";
import { SortableTable } from "./SortableTable";
import type { Bins, Series, Table, Value } from "./types";

const MOST_CHARACTERS = 200_000;

type Props = { name: string; runs: Run[]; palette: Map<string, string>; rank: number | null };

/** One name of every run that has it. It fetches only while it is near the screen. */
export function MediaCard({ name, runs, palette, rank }: Props) {
  const { ref, near } = useViewport();
  const answers = usePerRun<Series>("media/series", near ? runs : [], { name, rank });
  const logged = runs.flatMap((run) => answers.get(run.name)?.data?.values ?? []);
  const steps = [...new Set(logged.map(({ step }) => step))].sort((a, b) => a - b);
  // At its right end the slider follows a live run.
  const key = `step:${name}`;
  const wanted = numeric(useAddress().params, key) ?? Infinity;
  const index = Math.max(
    steps.findLastIndex((step) => step <= wanted),
    0,
  );
  const slider = steps.length > 1 && (
    <label>
      Step {steps[index]}
      <input
        type="range"
        aria-label="Step"
        aria-valuetext={`step ${steps[index]}`}
        max={steps.length - 1}
        value={index}
        onInput={({ currentTarget: { valueAsNumber: at } }) =>
          change({ [key]: at === steps.length - 1 ? null : steps[at] }, { replace: true })
        }
      />
    </label>
  );
  return (
    <Card title={name} actions={slider}>
      <div class="panes" ref={ref}>
        {runs.map((run) => {
          const { data, error } = answers.get(run.name) ?? {};
          const value = data?.values.findLast(({ step }) => step <= (steps[index] ?? 0));
          const colour = palette.get(run.name);
          return (
            <figure key={run.name} aria-label={run.name}>
              <figcaption class="whole">
                <span class="swatch" style={{ color: colour }} /> {run.name}{" "}
                <span class="muted">
                  {value ? `at step ${value.step}` : data && "has none yet"}
                </span>
              </figcaption>
              {error && <Failure message={error} />}
              {near && data && value && (
                <Content
                  key={value.kind}
                  asked={{ run: run.name, name, rank }}
                  {...{ value, data, colour }}
                />
              )}
              {value?.caption && <p class="whole">{value.caption}</p>}
            </figure>
          );
        })}
      </div>
    </Card>
  );
}

type ContentProps = {
  asked: { run: string; name: string; rank: number | null };
  value: Value;
  data: Series;
  colour?: string;
};

function Content({ asked, value: { step, kind, time }, data: series, colour }: ContentProps) {
  // The time tells a value from the one that a resume has cut off.
  const params = { ...asked, step, time };
  const [source, title] = [
    url("media/file", params),
    `${asked.name} of ${asked.run} at step ${step}`,
  ];
  const isFile = kind === "image" || kind === "audio";
  const { data, error } = usePolled<unknown>(
    isFile || kind === "unknown" ? null : "media/file",
    params,
    null,
  );
  if (kind === "image") return <img src={source} alt={title} />;
  if (kind === "audio")
    // biome-ignore lint/a11y/useMediaCaption: a logged sound has no transcript
    return <audio src={source} controls preload="metadata" aria-label={title} />;
  if (kind === "unknown") return <p class="muted">This kind of value needs a newer lastgood.</p>;
  if (error) return <Failure message={error} />;
  if (data === undefined) return null;
  if (kind === "table") return <SortableTable {...(data as Table)} />;
  if (kind === "histogram")
    return <Ridges all={series.histograms} chosen={{ ...(data as Bins), step }} colour={colour} />;
  const text = data as string;
  return (
    <pre>
      {text.slice(0, MOST_CHARACTERS)}
      {text.length > MOST_CHARACTERS && (
        <span class="muted"> … lastgood media --to writes all of it.</span>
      )}
    </pre>
  );
}
