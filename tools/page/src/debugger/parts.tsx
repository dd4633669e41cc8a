// Small controls that several of the debugger's panels use.

import type { ComponentChildren } from "preact";
import { useLayoutEffect, useState } from "preact/hooks";
import { Command } from "../components/Command";

/** A button that stays in the tab order while it is refused, and says why when it is pressed or hovered. */
export function Action(props: {
  refusal: string | null;
  hint: string;
  name?: string;
  act(): Promise<string | null>;
  say(message: string | null): void;
  children: ComponentChildren;
}) {
  return (
    <button
      type="button"
      class="dbg-action"
      aria-label={props.name}
      aria-disabled={props.refusal !== null}
      title={props.refusal ?? props.hint}
      onClick={async () => props.say(props.refusal ?? (await props.act()))}
    >
      {props.children}
    </button>
  );
}

export function Choice<T extends string>(props: {
  name: string;
  value: T;
  choices: Partial<Record<T, string>>;
  choose(value: T): void;
}) {
  return (
    <fieldset class="dbg-choice" aria-label={props.name}>
      {(Object.keys(props.choices) as T[]).map((it) => (
        <button
          type="button"
          key={it}
          aria-pressed={it === props.value}
          onClick={() => props.choose(it)}
        >
          {props.choices[it]}
        </button>
      ))}
    </fieldset>
  );
}

/** An input that reports on Enter or on leaving, and whose draft survives the page's polling. */
export function Field(props: {
  name: string;
  value: string;
  placeholder?: string;
  set(value: string | null): void;
}) {
  const [draft, setDraft] = useState(props.value);
  useLayoutEffect(() => setDraft(props.value), [props.value]);
  return (
    <input
      class="dbg-field"
      aria-label={props.name}
      spellcheck={false}
      placeholder={props.placeholder}
      value={draft}
      onInput={(event) => setDraft(event.currentTarget.value)}
      onChange={(event) => props.set(event.currentTarget.value.trim() || null)}
    />
  );
}

export function Rerun({ command }: { command: string }) {
  return (
    <div class="dbg-back">
      <p class="muted">To find the operator and the line, recompute that step:</p>
      <Command text={command} />
    </div>
  );
}

/** The checkpoint to go back to, and how. */
export function WayBack({ step, command }: { step?: number | null; command?: string | null }) {
  if (step === null || step === undefined) {
    return <p class="dbg-back muted">There is no good checkpoint before it; start a new run.</p>;
  }
  return (
    <div class="dbg-back">
      <p>
        Last good checkpoint: <strong>step {step}</strong>
        {command && <span class="muted">. Fork from it:</span>}
      </p>
      {command && <Command text={command} />}
    </div>
  );
}
