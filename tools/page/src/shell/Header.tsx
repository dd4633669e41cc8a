import { type Address, href, isAutomatic, query, runsOf, useAddress } from "../address";
import { Status } from "../components";
import type { Run } from "../run";
import { toggleTheme, useDark } from "./theme";

export const TITLES = new Map([
  ["runs", "Runs"],
  ["curves", "Curves"],
  ["media", "Media"],
  ["sweep", "Sweep"],
  ["overview", "Overview"],
  ["debugger", "Debugger"],
  ["resources", "Resources"],
]);

/** How the views of many runs were last left, the selection that they share, and the run chosen last. */
const left = new Map<string, URLSearchParams>();
let selection: string[] = [];
let latest: string | undefined;

export function ofManyRuns(view: string): boolean {
  return ["runs", "curves", "media", "sweep"].includes(view);
}

function remember({ view, params }: Address, picked?: string): void {
  if (ofManyRuns(view)) {
    const now = isAutomatic() ? [] : runsOf(params);
    const added = now.findLast((name) => !selection.includes(name));
    latest = added ?? now.find((name) => name === latest) ?? now.at(-1);
    selection = now;
    left.set(view, params);
  } else if (picked !== undefined && !isAutomatic()) {
    if (!selection.includes(picked)) selection = [picked];
    latest = picked;
  }
}

/** A tab keeps the runs in view. The views of many runs also come back with their filters and zoom. */
function tabLink(view: string, here: Address, picked?: string): string {
  const run = ofManyRuns(view) ? selection : (picked ?? latest);
  return href(view) + query({ run }, view === here.view ? here.params : left.get(view));
}

type Props = { folder?: string; runs: Run[]; picked?: string };

export function Header({ folder, runs, picked }: Props) {
  const { view, params } = useAddress();
  remember({ view, params }, params.get("run") || undefined);
  const other = useDark() ? "light" : "dark";
  const run = runs.find((run) => run.name === picked);
  return (
    <header class="masthead">
      <button type="button" class="skip" onClick={() => document.getElementById("main")?.focus()}>
        Skip to the content
      </button>
      <h1>
        <img src="icon.svg" alt="" width={20} height={20} />
        lastgood
      </h1>
      <nav aria-label="Views">
        {[...TITLES].map(([name, title]) => (
          <a
            key={name}
            href={tabLink(name, { view, params }, picked)}
            aria-current={name === view ? "page" : undefined}
          >
            {title}
          </a>
        ))}
      </nav>
      {picked !== undefined && runs.length > 0 && (
        <select
          aria-label="Run"
          title={picked}
          value={picked}
          onChange={(event) => {
            location.hash = href(view, { run: event.currentTarget.value });
          }}
        >
          {!run && <option value={picked}>{picked} (gone)</option>}
          {runs.map(({ name }) => (
            <option key={name} value={name}>
              {name}
            </option>
          ))}
        </select>
      )}
      {run && <Status run={run} />}
      <code class="folder clipped muted" title={folder}>
        {folder}
      </code>
      <button type="button" class="icon" title={`Use the ${other} theme`} onClick={toggleTheme}>
        <svg viewBox="0 0 16 16" aria-hidden="true">
          <circle cx="8" cy="8" r="6" />
          <path d="M8 2a6 6 0 0 1 0 12z" fill="currentColor" />
        </svg>
      </button>
    </header>
  );
}
