// The graph's names as a tree, split at "." and "/".

import type { GraphNode } from "./types";

/** Deeper scopes stay part of their leaf's text. */
const MAX_DEPTH = 12;

export interface Scope {
  path: string;
  text: string;
  depth: number;
  parent?: Scope;
  children: Scope[];
  node?: GraphNode;
}

/** The scopes that hold a name, outermost first, and then the name itself. */
export function paths(name: string): string[] {
  const cuts = [...name.matchAll(/[^./][./](?=.)/g)].slice(0, MAX_DEPTH);
  return [...cuts.map((it) => name.slice(0, it.index + 1)), name];
}

export function scopes(nodes: GraphNode[]): Scope[] {
  const roots: Scope[] = [];
  const known = new Map<string, Scope>();
  for (const node of nodes) {
    let parent: Scope | undefined;
    for (const [depth, path] of paths(node.name).entries()) {
      let scope = known.get(path);
      if (!scope) {
        scope = {
          path,
          depth,
          parent,
          text: path.slice(parent ? parent.path.length + 1 : 0),
          children: [],
        };
        known.set(path, scope);
        (parent?.children ?? roots).push(scope);
      }
      parent = scope;
    }
    if (parent) parent.node = node;
  }
  return roots;
}

export function unfolded(level: Scope[], isOpen: (scope: Scope) => boolean): Scope[] {
  return level.flatMap((it) => (isOpen(it) ? [it, ...unfolded(it.children, isOpen)] : [it]));
}
