import { useMemo } from "preact/hooks";
import { useAddress } from "../address";
import { colours } from "../curves/colours";
import type { Shown } from "../curves/line";
import { ScalarCard } from "../curves/ScalarCard";
import { settingsOf } from "../curves/settings";
import { type Details, type Run, version } from "../run";

/** The curves of the machine's load. */
export function Machine({ run, machine }: { run: Run; machine: Details["machine"] }) {
  const settings = { ...settingsOf(useAddress().params, [run]), smoothing: 0 };
  const shown = useMemo((): Shown[] => {
    const colour = colours([run.name]).get(run.name) as string;
    const scalars = new Set(machine.map(({ name }) => name));
    return [{ run, label: run.name, members: [run], colour, scalars, marks: [] }];
  }, [version(run), machine]);
  return (
    <section class="scalar-group machine" aria-label="Machine">
      {machine.map(({ name, title }) => (
        <ScalarCard key={name} {...{ name, title, shown, settings }} />
      ))}
    </section>
  );
}
