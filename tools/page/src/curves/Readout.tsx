import type { Float } from "../api";
import { number } from "../format";
import { type Line, nearest } from "./line";
import { Glyph } from "./Marks";
import type { Picture } from "./picture";

/** Where the user points: a step, and a height from 0 to 1. */
export type Cursor = { step: number; height: number };

const MOST_MARKS = 5;

/** Each line's point nearest to the cursor. `best` is the nearest of them. */
export function read(lines: Line[], { scale, range }: Picture, cursor: Cursor) {
  const points = lines.map((line) => {
    const index = nearest(line.curve.steps, cursor.step);
    const step = line.curve.steps[index] as number;
    const value = line.curve.values[index] as Float;
    const smoothed = line.curve.smoothed?.[index];
    const [x, y] = [(step - range[0]) / (range[1] - range[0]), scale.place(smoothed ?? value)];
    const distance = Math.hypot(
      (2 * (step - cursor.step)) / (range[1] - range[0]),
      (y ?? 1) - cursor.height,
    );
    return { line, step, value, smoothed, x, y, distance };
  });
  return { points, best: [...points].sort((a, b) => a.distance - b.distance)[0] };
}

type Props = { lines: Line[]; picture: Picture; cursor: Cursor; area: DOMRect };

export function Readout({ lines, picture, cursor, area }: Props) {
  const { points, best } = read(lines, picture, cursor);
  const span = picture.range[1] - picture.range[0];
  const x = ((cursor.step - picture.range[0]) / span) * area.width;
  const marks = lines.flatMap((line) =>
    line.marks
      .filter((mark) => Math.abs(mark.step - cursor.step) <= (7 * span) / area.width)
      .filter((mark) => mark.kind !== "checkpoint" || line === best?.line)
      .map((mark) => ({ line, mark })),
  );
  const smoothing = points.some(({ smoothed }) => smoothed !== undefined);
  // It opens towards the middle of the window, where there is room.
  const at = area.left + x;
  const place = {
    ...(at < innerWidth * 0.6 ? { left: `${at + 16}px` } : { right: `${innerWidth - at + 16}px` }),
    ...(area.top < innerHeight / 2
      ? { top: `${Math.max(area.top, 56)}px` }
      : { bottom: `${Math.max(innerHeight - area.bottom, 8)}px` }),
  };
  return (
    <>
      <span class="crosshair" style={{ left: `${x}px` }} />
      {points.map(
        ({ line, x, y }) =>
          y !== null &&
          Math.min(x, y) >= 0 &&
          Math.max(x, y) <= 1 && (
            <span
              key={line.run.name}
              class="mark swatch"
              style={{ left: `${100 * x}%`, bottom: `${100 * y}%`, color: line.colour }}
            />
          ),
      )}
      <div class="readout" role="status" style={place}>
        <table>
          <thead>
            <tr>
              <th>Run</th>
              {smoothing && <th class="number">Smoothed</th>}
              <th class="number">Value</th>
              <th class="number">Step</th>
            </tr>
          </thead>
          <tbody>
            {points.map((point) => (
              <tr key={point.line.run.name} class={point === best ? "best" : undefined}>
                <td class="clipped">
                  <span class="swatch" style={{ color: point.line.colour }} /> {point.line.run.name}
                </td>
                {smoothing && <td class="number">{number(point.smoothed)}</td>}
                <td class="number">{number(point.value)}</td>
                <td class="number">{point.step}</td>
              </tr>
            ))}
          </tbody>
        </table>
        {marks.slice(0, MOST_MARKS).map(({ line, mark }, index) => (
          <p key={index} class="clipped">
            <span style={{ color: line.colour }}>
              <Glyph kind={mark.kind} />
            </span>{" "}
            <span class="muted">{mark.step}</span> {mark.label}
          </p>
        ))}
        <p class="muted">Click to debug step {best?.step}. Drag to zoom.</p>
      </div>
    </>
  );
}
