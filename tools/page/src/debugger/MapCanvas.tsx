// The map's cells, with their axis and read-out. Only the rows in sight are drawn.

import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { change } from "../address";
import { number, plural } from "../format";
import { type Cell, paint } from "./paint";
import type { Scale } from "./scale";
import type { LayerGrid } from "./types";
import { label, type View } from "./view";

const clamp = (value: number, low: number, high: number) => Math.max(low, Math.min(high, value));

function find(
  grid: LayerGrid,
  it: { name: string | null; slot: number; step: number | null } | null,
): Cell {
  const step = it?.step ?? grid.steps?.[1] ?? -1;
  const shown = step <= (grid.columns[grid.columns.length - 1]?.last ?? -1);
  return {
    row: grid.rows.findIndex((row) => row.name === it?.name && row.slot === it.slot),
    column: shown ? grid.columns.filter((column) => column.first <= step).length - 1 : -1,
  };
}

/** Round steps for the axis, each with the column that holds it, far enough apart to be read. */
function ticks(columns: LayerGrid["columns"], columnWidth: number) {
  const [first, last] = [columns[0]?.first ?? 0, columns[columns.length - 1]?.last ?? 0];
  const room = 28 + 8 * `${last}`.length;
  const least = Math.max(1, ((last - first + 1) * room) / (columns.length * columnWidth));
  const power = 10 ** Math.floor(Math.log10(least));
  const gap = power * ([1, 2, 5].find((it) => it * power >= least) ?? 10);
  const found: { index: number; step: number }[] = [];
  for (const [index, column] of columns.entries()) {
    const step = Math.floor(column.last / gap) * gap;
    const since = (index - (found[found.length - 1]?.index ?? -Infinity)) * columnWidth;
    if (step >= column.first && since > room * 0.7) found.push({ index, step });
  }
  // Steps that were recorded sparsely may include no round one.
  return found.length > 1 ? found : [{ index: 0, step: first }];
}

function useSize(box: { current: HTMLElement | null }) {
  const [size, setSize] = useState({ width: 0, height: 0 });
  useLayoutEffect(() => {
    const it = box.current;
    if (!it) return;
    const observer = new ResizeObserver(() =>
      setSize({ width: it.clientWidth, height: it.clientHeight }),
    );
    observer.observe(it);
    return () => observer.disconnect();
  }, []);
  return size;
}

/** Draws again when the page's colours change. */
function useThemeChange(redraw: () => void) {
  useEffect(() => {
    const [system, observer] = [
      matchMedia("(prefers-color-scheme: dark)"),
      new MutationObserver(redraw),
    ];
    system.addEventListener("change", redraw);
    observer.observe(document.documentElement, { attributeFilter: ["data-theme"] });
    return () => {
      system.removeEventListener("change", redraw);
      observer.disconnect();
    };
  });
}

