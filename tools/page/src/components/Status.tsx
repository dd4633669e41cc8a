import type { Run } from "../run";

export function Status({ run }: { run: Run }) {
  return (
    <span class={`run-status is-${run.status}`} title={run.error ?? undefined}>
      {run.status}
    </span>
  );
}
