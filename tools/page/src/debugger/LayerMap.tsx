// The map of layers against steps, with its choices and legend.

import { useMemo } from "preact/hooks";
import { change } from "../address";
import { usePolled } from "../api";
import { Card } from "../components/Card";
import { Failure } from "../components/Failure";
import { number, plural } from "../format";
import { MapCanvas } from "./MapCanvas";
import { Choice, Field } from "./parts";
import { GRADIENT, scaleOf } from "./scale";
import type { GraphNode, LayerGrid } from "./types";
import { kindOf, oneOf, type View, whole } from "./view";

const COLUMNS = 120;
const KINDS = { outputs: "Outputs", gradients: "Gradients", weights: "Weights", all: "All" };
const STATISTICS = {
  abs_mean: "Mean of abs",
  max_abs: "Max of abs",
  mean: "Mean",
  min: "Min",
  max: "Max",
  zero_share: "Share of zeros",
};

export function LayerMap({ view, node, at }: { view: View; node?: GraphNode; at: number | null }) {
  const { run, attempt, rank, params } = view;
  const kind = oneOf(params.get("kind"), KINDS) ?? (node ? kindOf(node) : "outputs");
  const stat = oneOf(params.get("stat"), STATISTICS) ?? "abs_mean";
  const [from, to, filter] = [whole(params.get("from")), whole(params.get("to")), params.get("q")];
  const { data: grid, error } = usePolled<LayerGrid>(
    "/api/map",
    { run, attempt, rank, kind, stat, from, to, filter, columns: COLUMNS },
    view.live ? 2000 : null,
  );
  const wanted = oneOf(params.get("scale"), { log: true, linear: true });
  const scale = useMemo(() => grid && scaleOf(grid.values, wanted), [grid, wanted]);
  const zoomed = from !== null || to !== null;
  const short = (value: number) => number(Number(value.toPrecision(2)));

  return (
    <div class="dbg-map">
      <Card
        title="Layers by step"
        actions={
          <Choice
            name="Tensors to map"
            value={kind}
            choices={KINDS}
            choose={(it) => change({ kind: it })}
          />
        }
      >
        <div class="dbg-row">
          <select
            aria-label="Statistic"
            value={stat}
            onChange={(event) => change({ stat: event.currentTarget.value })}
          >
            {Object.entries(STATISTICS).map(([key, text]) => (
              <option key={key} value={key}>
                {text}
              </option>
            ))}
          </select>
          <label>
            <input
              type="checkbox"
              checked={scale?.log ?? false}
              onChange={(event) =>
                change({ scale: event.currentTarget.checked ? "log" : "linear" })
              }
            />
            Log
          </label>
          <span class="dbg-zoom">
            Steps
            <Field
              name="From step"
              value={`${from ?? ""}`}
              placeholder={`${grid?.steps?.[0] ?? ""}`}
              set={(it) => change({ from: whole(it) })}
            />
            to
            <Field
              name="To step"
              value={`${to ?? ""}`}
              placeholder={`${grid?.steps?.[1] ?? ""}`}
              set={(it) => change({ to: whole(it) })}
            />
            <button
              type="button"
              disabled={!zoomed}
              onClick={() => change({ from: null, to: null })}
            >
              All steps
            </button>
          </span>
        </div>
        {error && <Failure message={error} />}
        {grid && grid.rows.length > 0 && grid.columns.length > 0 ? (
          <MapCanvas view={view} grid={grid} scale={scale ?? null} kind={kind} at={at} />
        ) : (
          <p class="dbg-blank muted">
            {grid
              ? `No ${kind === "all" ? "tensors" : kind}${filter ? " that match the search" : ""} were recorded${zoomed ? " in these steps" : ""}.`
              : !error && "Drawing the map…"}
          </p>
        )}
        <div class="dbg-legend muted">
          {scale && (
            <span>
              {scale.clippedLow && "≤ "}
              {short(scale.low)}
              <i class="dbg-ramp" style={{ background: GRADIENT }} />
              {scale.clippedHigh && "≥ "}
              {short(scale.high)}
            </span>
          )}
          <span>
            <i class="dbg-swatch" /> NaN or infinite
          </span>
          {filter && <span class="clipped">Only names that match the search</span>}
          {grid && grid.more_rows > 0 && (
            <span>{plural(grid.more_rows, "more row")}; search to find them</span>
          )}
        </div>
      </Card>
    </div>
  );
}
