import { useMemo } from "preact/hooks";
import { type Details, type Run, usePerRun, version } from "../run";
import { colours } from "./colours";
import type { Mark, Shown } from "./line";
import type { Settings } from "./settings";

/** What the charts need of the runs on screen. `shown` is new only when something in it is. */
export function useShown(runs: Run[], chosen: string[], { rank, unmarked }: Settings) {
  const details = usePerRun<Details>("run", runs, { rank });
  const marks = usePerRun<{ marks: Mark[] }>("marks", runs);
  const key = JSON.stringify([runs.map((run) => [run.name, version(run)]), chosen, unmarked]);
  const shown = useMemo(() => {
    const palette = colours(chosen);
    return runs.map((run): Shown => {
      const children = runs.flatMap(({ name }): Mark[] => {
        const parent = details.get(name)?.data?.parent;
        return parent?.name === run.name
          ? [{ kind: "fork", step: parent.step, label: `Forked into ${name}` }]
          : [];
      });
      return {
        run,
        colour: palette.get(run.name) as string,
        scalars: new Set(details.get(run.name)?.data?.scalars.map(({ name }) => name)),
        marks: [...(marks.get(run.name)?.data?.marks ?? []), ...children]
          .filter(({ kind }) => !unmarked.includes(kind))
          .sort((a, b) => a.step - b.step),
      };
    });
  }, [key, details, marks]);

  const ranks = new Set(runs.flatMap(({ name }) => details.get(name)?.data?.ranks ?? []));
  const failures = runs.flatMap(({ name }) => {
    const answer = [details.get(name), marks.get(name)].find((it) => it?.error && !it.data);
    return answer ? [`${name}: ${answer.error}`] : [];
  });
  const loading = runs.some(({ name }) => !details.has(name));
  return { shown, ranks: [...ranks].sort((a, b) => a - b), failures, loading };
}
