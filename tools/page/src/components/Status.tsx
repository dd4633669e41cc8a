import type { Run } from "../run";

/** With `quiet`, a run that has simply finished shows nothing. */
export function Status({ run, quiet }: { run: Run; quiet?: boolean }) {
  const status = run.status === "live" && run.paused ? "paused" : run.status;
  return (
    <>
      {!(quiet && status === "finished") && (
        <span class={`run-status is-${status}`} title={run.error ?? undefined}>
          {status}
        </span>
      )}
      {typeof run.non_finite_from === "number" && (
        <>
          {" "}
          <span class="run-status is-damaged" title="A value has stayed NaN or infinite since then">
            NaN from {run.non_finite_from}
          </span>
        </>
      )}
    </>
  );
}
