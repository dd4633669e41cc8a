import { useState } from "preact/hooks";
import { change } from "../address";
import { Search } from "../components";
import { MOST_SMOOTHING, type Settings } from "./settings";
import { zoomTo } from "./zoom";

export function Controls({ settings, ranks }: { settings: Settings; ranks: number[] }) {
  const { zoom, smoothing, rank } = settings;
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
      {toggle("abandoned", "Abandoned attempts")}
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
            Steps {zoom[0]} to {zoom[1]}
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
