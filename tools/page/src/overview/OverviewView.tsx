import "./overview.css";
import { href } from "../address";
import { Card, Empty, Failure, Time } from "../components";
import { exact, number } from "../format";
import { type Attempt, type Details, type Run, usePerRun } from "../run";

/** One run's config, values, lineage and attempts. */
export function OverviewView({ run }: { run: Run }) {
  const { data, error } = usePerRun<Details>("run", [run]).get(run.name) ?? {};
  if (!data) return error ? <Failure message={error} /> : <Empty title="Reading the run…" />;
  return (
    <div class="overview">
      <Card title="Config">
        {data.settings.length === 0 && (
          <p class="muted">
            It has none. Give one as <code>lastgood.open(path, config=...)</code>.
          </p>
        )}
        <Facts facts={data.settings} />
      </Card>
      <Card title="Values">
        <table>
          <thead>
            <tr>
              {["Scalar", "Last", "Lowest", "Highest"].map((it) => (
                <th key={it}>{it}</th>
              ))}
            </tr>
          </thead>
          <tbody>
            {data.scalars.map(({ name, value, min, max }) => (
              <tr key={name}>
                <th scope="row">{name}</th>
                {[value, min, max].map((it, index) => (
                  <td key={index}>{exact(it)}</td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </Card>
      <Card title="Lineage and attempts">
        {data.parent && (
          <p>
            Forked from{" "}
            {data.parent.name ? (
              <a href={href("overview", { run: data.parent.name })}>{data.parent.name}</a>
            ) : (
              data.parent.path
            )}{" "}
            at step {data.parent.step}.
          </p>
        )}
        <ol reversed>
          {[...data.attempts].reverse().map((attempt) => (
            <li key={attempt.id} value={attempt.id}>
              <Time value={attempt.started} />: {story(attempt)}
              {attempt.environment.length > 0 && (
                <details open={attempt === data.attempts.at(-1)}>
                  <summary>Command, host, commit and packages</summary>
                  <Facts facts={attempt.environment} />
                </details>
              )}
            </li>
          ))}
        </ol>
      </Card>
    </div>
  );
}

function Facts({ facts }: { facts: [string, string][] }) {
  return (
    <table>
      <tbody>
        {facts.map(([key, text]) => (
          <tr key={key}>
            <th scope="row">{key}</th>
            <td>{text}</td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}

function story({ resumed_from, forked_from, after_crash_at, repeated, difference }: Attempt) {
  const start = resumed_from === null ? "started" : `resumed from step ${resumed_from}`;
  return [
    forked_from ? `forked from ${forked_from} at step ${resumed_from}` : start,
    after_crash_at === null ? "" : `, after a crash at step ${after_crash_at}`,
    repeated > 0 ? `. It repeated ${number(repeated)} of the values bit for bit` : "",
    difference
      ? `. ${difference.name} at step ${difference.step} was ${exact(difference.before)}, and then ${exact(difference.now)}`
      : "",
    ".",
  ].join("");
}
