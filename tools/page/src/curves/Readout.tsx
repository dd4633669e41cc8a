import { duration, exact, number } from "../format";
import { type Cursor, debugLink, read } from "./cursor";
import type { Line } from "./line";
import { Glyph } from "./Marks";
import type { Picture } from "./picture";

const MOST_MARKS = 5;

type Props = {
  lines: Line[];
  picture: Picture;
  cursor: Cursor;
  area: DOMRect;
  rank: number | null;
  /** Whether a finger has placed it. It then stays, and has a link in place of the click. */
  touched: boolean;
};

export function Readout({ lines, picture, cursor, area, rank, touched }: Props) {
  const { points, best } = read(lines, picture, cursor);
  const span = picture.range[1] - picture.range[0];
  const x = ((cursor.step - picture.range[0]) / span) * area.width;
  const marks = lines.flatMap((line) =>
    line.marks
      .filter((mark) => Math.abs((mark.at ?? mark.step) - cursor.step) <= (7 * span) / area.width)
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
        ({ line, attempt, x, y }) =>
          y !== null &&
          Math.min(x, y) >= 0 &&
          Math.max(x, y) <= 1 && (
            <span
              key={`${attempt} ${line.run.name}`}
              class="mark swatch"
              style={{ left: `${100 * x}%`, bottom: `${100 * y}%`, color: line.colour }}
            />
          ),
      )}
      <div
        class={touched ? "readout touched" : "readout"}
        role="status"
        style={touched ? {} : place}
      >
        <table>
          <thead>
            <tr>
              <th>Run</th>
              {smoothing && <th class="number">Smoothed</th>}
              <th class="number">{best?.spread ? "Mean" : "Value"}</th>
              {best?.spread && <th class="number">Range</th>}
              {best?.logged !== undefined && <th class="number">Time</th>}
              <th class="number">Step</th>
            </tr>
          </thead>
          <tbody>
            {points.map((point) => (
              <tr
                key={`${point.attempt} ${point.line.run.name}`}
                class={point === best ? "best" : undefined}
              >
                <td class="whole">
                  <span class="swatch" style={{ color: point.line.colour }} /> {point.line.label}
                  {point.attempt !== undefined && `, abandoned attempt ${point.attempt}`}
                </td>
                {smoothing && <td class="number">{number(point.smoothed)}</td>}
                <td class="number">{exact(point.value)}</td>
                {point.spread && <td class="number">{point.spread.map(number).join(" to ")}</td>}
                {point.logged !== undefined && <td class="number">{duration(point.step)}</td>}
                <td class="number">{point.logged ?? point.step}</td>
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
        <p class="muted">
          {touched && best ? (
            <a href={debugLink(best, rank)}>Debug step {best.logged ?? best.step}</a>
          ) : (
            `Click to debug step ${best?.logged ?? best?.step}. Drag to zoom.`
          )}
        </p>
      </div>
    </>
  );
}
