import "./media.css";
import { numeric, useAddress } from "../address";
import { Empty, Failure, Search } from "../components";
import { colours } from "../curves/colours";
import { Sidebar } from "../curves/Sidebar";
import { useSelection } from "../curves/selection";
import { matcher } from "../filter";
import { plural } from "../format";
import { byName, type Run, usePerRun } from "../run";
import { MediaCard } from "./MediaCard";
import type { Names } from "./types";

const MOST_RUNS = 12;
const MOST_CARDS = 500;

/** Each name's images, texts, histograms, tables or sounds, side by side across runs. */
export function MediaView({ runs }: { runs: Run[] }) {
  const { params } = useAddress();
  const { automatic, chosen, readable } = useSelection(runs);
  const [shown, palette, rank] = [
    readable.slice(0, MOST_RUNS),
    colours(chosen),
    numeric(params, "rank"),
  ];
  const answers = usePerRun<Names>("media", shown, { rank });
  const namesOf = (run: Run) => answers.get(run.name)?.data?.media.map(({ name }) => name) ?? [];
  const all = [...new Set(shown.flatMap(namesOf))].sort(byName);
  const names = all.filter(matcher(params.get("names") ?? ""));
  const failed = shown.filter(({ name }) => answers.get(name)?.error);
  const isRead = shown.every(({ name }) => answers.has(name));
  return (
    <div class="curves">
      <Sidebar runs={runs} colours={palette} chosen={chosen} automatic={automatic} />
      <div class="media">
        <div class="controls">
          <Search param="names" label="Filter names" />
          {readable.length > MOST_RUNS && (
            <span class="muted">Only the first {MOST_RUNS} runs are shown.</span>
          )}
        </div>
        {failed.map(({ name }) => (
          <Failure key={name} message={`${name}: ${answers.get(name)?.error}`} />
        ))}
        {names.slice(0, MOST_CARDS).map((name) => (
          <MediaCard
            key={name}
            {...{ name, palette, rank }}
            runs={shown.filter((run) => namesOf(run).includes(name))}
          />
        ))}
        {names.length > MOST_CARDS && (
          <p class="muted">Filter to see {plural(names.length - MOST_CARDS, "more name")}.</p>
        )}
        {all.length > 0 && names.length === 0 && <Empty title="No name matches" />}
        {all.length + failed.length === 0 && isRead && (
          <Empty title="These runs have no media">
            They appear once the trainer calls{" "}
            <code>{'run.log(step, {"samples": lastgood.Image(batch)})'}</code>.
          </Empty>
        )}
      </div>
    </div>
  );
}
