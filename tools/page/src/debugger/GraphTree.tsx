// The graph as a searchable tree of scopes.

import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { change } from "../address";
import { Card } from "../components/Card";
import { paths, type Scope, scopes, unfolded } from "./scopes";
import type { GraphNode, Hit } from "./types";
import { kindOf, selecting, type View, visible } from "./view";

const MAX_ROWS = 2000;

/** What is bad by the selected step. Weights change after the step's other tensors, so theirs count later. */
function badSoFar(view: View, nodes: GraphNode[], hits: Hit[]): Set<string> {
  const weights = new Set(nodes.filter((it) => kindOf(it) === "weights").map((it) => it.name));
  const isLater = (name: string) => weights.has(name) && !weights.has(view.name ?? "");
  const until = (name: string) => (view.step ?? Infinity) - (isLater(name) ? 1 : 0);
  const own = hits.filter((it) => it.source !== "scalar" && it.rank === view.rank);
  return new Set(own.filter((it) => it.step <= until(it.name)).map((it) => it.name));
}

export function GraphTree({ view, nodes, hits }: { view: View; nodes: GraphNode[]; hits: Hit[] }) {
  const query = view.params.get("q") ?? "";
  const roots = useMemo(
    () => scopes(nodes.filter((it) => it.name.toLowerCase().includes(query.toLowerCase()))),
    [nodes, query],
  );
  const bad = badSoFar(view, nodes, hits);
  const holdsBad = new Set([...bad].flatMap(paths));
  const [toggled, setToggled] = useState(new Map<string, boolean>());
  const [cursor, setCursor] = useState<string | null>(null);
  const list = useRef<HTMLDivElement>(null);

  const holders = paths(view.name ?? "").slice(0, -1);
  const isOpen = (it: Scope) => toggled.get(it.path) ?? (query !== "" || holders.includes(it.path));
  const toggle = (it: Scope) => setToggled(new Map(toggled).set(it.path, !isOpen(it)));
  const all = unfolded(roots, isOpen);
  const rows = all.slice(0, MAX_ROWS);
  const active = rows.find((it) => it.path === (cursor ?? view.name)) ?? rows[0];

  // Plain effects wait for the next frame, and the next key may come before that.
  useLayoutEffect(() => setToggled(new Map()), [query]);
  useLayoutEffect(() => {
    setToggled((old) => new Map([...old, ...holders.map((it) => [it, true] as const)]));
    setCursor(null);
  }, [view.name]);
  useLayoutEffect(() => {
    const [box, row] = [list.current, list.current?.querySelector<HTMLElement>('[tabindex="0"]')];
    if (!box || !row) return;
    if (box.contains(document.activeElement)) row.focus();
    // scrollIntoView would move the page too.
    else if (
      row.offsetTop < box.scrollTop ||
      row.offsetTop + row.offsetHeight > box.scrollTop + box.clientHeight
    ) {
      box.scrollTop = row.offsetTop - box.clientHeight / 2;
    }
  }, [active?.path]);

  function choose(it: Scope) {
    setCursor(it.path);
    if (it.node) change(selecting(view, { name: it.path }));
    if (it.children.length > 0 && !it.node?.recorded) toggle(it);
  }

  function press(event: KeyboardEvent, it: Scope, index: number) {
    const go = (to?: Scope) => to && setCursor(to.path);
    const folds = it.children.length > 0;
    const action = {
      ArrowDown: () => go(rows[index + 1]),
      ArrowUp: () => go(rows[index - 1]),
      ArrowRight: () => (folds && !isOpen(it) ? toggle(it) : go(it.children[0])),
      ArrowLeft: () => (folds && isOpen(it) ? toggle(it) : go(it.parent)),
      Home: () => go(rows[0]),
      End: () => go(rows[rows.length - 1]),
      Enter: () => choose(it),
      " ": () => choose(it),
    }[event.key];
    if (!action || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    action();
  }

  return (
    <div class="dbg-graph">
      <Card title="Graph">
        <input
          type="search"
          aria-label="Search nodes"
          placeholder="Search nodes"
          value={query}
          onInput={(event) => change({ q: event.currentTarget.value || null }, { replace: true })}
        />
        {rows.length === 0 && <p class="muted">No node's name has that in it.</p>}
        <div class="dbg-tree" role="tree" aria-label="Scopes" ref={list}>
          {rows.map((it, index) => (
            <div
              key={it.path}
              role="treeitem"
              aria-label={visible(it.text)}
              aria-level={it.depth + 1}
              aria-expanded={it.children.length > 0 ? isOpen(it) : undefined}
              aria-selected={it.path === view.name}
              tabIndex={it === active ? 0 : -1}
              title={visible(it.node?.op ? `${it.path}: ${it.node.op}` : it.path)}
              style={{ paddingLeft: `${it.depth * 10}px` }}
              onKeyDown={(event) => press(event, it, index)}
              onClick={(event) =>
                it.children.length > 0 && (event.target as Element).matches(".dbg-twist")
                  ? toggle(it)
                  : choose(it)
              }
            >
              <span class="dbg-twist" />
              <span class="clipped">{visible(it.text)}</span>
              <span class="dbg-op clipped">{visible(it.node?.op ?? "")}</span>
              {(it.node?.recorded || isOpen(it) ? bad : holdsBad).has(it.path) && (
                <span class="dbg-dot" title="It has held a NaN or an infinity by this step" />
              )}
            </div>
          ))}
        </div>
        {all.length > rows.length && (
          <p class="muted">{all.length - rows.length} more; search to find them.</p>
        )}
      </Card>
    </div>
  );
}
