// The debugger's watchpoints, and the form that adds one.

import { useLayoutEffect, useState } from "preact/hooks";
import { usePolled } from "../api";
import { Card } from "../components/Card";
import { Command } from "../components/Command";
import { quoted } from "../format";
import { Action } from "./parts";
import type { Steering } from "./useDebugger";
import { type View, visible } from "./view";

/** A watchpoint sets one test; its other parameters are settings. */
const isTest = (parameter: string) => /_(gt|lt|ge)$/.test(parameter);

type Props = { view: View; steering: Steering; unmatched: string[] };

export function Watchpoints({ view, steering, unmatched }: Props) {
  const { data } = usePolled<{ conditions: { name: string; parameters: string[] }[] }>(
    "/api/conditions",
    {},
    null,
  );
  const [name, setName] = useState("tensor_overflow");
  const [form, setForm] = useState<Record<string, string>>({});
  const [message, say] = useState<string | null>(null);
  useLayoutEffect(() => say(null), [steering.mode, steering.state?.state]);
  const live = steering.mode === "live";
  const watchpoints = steering.state?.watchpoints ?? [];

  const stored = live ? [] : (steering.state?.stored_watchpoints ?? []);

  const parameters = data?.conditions.find((it) => it.name === name)?.parameters ?? [];
  const tests = parameters.filter(isTest);
  const test = form.test ?? tests[0];
  const settings = parameters.filter(
    (it) => !isTest(it) && (!it.startsWith("range_") || test?.startsWith("range_")),
  );
  const bind = (key: string, fallback = "") => ({
    value: form[key] ?? fallback,
    onInput: ({ currentTarget }: { currentTarget: { value: string } }) =>
      setForm((old) => ({ ...old, [key]: currentTarget.value })),
  });

  function add() {
    const given = [[test, form.threshold], ...settings.map((it) => [it, form[it]])].filter(
      ([, it]) => it?.trim(),
    );
    const condition =
      given.length > 0 ? `${name}:${given.map((it) => it.join("=")).join(",")}` : name;
    const watchpoint = form.nodes?.trim() ? `${condition}@${form.nodes}` : condition;
    return steering.send("watch", { watchpoint, on_hit: form.on_hit ?? "warn" });
  }

  return (
    <div class="dbg-watch">
      <Card title="Watchpoints">
        {watchpoints.length === 0 && (
          <p class="muted">
            {stored.length > 0 ? "This replay has none." : "None is set."}{" "}
            {!live && "One added here judges the recorded steps."}
          </p>
        )}
        <ul>
          {watchpoints.map((it) => (
            <li key={it.id}>
              <span class="dbg-name">
                {visible(it.text)}
                {live && <span class="muted"> → {it.on_hit}</span>}
                {unmatched.includes(it.text) && (
                  <span class="danger"> matches nothing that was recorded</span>
                )}
              </span>
              <Action
                name={`Remove ${visible(it.text)}`}
                hint={live ? "Remove this watchpoint" : "Remove it from this replay"}
                refusal={steering.refusal("unwatch")}
                act={() => steering.send("unwatch", { id: it.id })}
                say={say}
              >
                ×
              </Action>
            </li>
          ))}
        </ul>
        <form
          onSubmit={async (event) => {
            event.preventDefault();
            say(steering.refusal("watch") ?? (await add()));
          }}
        >
          <select
            aria-label="Condition"
            value={name}
            onChange={(event) => {
              setName(event.currentTarget.value);
              setForm({ nodes: form.nodes ?? "", on_hit: form.on_hit ?? "warn" });
              say(null);
            }}
          >
            {data?.conditions.map((it) => (
              <option key={it.name}>{it.name}</option>
            ))}
          </select>
          {test && (
            <div class="dbg-pair">
              <select aria-label="Test" {...bind("test", test)}>
                {tests.map((it) => (
                  <option key={it}>{it}</option>
                ))}
              </select>
              <input aria-label="Threshold" placeholder="Number" {...bind("threshold")} />
            </div>
          )}
          {settings.map((it) => (
            <label key={it} class="dbg-pair">
              <span class="clipped">{it}</span>
              <input {...bind(it)} />
            </label>
          ))}
          <input
            aria-label="Nodes"
            placeholder="Nodes (all by default)"
            list="dbg-nodes"
            {...bind("nodes")}
          />
          <datalist id="dbg-nodes">{view.name !== null && <option value={view.name} />}</datalist>
          {live && (
            <select aria-label="On a hit" {...bind("on_hit", "warn")}>
              <option value="warn">On a hit, warn</option>
              <option value="pause">On a hit, pause</option>
              <option value="stop">On a hit, stop</option>
            </select>
          )}
          <button
            type="submit"
            class="dbg-action"
            aria-disabled={steering.refusal("watch") !== null}
            title={steering.refusal("watch") ?? undefined}
          >
            Add watchpoint
          </button>
        </form>
        {stored.length > 0 && (
          <section aria-label="Stored watchpoints">
            <p class="muted">Stored in the run, and so set in its next training:</p>
            <ul>
              {stored.map((it) => (
                <li key={it.id}>
                  <span class="dbg-name">
                    {visible(it.text)} <span class="muted">→ {it.on_hit}</span>
                  </span>
                  <Action
                    name={`Delete ${visible(it.text)} from the run`}
                    hint="Delete it from the run"
                    refusal={steering.refusal("delete")}
                    act={() => steering.send("delete", { id: it.id })}
                    say={say}
                  >
                    Delete
                  </Action>
                </li>
              ))}
            </ul>
            {steering.refusal("delete") && (
              <Command text={`lastgood unwatch ${quoted(view.path)} ${stored[0]?.id}`} />
            )}
          </section>
        )}
        <p class="dbg-trouble" role="status">
          {message}
        </p>
      </Card>
    </div>
  );
}
