// The runs that Curves and Media show.
import { useLayoutEffect } from "preact/hooks";
import { change, isAutomatic, runsOf, useAddress } from "../address";
import { byName, isReadable, mostRecent, type Run } from "../run";

const RECENT_RUNS = 5;

export function useSelection(runs: Run[]) {
  const { params } = useAddress();
  const automatic = isAutomatic() || !params.has("run");
  const recent = mostRecent(runs).slice(0, RECENT_RUNS);
  const chosen = automatic ? recent.map(({ name }) => name).sort(byName) : runsOf(params);
  // A link must open with these runs, even once there are newer ones.
  useLayoutEffect(() => {
    if (automatic) change({ run: chosen }, { replace: true, automatic });
  });
  const present = runs.filter(({ name }) => chosen.includes(name));
  return { automatic, chosen, present, readable: present.filter(isReadable) };
}
