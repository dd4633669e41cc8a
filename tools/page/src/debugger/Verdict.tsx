// The answer at the top: what went wrong first, and where to go back to.

import { href } from "../address";
import { plural } from "../format";
import { Rerun, WayBack } from "./parts";
import type { Hit, Replay } from "./types";
import { label, linkTo, measured, type View, visible } from "./view";

/** The hit that made the run bad. An earlier overflow that passed is often just a gradient scaler's. */
export function culprit({ first_bad_step: step, hits, live_hits }: Replay): Hit | undefined {
  if (step === null) return hits[0];
  const there = [...hits, ...live_hits].filter(
    (it) => !it.excuse && (it.fault_step ?? it.step) === step,
  );
  const hit = there.find((it) => it.lasting) ?? there[0];
  return hit && { ...hit, step };
}

function finding(hit: Hit): string {
  if (hit.step_count === undefined) return `It hit a watchpoint in training: ${measured(hit)}.`;
  if (hit.lasting) return `${hit.found}. It lasts to the end.`;
  const extent = `Seen at ${plural(hit.step_count, "step")}, last at step ${hit.last_step}.`;
  return hit.excuse ? `${hit.found}. ${hit.excuse} ${extent}` : `${measured(hit)}. ${extent}`;
}

function batchText(batch: unknown): string {
  if (batch === null || typeof batch !== "object" || Array.isArray(batch))
    return JSON.stringify(batch);
  const part = ([key, value]: [string, unknown]) =>
    Array.isArray(value)
      ? `${key} ${value.map(batchText).join(" ")}`
      : `${key} ${batchText(value)}`;
  return Object.entries(batch).map(part).join(", ");
}

export function Verdict({ view, replay }: { view: View; replay: Replay }) {
  const { first_bad_step: badStep, abandoned } = replay;
  const hit = culprit(replay);
  const tone = badStep !== null ? "bad" : hit || abandoned ? "warning" : "good";
  const batches = replay.batches ?? [];
  const batch = visible(batches.map(batchText).join("; "));
  const place = hit && (
    <>
      <a class="dbg-name" href={linkTo(view, hit)} title={label(hit)}>
        {label(hit)}
      </a>{" "}
      <span class="dbg-when">
        at step {hit.step}
        {hit.rank > 0 && ` on rank ${hit.rank}`}
      </span>
    </>
  );

  return (
    <section class={`dbg-verdict dbg-${tone}`} aria-label="Verdict">
      <span class="dbg-sign" aria-hidden="true">
        {tone === "good" ? "✓" : "!"}
      </span>
      <div class="dbg-finding">
        <h2>
          {badStep === null &&
            (hit ? (
              <>No lasting fault. First overflow: {place}</>
            ) : (
              "Nothing is wrong on this timeline"
            ))}
          {badStep !== null && !hit && `The run is bad from step ${badStep}`}
          {badStep !== null && hit && (
            <>
              First bad {hit.source === "scalar" ? "value" : "tensor"}: {place}
            </>
          )}
        </h2>
        {hit && <p>{finding(hit)}</p>}
        {!hit && badStep === null && (
          <p>No recorded tensor or scalar holds a NaN or an infinity.</p>
        )}
        {batch && (
          // biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it
          <p class="dbg-batch muted" tabIndex={0}>
            Batch: {batch}
          </p>
        )}
        {abandoned && (
          <p>
            Attempt {abandoned.attempt}, which a resume cut off, broke:{" "}
            <a href={href("debugger", { run: view.run, attempt: abandoned.attempt })}>
              <span class="dbg-name">{visible(abandoned.name)}</span> at step {abandoned.step}
            </a>
          </p>
        )}
      </div>
      {(badStep !== null || replay.last_good !== null) && (
        <div class="dbg-advice">
          <WayBack step={replay.last_good} command={replay.fork_command} />
          {replay.rerun_command && <Rerun command={replay.rerun_command} />}
        </div>
      )}
    </section>
  );
}
