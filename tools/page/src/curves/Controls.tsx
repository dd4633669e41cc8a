import { useState } from "preact/hooks";
import { change } from "../address";
import { Search } from "../components";
import { duration } from "../format";
import { MOST_SMOOTHING, type Settings } from "./settings";
import { zoomTo } from "./zoom";

type Props = { settings: Settings; ranks: number[]; keys: string[] };

export function Controls({ settings, ranks, keys }: Props) {
  const { zoom, smoothing, rank, group, byTime } = settings;
  const unzoomed = { from: null, to: null, follow: null };
  // The server smooths, so the slider's value goes into the address only once it is let go.
  const [sliding, setSliding] = useState<string | null>(null);
  const [typing, setTyping] = useState<string | null>(null);
  const smooth = (value: string) => {
    change({ smoothing: value || null }, { replace: true });
    setSliding(null);
    setTyping(null);
  };
  const toggle = (key: "log" | "abandoned", label: string) => (
    <button
      type="button"
      aria-pressed={settings[key]}
      onClick={() => change({ [key]: settings[key] ? null : 1 })}
    >
      {label}
    </button>
  );
  return (
    <div class="controls">
      <Search param="scalars" label="Filter scalars" />
      <label class="smoothing">
        Smoothing
        <input
          type="range"
          min={0}
          max={0.99}
          step={0.01}
          value={sliding ?? smoothing}
          onInput={(event) => setSliding(event.currentTarget.value)}
          onChange={(event) => smooth(event.currentTarget.value)}
        />
      </label>
      <input
        type="number"
        class="weight"
        aria-label="Weight of the past"
        min={0}
        max={MOST_SMOOTHING}
        step="any"
        value={typing ?? sliding ?? smoothing}
        onInput={(event) => setTyping(event.currentTarget.value)}
        onChange={(event) => smooth(event.currentTarget.value)}
      />
      {toggle("log", "Log scale")}
      {!byTime && !group && toggle("abandoned", "Abandoned attempts")}
      <select
        aria-label="X axis"
        value={byTime ? "time" : "step"}
        disabled={group !== null}
        onChange={(event) => change({ axis: event.currentTarget.value, ...unzoomed })}
      >
        <option value="step">By step</option>
        <option value="time">By time</option>
      </select>
      {(keys.length > 0 || group) && (
        <select
          aria-label="Group by"
          value={group ?? ""}
          onChange={(event) =>
            change({
              group: event.currentTarget.value || null,
              axis: null,
              ...(byTime && unzoomed),
            })
          }
        >
          <option value="">Not grouped</option>
          {[...new Set([...keys, ...(group ? [group] : [])])].map((key) => (
            <option key={key} value={key}>
              Grouped by {key}
            </option>
          ))}
        </select>
      )}
      {(ranks.length > 1 || rank) && (
        <select
          aria-label="Rank"
          value={rank ?? 0}
          onChange={(event) => change({ rank: Number(event.currentTarget.value) || null })}
        >
          {[...new Set([0, ...ranks, rank ?? 0])].map((it) => (
            <option key={it} value={it}>
              Rank {it}
            </option>
          ))}
        </select>
      )}
      {zoom && (
        <>
          <span class="muted apart">
            {byTime ? zoom.map(duration).join(" to ") : `Steps ${zoom[0]} to ${zoom[1]}`}
            {settings.follow && ", following the newest"}
          </span>
          <button type="button" onClick={() => zoomTo(null)}>
            Reset zoom
          </button>
        </>
      )}
    </div>
  );
}
