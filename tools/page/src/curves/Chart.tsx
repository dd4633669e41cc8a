import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { type Cursor, debugLink, neighbour, read } from "./cursor";
import { type Line, type Range, summary } from "./line";
import { BadBands, Marks } from "./Marks";
import { INSET, Plot } from "./Plot";
import { picture as layOut } from "./picture";
import { Readout } from "./Readout";
import { afterKey, zoomTo } from "./zoom";

/** Longer than the 500 ms that systems allow between the two clicks by default. */
const DOUBLE_CLICK_MS = 650;
/** How far beside a spike the pointer may be. */
const SLACK_PIXELS = 4;

type Props = {
  name: string;
  lines: Line[];
  zoom: Range | null;
  log: boolean;
  rank: number | null;
  width: number;
  height: number;
  /** Asks for every point near a step. */
  wantDetail(step: number): void;
};

/** A plot with its marks and read-out, worked by pointer or keyboard. */
export function Chart({ name, lines, zoom, log, rank, width, height, wantDetail }: Props) {
  const picture = useMemo(() => layOut(lines, zoom, log), [lines, zoom?.[0], zoom?.[1], log]);
  const [from, to] = picture.range;
  const [cursor, setCursor] = useState<Cursor | null>(null);
  const area = useRef<HTMLDivElement>(null);
  const [touched, setTouched] = useState(false);
  const press = useRef({ x: 0, at: null as Cursor | null, timer: 0, isSecond: false });
  useEffect(() => () => clearTimeout(press.current.timer), []);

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
    const height = (box.bottom - event.clientY) / box.height;
    return {
      step: from + x * (to - from),
      height,
      slack: (SLACK_PIXELS * (to - from)) / box.width,
    };
  };
  const debug = (at: Cursor | null) => {
    const point = at && read(lines, picture, at).best;
    if (point) location.hash = debugLink(point, rank);
  };
  const isOnLink = (event: Event) => (event.target as Element).closest("a") !== null;
  // A click has only whole pixels, so it acts on the place of its press, which the read-out showed.
  const onPointerDown = (event: PointerEvent) => {
    if (isOnLink(event)) return;
    const { timer } = press.current;
    clearTimeout(timer);
    press.current = { x: event.clientX, at: pointedAt(event), timer: 0, isSecond: timer !== 0 };
    setTouched(event.pointerType === "touch");
    if (event.pointerType === "touch") setCursor(press.current.at);
  };
  const onClick = (event: MouseEvent) => {
    const { x, at, isSecond } = press.current;
    if (Math.abs(event.clientX - x) >= 4 || isOnLink(event) || touched) return;
    if (isSecond || event.detail > 1) return zoomTo(null);
    press.current.timer = setTimeout(() => {
      press.current.timer = 0;
      debug(at);
    }, DOUBLE_CLICK_MS);
  };
  const moveCursor = (side: 1 | -1, inStrides: boolean) => {
    const at = cursor && read(lines, picture, cursor).best?.step;
    let step = side < 0 ? to : from;
    if (cursor && inStrides) step = Math.round(cursor.step) + side * Math.ceil((to - from) / 100);
    else if (cursor) step = neighbour(lines, cursor.slack > 0 ? (at ?? step) : cursor.step, side);
    step = Math.min(Math.max(step, from), to);
    setCursor({ step, height: cursor?.height ?? 1, slack: 0 });
    const isWhole = ({ curve: { steps, detailed } }: Line) =>
      detailed?.[0] === steps[0] && detailed?.[1] === steps.at(-1);
    if (!lines.every(isWhole)) wantDetail(step);
  };
  const onKeyDown = (event: KeyboardEvent) => {
    if (event.target !== event.currentTarget || event.ctrlKey || event.metaKey || event.altKey)
      return;
    const range = afterKey(event.key, picture.range);
    if (range !== undefined) {
      setCursor(null);
      zoomTo(range, lines, true);
    } else if ([",", ".", "<", ">"].includes(event.key))
      moveCursor(",<".includes(event.key) ? -1 : 1, "<>".includes(event.key));
    else if (event.key === "Enter") debug(cursor);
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
      onPointerDown={onPointerDown}
      onPointerMove={(event) => {
        if (event.pointerType === "touch") return;
        setTouched(false);
        setCursor(event.buttons ? null : pointedAt(event));
      }}
      onPointerLeave={(event) => event.pointerType === "touch" || setCursor(null)}
      onBlur={(event) =>
        event.currentTarget.contains(event.relatedTarget as Node) || setCursor(null)
      }
    >
      <Plot
        picture={picture}
        width={width}
        height={height}
        onZoom={(range) => zoomTo(range, lines)}
      />
      <div
        class="overlay"
        ref={area}
        style={{ inset: `${INSET.top}px ${INSET.right}px ${INSET.bottom}px ${picture.gutter}px` }}
      >
        {overlays}
        {picture.omission && (
          <p class={picture.scale.ticks.length > 0 ? "muted" : "muted alone"}>{picture.omission}</p>
        )}
        {cursor && area.current && (
          <Readout
            lines={lines}
            picture={picture}
            cursor={cursor}
            rank={rank}
            touched={touched}
            area={area.current.getBoundingClientRect()}
          />
        )}
      </div>
    </div>
  );
}
