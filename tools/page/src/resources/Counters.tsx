import { Card, Empty } from "../components";
import { bytes } from "../format";
import type { Counter } from "../run";
import { Table } from "./Table";

const NEARLY_FULL = 0.9;

export function Counters({ counters }: { counters: Counter[] }) {
  const rows = counters.map((it) => [
    it.name,
    <Gauge key="gauge" counter={it} />,
    bytes(it.used_bytes),
    bytes(it.peak_bytes),
    it.limit_bytes ? bytes(it.limit_bytes) : "none",
  ]);
  return (
    <Card title="Memory counters">
      {rows.length > 0 ? (
        <Table head={["Counter", "Share of the limit", "Used", "Peak", "Limit"]} rows={rows} />
      ) : (
        <Empty title="No counters yet">They are stored with each checkpoint.</Empty>
      )}
    </Card>
  );
}

/** Use as a solid bar, and the peak as a faint one. */
function Gauge({ counter }: { counter: Counter }) {
  const { used_bytes: used, peak_bytes: peak, limit_bytes: limit } = counter;
  if (!limit) return <span class="muted">–</span>;
  const percent = (count: number) => `${Math.round((100 * count) / limit)}%`;
  return (
    <span class={used >= NEARLY_FULL * limit ? "gauge danger" : "gauge"}>
      <span class="track" title={`${percent(used)} used, ${percent(peak)} at the peak`}>
        <span class="peak" style={{ width: percent(peak) }} />
        <span style={{ width: percent(used) }} />
      </span>
      {percent(used)}
    </span>
  );
}
