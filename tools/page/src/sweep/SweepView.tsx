import "./sweep.css";
import { change, href, runsOf, useAddress } from "../address";
import { Card, Empty, Search } from "../components";
import { type Scale, scale } from "../curves/scale";
import { useViewport } from "../curves/viewport";
import { matcher } from "../filter";
import { exact, plural } from "../format";
import { byName, type Details, isReadable, type Run, usePerRun } from "../run";
import { configKeys, MEASURES, measureOf, scalarNames, setting } from "../runs/columns";

const INSET = { left: 72, right: 32, top: 12, bottom: 28 };
/** Numbers that span this factor get a log scale, as learning rates need. */
const WIDE = 30;

type Point = { run: string; setting: string; result: number };

/** One config key against one result, with a point for each run. */
export function SweepView({ runs }: { runs: Run[] }) {
  const { params } = useAddress();
  const fits = matcher(params.get("runs") ?? "");
  const matching = runs.filter((run) => isReadable(run) && fits(run.name));
  const answers = usePerRun<Details>("run", matching);
  const details = matching.flatMap(({ name }) => answers.get(name)?.data ?? []);
  const [keys, scalars] = [configKeys(details).differing, scalarNames(details)];
  const [key, scalar, measure] = [
    params.get("x") ?? keys[0],
    params.get("y") ?? scalars[0],
    measureOf(params),
  ];
  const points = matching.flatMap(({ name: run }): Point[] => {
    const own = answers.get(run)?.data;
    const [text, result] = [
      setting(own, key ?? ""),
      own?.scalars.find(({ name }) => name === scalar)?.[measure],
    ];
    return text !== undefined && typeof result === "number" ? [{ run, setting: text, result }] : [];
  });
  const unread = matching.filter(({ name }) => !answers.has(name)).length;
  const choice = (param: string, label: string, value: string | undefined, options: string[][]) => (
    <select
      aria-label={label}
      value={value}
      onChange={(event) => change({ [param]: event.currentTarget.value })}
    >
      {options.map(([own, title]) => (
        <option key={own} value={own}>
          {title ?? own}
        </option>
      ))}
    </select>
  );
  const left = matching.length - unread - points.length;
  return (
    <>
      <div class="controls">
        <Search param="runs" label="Filter runs" />
        {choice("values", "Values to show", measure, Object.entries(MEASURES))} of
        {choice(
          "y",
          "Result",
          scalar,
          scalars.map((it) => [it]),
        )}{" "}
        against
        {choice(
          "x",
          "Config key",
          key,
          keys.map((it) => [it]),
        )}
        <span class="muted apart">
          {unread > 0 && `${unread} left to read. `}
          {left > 0 &&
            `${plural(left, "run")} left out, for lack of the key or of a finite result.`}
        </span>
      </div>
      {points.length > 0 ? (
        <Card title={`${scalar} against ${key}`}>
          <Scatter points={points} selected={runsOf(params)} />
        </Card>
      ) : (
        unread === 0 && (
          <Empty title="There is nothing to compare">
            A sweep needs runs whose configs differ.
          </Empty>
        )
      )}
    </>
  );
}

function numeric(values: number[]): Scale {
  const sorted = [...values].sort((a, b) => a - b);
  return scale(
    values,
    (sorted[0] as number) > 0 && (sorted.at(-1) as number) > WIDE * (sorted[0] as number),
  );
}

/** The axis of the settings: numbers if all are, and otherwise one place for each. */
function across(settings: string[]) {
  if (settings.every((it) => it.trim() && Number.isFinite(Number(it)))) {
    const { place, ticks } = numeric(settings.map(Number));
    return { place: (it: string) => place(Number(it)) ?? 0, ticks };
  }
  const kinds = [...new Set(settings)].sort(byName);
  const place = (it: string) => (kinds.indexOf(it) + 0.5) / kinds.length;
  return { place, ticks: kinds.map((label) => ({ at: place(label), label })) };
}

function Scatter({ points, selected }: { points: Point[]; selected: string[] }) {
  const { ref, width, height } = useViewport();
  const [horizontal, vertical] = [
    across(points.map((it) => it.setting)),
    numeric(points.map((it) => it.result)),
  ];
  const x = (share: number) => INSET.left + share * (width - INSET.left - INSET.right);
  const y = (share: number) => height - INSET.bottom - share * (height - INSET.top - INSET.bottom);
  return (
    <div class="sweep" ref={ref}>
      {/* biome-ignore lint/a11y/noSvgWithoutTitle: the card names it, and each point has a title */}
      <svg width={width} height={height}>
        {vertical.ticks.map(({ at, label }) => (
          <g key={at}>
            <path d={`M${x(0)} ${y(at)}H${x(1)}`} />
            <text x={x(0) - 8} y={y(at) + 4} text-anchor="end">
              {label}
            </text>
          </g>
        ))}
        {horizontal.ticks.map(({ at, label }) => (
          <g key={at}>
            <path d={`M${x(at)} ${y(0)}V${y(1)}`} />
            <text x={x(at)} y={y(0) + 18} text-anchor="middle">
              {label}
            </text>
          </g>
        ))}
        {points.map(({ run, setting, result }) => (
          <a
            key={run}
            href={href("overview", { run })}
            class={selected.includes(run) ? "selected" : undefined}
          >
            <title>{`${run}: ${exact(result)} at ${setting}`}</title>
            <circle cx={x(horizontal.place(setting))} cy={y(vertical.place(result) ?? 0)} r={6} />
          </a>
        ))}
      </svg>
    </div>
  );
}
