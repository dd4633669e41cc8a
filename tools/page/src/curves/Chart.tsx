import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { href } from "../address";
import { type Line, type Range, summary } from "./line";
import { BadBands, Marks } from "./Marks";
import { INSET, Plot } from "./Plot";
import { picture as layOut } from "./picture";
import { type Cursor, Readout, read } from "./Readout";
import { afterKey, zoomTo } from "./zoom";

const DOUBLE_CLICK_MS = 300;

type Props = {
  name: string;
  lines: Line[];
  zoom: Range | null;
  log: boolean;
  rank: number | null;
  width: number;
  height: number;
};

/** A plot with its marks and read-out, worked by pointer or keyboard. */
export function Chart({ name, lines, zoom, log, rank, width, height }: Props) {
  const picture = useMemo(() => layOut(lines, zoom, log), [lines, zoom?.[0], zoom?.[1], log]);
  const [from, to] = picture.range;
  const [cursor, setCursor] = useState<Cursor | null>(null);
  const area = useRef<HTMLDivElement>(null);
  const click = useRef({ x: 0, timer: 0 });
  useEffect(() => () => clearTimeout(click.current.timer), []);

  const overlays = useMemo(() => {
    const props = { lines, picture, width: width - picture.gutter - INSET.right };
    return (
      <>
        <BadBands {...props} />
        <Marks {...props} />
      </>
    );
  }, [picture, width]);

  const pointedAt = (event: MouseEvent): Cursor | null => {
    const box = area.current?.getBoundingClientRect();
    if (!box || event.clientX < box.left - 4 || event.clientY > box.bottom) return null;
    const x = Math.min(Math.max((event.clientX - box.left) / box.width, 0), 1);
    return { step: from + x * (to - from), height: (box.bottom - event.clientY) / box.height };
  };
  const debug = (at: Cursor | null) => {
    const point = at && read(lines, picture, at).best;
    if (point)
      location.hash = href("debugger", { run: point.line.run.name, step: point.step, rank });
  };
  const onClick = (event: MouseEvent) => {
    clearTimeout(click.current.timer);
    const dragged = Math.abs(event.clientX - click.current.x) >= 4;
    if (dragged || (event.target as Element).closest("a")) return;
    if (event.detail > 1) return zoomTo(null);
    const at = pointedAt(event);
    click.current.timer = setTimeout(() => debug(at), DOUBLE_CLICK_MS);
  };
  const onKeyDown = (event: KeyboardEvent) => {
    if (event.target !== event.currentTarget || event.ctrlKey || event.metaKey || event.altKey)
      return;
    const range = afterKey(event.key, picture.range);
    if (range !== undefined) {
      setCursor(null);
      zoomTo(range, true);
    } else if (event.key === "," || event.key === ".") {
      const stride = Math.ceil((to - from) / 100) * (event.key === "," ? -1 : 1);
      const step = cursor ? Math.round(cursor.step) + stride : stride < 0 ? to : from;
      setCursor({ step: Math.min(Math.max(step, from), to), height: cursor?.height ?? 1 });
    } else if (event.key === "Enter") debug(cursor);
    else if (event.key === "Escape") setCursor(null);
    else return;
    event.preventDefault();
  };

  return (
    <div
      class="chart"
      role="application"
      aria-roledescription="chart"
      aria-label={summary(name, lines, zoom)}
      aria-describedby="chart-keys"
      // biome-ignore lint/a11y/noNoninteractiveTabindex: the chart takes keys
      tabIndex={0}
      onKeyDown={onKeyDown}
      onClick={onClick}
      onPointerDown={(event) => {
        click.current.x = event.clientX;
      }}
      onPointerMove={(event) => setCursor(event.buttons ? null : pointedAt(event))}
      onPointerLeave={() => setCursor(null)}
      onBlur={() => setCursor(null)}
    >
      <Plot picture={picture} width={width} height={height} onZoom={zoomTo} />
      <div
        class="overlay"
        ref={area}
        style={{ inset: `${INSET.top}px ${INSET.right}px ${INSET.bottom}px ${picture.gutter}px` }}
      >
        {overlays}
        {log && picture.scale.ticks.length === 0 && (
          <p class="muted">A log scale needs values above 0.</p>
        )}
        {cursor && area.current && (
          <Readout
            lines={lines}
            picture={picture}
            cursor={cursor}
            area={area.current.getBoundingClientRect()}
          />
        )}
      </div>
    </div>
  );
}