export function MapCanvas(props: {
  view: View;
  grid: LayerGrid;
  scale: Scale | null;
  kind: string;
  at: number | null;
}) {
  const { view, grid, scale } = props;
  const { rows, columns } = grid;
  const box = useRef<HTMLDivElement>(null);
  const canvas = useRef<HTMLCanvasElement>(null);
  const { width, height } = useSize(box);
  const [hover, setHover] = useState<Cell | null>(null);
  const [anchor, setAnchor] = useState<Cell | null>(null);

  const bad = useMemo(
    () => new Map(grid.bad.map(([row, column, step]) => [row * columns.length + column, step])),
    [grid],
  );
  const longest = useMemo(() => Math.max(...rows.map((it) => label(it).length)), [grid]);
  const gutter = Math.round(clamp(longest * 6.7 + 16, 64, width * 0.36));
  const rowHeight = clamp(Math.floor(height / rows.length), 15, 36);
  const columnWidth = (width - gutter - 4) / columns.length;
  const selected = find(grid, view);
  const firstBad = find(grid, grid.first_bad?.rank === view.rank ? grid.first_bad : null);
  const dragged: [number, number] | null =
    anchor && hover && Math.abs(anchor.column - hover.column) * columnWidth > 6
      ? [anchor.column, hover.column]
      : null;

  function draw() {
    if (!canvas.current || !box.current || width === 0) return;
    const picture = { grid, scale, bad, selected, firstBad, hover, dragged };
    paint(
      canvas.current,
      { width, height, gutter, rowHeight, columnWidth },
      box.current.scrollTop,
      picture,
    );
  }
  const target = selected.row >= 0 ? selected.row : firstBad.row;
  useLayoutEffect(() => {
    const [it, top] = [box.current, target * rowHeight];
    if (
      it &&
      height > 0 &&
      target >= 0 &&
      (top < it.scrollTop || top + rowHeight > it.scrollTop + height)
    ) {
      it.scrollTop = top - height / 2;
    }
  }, [target, height, view.step]);
  useLayoutEffect(draw);
  useThemeChange(draw);

  const badStep = (it: Cell) => bad.get(it.row * columns.length + it.column);
  function select(it: Cell, replace: boolean) {
    const [row, column] = [rows[it.row], columns[it.column]];
    if (!row || !column) return;
    const step = it.column === selected.column && badStep(it) === undefined ? view.step : null;
    const place = {
      name: row.name,
      slot: row.slot || null,
      rank: view.rank || null,
      kind: props.kind,
    };
    change(
      {
        ...place,
        step: step ?? badStep(it) ?? column.last,
        ...(row.name !== view.name && { slice: null }),
      },
      { replace },
    );
  }

  function under(event: PointerEvent): Cell {
    const row = Math.floor((event.offsetY + (box.current?.scrollTop ?? 0)) / rowHeight);
    const column = Math.floor((event.offsetX - gutter) / columnWidth);
    const onLabel = column < 0 && !anchor && selected.column >= 0;
    return { row, column: onLabel ? selected.column : clamp(column, 0, columns.length - 1) };
  }

  function release() {
    if (dragged)
      change({
        from: columns[Math.min(...dragged)]?.first,
        to: columns[Math.max(...dragged)]?.last,
      });
    else if (anchor) select(anchor, false);
    setAnchor(null);
  }

  function press(event: KeyboardEvent) {
    const page = Math.floor(height / rowHeight);
    const [down, right] =
      {
        ArrowUp: [-1, 0],
        ArrowDown: [1, 0],
        ArrowLeft: [0, -1],
        ArrowRight: [0, 1],
        PageUp: [-page, 0],
        PageDown: [page, 0],
        Home: [0, -Infinity],
        End: [0, Infinity],
      }[event.key] ?? [];
    if (down === undefined || right === undefined || event.altKey || event.ctrlKey || event.metaKey)
      return;
    event.preventDefault();
    setHover(null);
    const row = clamp(selected.row + down, 0, rows.length - 1);
    select({ row, column: clamp(selected.column + right, 0, columns.length - 1) }, true);
  }

  const read = hover && rows[hover.row] ? hover : selected;
  const [row, column] = [rows[read.row], columns[read.column]];
  const value = grid.values[read.row]?.[read.column] ?? null;
  const centre = (index: number) => ({ left: `${gutter + (index + 0.5) * columnWidth}px` });
  const standing =
    props.at === null ? -1 : find(grid, { name: null, slot: 0, step: props.at }).column;

  return (
    <>
      <div class="dbg-axis" aria-hidden="true">
        <span class="dbg-axis-title">Step</span>
        {width > 0 &&
          ticks(columns, columnWidth).map(({ index, step }) => (
            <span key={step} style={centre(index)}>
              {step}
            </span>
          ))}
        {standing >= 0 && (
          <i style={centre(standing)} title={`The debugger is at step ${props.at}`} />
        )}
      </div>
      <div
        class="dbg-cells"
        ref={box}
        role="application"
        aria-label="Map of layers against steps; the arrow keys select a cell"
        // biome-ignore lint/a11y/noNoninteractiveTabindex: the arrow keys work here
        tabIndex={0}
        onScroll={draw}
        onKeyDown={press}
      >
        <div style={{ height: `${Math.max(rows.length * rowHeight, height)}px` }}>
          <canvas
            ref={canvas}
            style={{ width: `${width}px`, height: `${height}px` }}
            onPointerMove={(event) => setHover(under(event))}
            onPointerLeave={() => setHover(null)}
            onPointerDown={(event) => {
              if (event.button !== 0) return;
              event.currentTarget.setPointerCapture(event.pointerId);
              setAnchor(under(event));
            }}
            onPointerUp={release}
            onPointerCancel={() => setAnchor(null)}
          />
        </div>
      </div>
      <output class="dbg-readout" aria-label="Cell">
        {row && column ? (
          <>
            <span class="dbg-name clipped">{label(row)}</span>
            <span>
              {column.first === column.last
                ? `step ${column.first}`
                : `steps ${column.first}–${column.last}`}
            </span>
            {badStep(read) === undefined ? (
              <strong>{value === null ? "not recorded" : number(value)}</strong>
            ) : (
              <strong class="dbg-trouble">NaN or infinite</strong>
            )}
          </>
        ) : null}
        <span class="muted dbg-hint">{plural(rows.length, "row")} · drag to zoom</span>
      </output>
    </>
  );
}
