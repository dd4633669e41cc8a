import "./resources.css";
import { Empty, Failure } from "../components";
import { bytes, number } from "../format";
import { type Details, type Run, usePerRun } from "../run";
import { Checkpoints } from "./Checkpoints";
import { Counters } from "./Counters";
import { Datasets } from "./Datasets";
import { Machine } from "./Machine";
import { Sessions } from "./Sessions";

export function ResourcesView({ run }: { run: Run }) {
  const { data, error } = usePerRun<Details>("run", [run]).get(run.name) ?? {};
  if (!data) return error ? <Failure message={error} /> : <Empty title="Reading the run…" />;
  const facts = [
    ["Step", number(run.step)],
    ["Last good checkpoint", number(data.last_good)],
    ["Attempt", number(run.attempt)],
    ["On disk", bytes(data.disk_bytes)],
  ];
  if (data.mirror) {
    const { url, checkpoint, lag, failure } = data.mirror;
    facts.push(["Mirror", url], ["Mirror's checkpoint", number(checkpoint)], ["Mirror's lag", lag]);
    if (failure) facts.push(["Mirror's failure", failure]);
  }
  return (
    <div class="resources">
      <dl class="card run-facts">
        {facts.map(([label, value]) => (
          <div key={label}>
            <dt class="muted">{label}</dt>
            <dd>{value}</dd>
          </div>
        ))}
      </dl>
      {data.machine.length > 0 && <Machine run={run} machine={data.machine} />}
      <div>
        <Counters counters={data.counters} />
        <Sessions sessions={data.sessions} />
        <Checkpoints run={run.name} checkpoints={data.checkpoints} lastGood={data.last_good} />
      </div>
      <div>
        <Datasets datasets={data.datasets} />
      </div>
    </div>
  );
}
