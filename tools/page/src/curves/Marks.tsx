import type { Line, Mark } from "./line";
import { heightAt, hitLink } from "./line";
import type { Picture } from "./picture";

export const KINDS = ["checkpoint", "resume", "rollback", "fork", "crash", "hit"] as const;

const SHAPES = {
  checkpoint: "M-2.5 0a2.5 2.5 0 1 0 5 0a2.5 2.5 0 1 0-5 0",
  resume: "M-3.5-5 5.5 0-3.5 5z",
  rollback: "M3.5-5-5.5 0 3.5 5z",
  fork: "M0-6 6 0 0 6-6 0z",
  crash: "M0-2.5 3.5-6 6-3.5 2.5 0 6 3.5 3.5 6 0 2.5-3.5 6-6 3.5-2.5 0-6-3.5-3.5-6z",
  hit: "M0-7 7 5.5H-7zM0-2.5v3.5M0 2.5v1.5",
};

export function Glyph({ kind }: { kind: Mark["kind"] }) {
  return (
    <svg class={`glyph is-${kind}`} viewBox="-8 -8 16 16" aria-hidden="true">
      <path d={SHAPES[kind]} />
    </svg>
  );
}

/** Marks of one kind that are nearer than this, in pixels, give way to the earliest. */
const SPACING = 14;

type Props = { lines: Line[]; picture: Picture; width: number };

/** Each run's marks, on its line. Where the line is NaN they sit at the top. */
export function Marks({ lines, picture: { range, scale }, width }: Props) {
  const [from, to] = range;
  const across = (step: number) => (step - from) / (to - from);
  const placed = KINDS.flatMap((kind) =>
    lines.flatMap((line) => {
      let free = -Infinity;
      return line.marks.flatMap((mark) => {
        const x = across(mark.at ?? mark.step);
        if (mark.kind !== kind || x < 0 || x > 1 || x * width < free) return [];
        const y = heightAt(line.curve, mark.at ?? mark.step, scale.place);
        if (y === null && kind === "checkpoint") return [];
        free = x * width + SPACING;
        return [{ line, mark, x, y: Math.min(Math.max(y ?? 1, 0), 1) }];
      });
    }),
  );
  return (
    <>
      {placed.map(({ line, mark, x, y }) => {
        const key = `${mark.kind} ${mark.step} ${line.run.name}`;
        const style = { left: `${100 * x}%`, bottom: `${100 * y}%`, color: line.colour };
        const label = `${line.run.name}, step ${mark.step}: ${mark.label}`;
        return mark.kind === "hit" ? (
          <a key={key} class="mark" style={style} href={hitLink(line, mark)} aria-label={label}>
            <Glyph kind="hit" />
          </a>
        ) : (
          <span key={key} class="mark" style={style} data-kind={mark.kind}>
            <Glyph kind={mark.kind} />
          </span>
        );
      })}
    </>
  );
}

/** Red bands over the steps at which a line is NaN or infinite. */
export function BadBands({ lines, picture: { range }, width }: Props) {
  const [from, to] = range;
  const pixel = (step: number) => Math.min(Math.max((step - from) / (to - from), 0), 1) * width;
  const stretches = lines.flatMap(({ curve: { steps, values } }) =>
    steps.flatMap((step, index) => {
      if (typeof values[index] !== "string") return [];
      const end = typeof values[index + 1] === "string" ? (steps[index + 1] as number) : step;
      return end < from || step > to
        ? []
        : [{ left: pixel(step), right: pixel(end), value: values[index] }];
    }),
  );
  const bands: typeof stretches = [];
  for (const stretch of stretches.sort((a, b) => a.left - b.left)) {
    const last = bands.at(-1);
    if (last && stretch.left <= last.right + 2) last.right = Math.max(last.right, stretch.right);
    else bands.push(stretch);
  }
  return (
    <>
      {bands.map(({ left, right, value }) => (
        <span key={left} class="bad-band" style={{ left: `${left}px`, width: `${right - left}px` }}>
          {right - left > 44 && (value === "NaN" ? "NaN" : "inf")}
        </span>
      ))}
    </>
  );
}
