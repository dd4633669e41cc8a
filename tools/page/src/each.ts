// Fetching one route for many runs at once.
import { useEffect, useRef, useState } from "preact/hooks";
import type { Params } from "./address";
import { get } from "./api";

export type Answer<T> = { data?: T; error?: string };
type Request = { id: string; params: Params; version: string };

/** Browsers allow six connections to a server. Two stay free for the listing and for commands. */
const AT_ONCE = 4;
const RETRY_MS = 4000;
const BATCH_MS = 40;

let active = 0;
const waiting: (() => void)[] = [];

async function inTurn(work: () => Promise<void>): Promise<void> {
  if (active < AT_ONCE) active += 1;
  else await new Promise<void>((resolve) => waiting.push(resolve));
  await work();
  const next = waiting.shift();
  if (next) next();
  else active -= 1;
}

/** Keeps answers up to date with the requests, with at most one fetch under way for each id. */
class Fetcher<T> {
  answers = new Map<string, Answer<T>>();
  private wanted = new Map<string, Request>();
  private fetched = new Map<string, string>();
  private busy = new Set<string>();
  private batching = false;

  constructor(
    private route: string,
    private publish: (answers: Map<string, Answer<T>>) => void,
  ) {}

  want(requests: Request[]) {
    this.wanted = new Map(requests.map((request) => [request.id, request]));
    for (const id of this.wanted.keys()) this.refresh(id);
  }

  private stale(id: string): Request | undefined {
    const request = this.wanted.get(id);
    return this.fetched.get(id) === JSON.stringify(request) ? undefined : request;
  }

  private async refresh(id: string) {
    if (this.busy.has(id)) return;
    this.busy.add(id);
    while (this.stale(id)) await inTurn(() => this.fetch(id));
    this.busy.delete(id);
  }

  private async fetch(id: string) {
    // The request may have changed, or been dropped, while it waited for its turn.
    const request = this.stale(id);
    if (!request) return;
    try {
      this.answers.set(id, { data: await get<T>(this.route, request.params) });
    } catch (failure) {
      this.answers.set(id, { ...this.answers.get(id), error: (failure as Error).message });
      setTimeout(() => {
        this.fetched.delete(id);
        this.refresh(id);
      }, RETRY_MS);
    }
    this.fetched.set(id, JSON.stringify(request));
    if (this.batching) return;
    this.batching = true;
    setTimeout(() => {
      this.batching = false;
      this.publish(new Map(this.answers));
    }, BATCH_MS);
  }
}

/** Answers by id. An old answer stays until its successor arrives. `route` must not change. */
export function useEach<T>(route: string, requests: Request[]): Map<string, Answer<T>> {
  const [answers, setAnswers] = useState(() => new Map<string, Answer<T>>());
  const fetcher = useRef<Fetcher<T> | null>(null);
  fetcher.current ??= new Fetcher<T>(route, setAnswers);
  useEffect(() => fetcher.current?.want(requests));
  useEffect(() => () => fetcher.current?.want([]), []);
  return answers;
}
