import { useMemo } from "preact/hooks";
import type { Answer } from "../each";
import { plural } from "../format";
import { type Details, type Run, usePerRun, version } from "../run";
import { configKeys, setting } from "../runs/columns";
import { colours } from "./colours";
import type { Mark, Shown } from "./line";
import type { Settings } from "./settings";

/** What the charts need of the runs on screen. `shown` is new only when something in it is. */
export function useShown(runs: Run[], chosen: string[], { rank, unmarked, group }: Settings) {
  const details = usePerRun<Details>("run", runs, { rank });
  const marks = usePerRun<{ marks: Mark[] }>("marks", runs);
  const key = JSON.stringify([
    runs.map((run) => [run.name, version(run)]),
    chosen,
    unmarked,
    group,
  ]);
  const shown = useMemo(() => {
    const palette = colours(chosen);
    const single = runs.map((run): Shown => {
      const children = runs.flatMap(({ name }): Mark[] => {
        const parent = details.get(name)?.data?.parent;
        return parent?.name === run.name
          ? [{ kind: "fork", step: parent.step, label: `Forked into ${name}` }]
          : [];
      });
      return {
        run,
        label: run.name,
        members: [run],
        colour: palette.get(run.name) as string,
        scalars: new Set(details.get(run.name)?.data?.scalars.map(({ name }) => name)),
        marks: [...(marks.get(run.name)?.data?.marks ?? []), ...children]
          .filter(({ kind }) => !unmarked.includes(kind))
          .sort((a, b) => a.step - b.step),
      };
    });
    return group === null ? single : grouped(single, group, details);
  }, [key, details, marks]);

  const ranks = new Set(runs.flatMap(({ name }) => details.get(name)?.data?.ranks ?? []));
  const failures = runs.flatMap(({ name }) => {
    const answer = [details.get(name), marks.get(name)].find((it) => it?.error && !it.data);
    return answer ? [`${name}: ${answer.error}`] : [];
  });
  const loading = runs.some(({ name }) => !details.has(name));
  const keys = configKeys(runs.flatMap(({ name }) => details.get(name)?.data ?? [])).differing;
  return { shown, keys, ranks: [...ranks].sort((a, b) => a - b), failures, loading };
}

/** One entry for each value of a config's key. */
function grouped(shown: Shown[], key: string, details: Map<string, Answer<Details>>): Shown[] {
  const groups = new Map<string, Shown[]>();
  for (const it of shown.filter(({ run }) => details.get(run.name)?.data)) {
    const name = `${key}=${setting(details.get(it.run.name)?.data, key) ?? "unset"}`;
    groups.set(name, [...(groups.get(name) ?? []), it]);
  }
  const palette = colours([...groups.keys()]);
  return [...groups].map(([name, own]) => ({
    run: (own[0] as Shown).run,
    label: `${name} (${plural(own.length, "run")})`,
    members: own.map(({ run }) => run),
    colour: palette.get(name) as string,
    scalars: new Set(own.flatMap(({ scalars }) => [...scalars])),
    having: (scalar) => own.filter(({ scalars }) => scalars.has(scalar)).map(({ run }) => run),
    marks: [],
  }));
}
