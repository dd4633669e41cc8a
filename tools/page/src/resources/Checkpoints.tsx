import { href } from "../address";
import { Card, Empty, Time } from "../components";
import { bytes } from "../format";
import type { Checkpoint } from "../run";
import { Table } from "./Table";

type Props = { run: string; checkpoints: Checkpoint[]; lastGood: number | null };

export function Checkpoints({ run, checkpoints, lastGood }: Props) {
  const rows = [...checkpoints].reverse().map((it) => [
    <span key="step">
      <a href={href("debugger", { run, step: it.step })}>{it.step}</a>{" "}
      {it.step === lastGood && <span class="muted">last good</span>}
    </span>,
    it.attempt,
    <Time key="time" value={it.time} />,
    bytes(it.host_memory_bytes),
    bytes(it.device_memory_bytes),
    bytes(it.bytes),
  ]);
  return (
    <Card title="Checkpoints">
      {rows.length > 0 ? (
        <Table
          head={["Step", "Attempt", "Committed", "Host memory", "Device memory", "Size"]}
          rows={rows}
        />
      ) : (
        <Empty title="No checkpoints yet">
          Each <code>run.commit(step, state)</code> makes one.
        </Empty>
      )}
    </Card>
  );
}
