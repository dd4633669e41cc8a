// What the debugger's panels share: the part of the address that they all read, and how they name and link tensors.

import { href, query } from "../address";
import type { GraphNode, Hit } from "./types";

export interface View {
  run: string;
  /** The run's folder or URL. */
  path: string;
  params: URLSearchParams;
  attempt: number | null;
  rank: number;
  /** The selected node. Without a step, its newest record is meant. */
  name: string | null;
  slot: number;
  step: number | null;
  /** Whether a trainer is still adding to the timeline that is shown. */
  live: boolean;
}

export function whole(text: string | null): number | null {
  return text !== null && /^\d{1,15}$/.test(text) ? Number(text) : null;
}

export function oneOf<T extends string>(
  text: string | null,
  choices: Record<T, unknown>,
): T | null {
  return text !== null && Object.keys(choices).includes(text) ? (text as T) : null;
}

/** Spells out control characters, which could hide or reorder a name's text. */
export function visible(text: string): string {
  return text.replace(
    /[\p{Cc}\p{Bidi_Control}]/gu,
    (it) => `\\u${it.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

export function label({ name, slot }: { name: string; slot: number }): string {
  return slot ? `${visible(name)} (slot ${slot})` : visible(name);
}

/** A hit's condition and what it measured; the server gives a dash where there is no measure. */
export function measured({ condition, found }: Hit): string {
  return `${condition ?? "(deleted)"}${found === "-" ? "" : `: ${found}`}`;
}

export function isParameter(op: string): boolean {
  return op === "Parameter" || op === "FrozenParameter";
}

export function kindOf({
  name,
  op,
}: Pick<GraphNode, "name" | "op">): "outputs" | "gradients" | "weights" {
  if (name.toLowerCase().startsWith("gradients/")) return "gradients";
  return isParameter(op) || (op === "" && /(^|[./])(weight|bias)$/.test(name))
    ? "weights"
    : "outputs";
}

type Target = { name: string; slot?: number; rank?: number; step?: number | null };

/** The changes to the address that select a tensor, and drop whatever would hide it on the map. */
export function selecting(view: View, to: Target): Record<string, string | number | null> {
  const step = to.step ?? view.step;
  const [from, until] = [
    whole(view.params.get("from")) ?? 0,
    whole(view.params.get("to")) ?? Infinity,
  ];
  return {
    name: to.name,
    step,
    slot: to.slot || null,
    rank: (to.rank ?? view.rank) || null,
    ...(to.name !== view.name && { slice: null }),
    ...(to.name !== view.name && view.params.get("kind") !== "all" && { kind: null }),
    ...(step !== null && (step < from || step > until) && { from: null, to: null }),
    ...(!to.name.toLowerCase().includes((view.params.get("q") ?? "").toLowerCase()) && { q: null }),
  };
}

/** A link to a tensor. A logged scalar has no tensor, so it leads to its curve. */
export function linkTo(view: View, to: Target & { source?: string }): string {
  if (to.source === "scalar") return href("curves", { run: view.run });
  return href("debugger") + query({ run: view.run, ...selecting(view, to) }, view.params);
}
