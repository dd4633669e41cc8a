import { change, useAddress } from "../address";
import { toggled } from "../filter";
import type { Shown } from "./line";
import { ScalarCard } from "./ScalarCard";
import type { Settings } from "./settings";

type Props = { names: string[]; shown: Shown[]; settings: Settings };

/** The charts, grouped by what comes before the first "/" of their names. */
export function Groups({ names, shown, settings }: Props) {
  const closed = useAddress().params.getAll("closed");
  const groups = new Map<string, string[]>([["", []]]);
  for (const name of names) {
    const prefix = name.slice(0, Math.max(name.indexOf("/"), 0));
    groups.get(prefix)?.push(name) ?? groups.set(prefix, [name]);
  }
  return (
    <>
      {[...groups].map(([prefix, members]) => {
        const open = !prefix || !closed.includes(prefix);
        return (
          members.length > 0 && (
            <section key={prefix} class="scalar-group">
              {prefix && (
                <h2>
                  <button
                    type="button"
                    class="clipped"
                    aria-expanded={open}
                    onClick={() =>
                      change({ closed: toggled(closed, [prefix], open) }, { replace: true })
                    }
                  >
                    {prefix} <span class="muted">{members.length}</span>
                  </button>
                </h2>
              )}
              {open &&
                members.map((name) => (
                  <ScalarCard
                    key={`${settings.byTime} ${settings.group} ${name}`}
                    name={name}
                    shown={shown}
                    settings={settings}
                  />
                ))}
            </section>
          )
        );
      })}
    </>
  );
}
