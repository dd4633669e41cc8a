// The selected tensor: its inputs, statistics, histogram, values and change.

import { useEffect } from "preact/hooks";
import { change } from "../address";
import { type Float, usePolled } from "../api";
import { Card } from "../components/Card";

import { number, plural } from "../format";
import { Choice, Field } from "./parts";
import type { GraphNode, Stats, Tensor } from "./types";
import { defaultSlice, Histogram, SliceTable } from "./Values";
import { isParameter, label, linkTo, type View, visible } from "./view";

const LINES: [keyof Stats, string][] = [
  ["nan", "NaN"],
  ["pos_inf", "+Infinity"],
  ["neg_inf", "−Infinity"],
  ["zero", "Zeros"],
  ["min", "Min"],
  ["max", "Max"],
  ["mean", "Mean"],
  ["abs_mean", "Mean of abs"],
];
const FAULTS = ["nan", "pos_inf", "neg_inf"];

/** `moment` changes whenever the trainer has moved, and so may have recorded more of this step. */
type Props = { view: View; node?: GraphNode; moment: string };

export function TensorPanel({ view, node, moment }: Props) {
  const { run, attempt, rank, name, slot, step } = view;
  const asked = { run, attempt, rank, name, slot, step };
  const everyMs = view.live ? 2000 : null;
  const isModule = node?.recorded === false && !isParameter(node.op);
  const { data, error, loading, reload } = usePolled<Tensor>(
    name === null || isModule ? null : "/api/tensor",
    asked,
    everyMs,
  );
  useEffect(() => (view.live ? reload() : undefined), [moment]);
  // While another step loads, the last answer stays, but never under another tensor's name.
  const tensor = isModule || data?.name !== name ? undefined : data;

  return (
    <div class="dbg-tensor">
      <Card title="Tensor">
        <h3 class="dbg-name">{label({ name: name ?? "", slot })}</h3>
        <p class="muted">
          {[node?.op, tensor && `${tensor.dtype} [${tensor.shape.join(", ")}]`]
            .filter(Boolean)
            .join(" · ")}
          {tensor?.source === "checkpoint" && " · from a checkpoint"}
        </p>
        {node && node.inputs.length > 0 && (
          <p class="dbg-inputs">
            <span class="muted">Inputs</span>
            {node.inputs.map((it) => (
              <a
                key={it}
                class="dbg-name clipped"
                href={linkTo(view, { name: it })}
                title={visible(it)}
              >
                {visible(it)}
              </a>
            ))}
          </p>
        )}
        {isModule && (
          <p class="dbg-aside">
            No output of this node was recorded. Choose a node inside it, or an input.
          </p>
        )}
        {error && (
          <p class="dbg-aside" role="alert">
            {visible(error)}
          </p>
        )}
        {tensor && !loading && step !== null && tensor.step !== step && (
          <p class="dbg-aside">
            It was not recorded at step {step}; this is step {tensor.step}.
          </p>
        )}
        {tensor && <StatisticsTable tensor={tensor} />}
        {tensor?.has_values === false && (
          <p class="dbg-aside">
            <strong>Only the statistics were kept at this step.</strong> For a histogram, values and
            change, record with <code>values=True</code>, or set a watchpoint that the tensor trips
            in training. A weight has its values at each step with a checkpoint.
          </p>
        )}
        {tensor?.has_values && <Contents key={`${slot} ${name}`} view={view} tensor={tensor} />}
      </Card>
    </div>
  );
}

function StatisticsTable({ tensor }: { tensor: Tensor }) {
  const sides = tensor.previous ? [tensor.previous, tensor] : [tensor];
  const text = (it: Stats, key: keyof Stats, value: Float) => {
    if (FAULTS.includes(key) || key === "zero") return value.toLocaleString("en");
    return it.nan + it.pos_inf + it.neg_inf === it.count ? "–" : number(value);
  };
  return (
    <table class="dbg-statistics" aria-label="Statistics">
      <thead>
        <tr>
          <th scope="col">{plural(tensor.stats.count, "value")}</th>
          {sides.map((it) => (
            <th key={it.step} scope="col">
              Step {it.step}
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {LINES.map(([key, title]) => (
          <tr key={key}>
            <th scope="row">{title}</th>
            {sides.map(({ step, stats }) => (
              <td
                key={step}
                class={FAULTS.includes(key) && stats[key] !== 0 ? "dbg-fault" : undefined}
              >
                {text(stats, key, stats[key])}
              </td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  );
}

/** The default slice depends on the shape, so the values take a second request. */
function Contents({ view, tensor }: { view: View; tensor: Tensor }) {
  const { run, attempt, rank, name, slot, params } = view;
  const compare = params.get("compare") === "1";
  const slice = params.get("slice") ?? defaultSlice(tensor.shape);
  const tolerance = compare ? params.get("tolerance") : null;
  const { data, error } = usePolled<Tensor>(
    "/api/tensor",
    {
      run,
      attempt,
      rank,
      name,
      slot,
      step: tensor.step,
      // A step under way can record a tensor again.
      hash: tensor.hash,
      slice,
      compare: compare ? 1 : null,
      tolerance,
    },
    null,
  );
  const shown = !error && compare === Boolean(data?.change) ? data : undefined;
  const bins = shown?.histogram ?? (compare ? undefined : tensor.histogram);
  const trouble = error ?? data?.values_error;

  return (
    <>
      <div class="dbg-row">
        <Choice
          name="What to show"
          value={compare ? "change" : "values"}
          choices={{ values: "Values", change: "Change" }}
          choose={(it) => change({ compare: it === "change" ? 1 : null })}
        />
        {compare && (
          <span
            class="dbg-zoom"
            title="Count a change as 0 if it is at most this share, from 0 to 1, of the largest"
          >
            Tolerance
            <Field
              name="Tolerance"
              value={tolerance ?? ""}
              placeholder="0"
              set={(it) => change({ tolerance: it })}
            />
          </span>
        )}
      </div>
      {shown?.change && (
        <p class="muted">
          Since step {shown.change.previous_step}: mean of abs {number(shown.change.stats.abs_mean)}
          , {shown.change.stats.zero.toLocaleString("en")} unchanged.
        </p>
      )}
      {bins && <Histogram bins={bins} />}
      {tensor.shape.length > 0 && (
        <div class="dbg-row dbg-slicer">
          Slice
          <Field name="Slice" value={slice} set={(it) => change({ slice: it })} />
        </div>
      )}
      {trouble && (
        <p class="dbg-aside" role="status">
          {trouble}
        </p>
      )}
      {shown?.slice && <SliceTable part={shown.slice} slice={slice} shape={tensor.shape} />}
    </>
  );
}
