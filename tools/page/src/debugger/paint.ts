// Draws the visible rows of the map.

import type { Scale } from "./scale";
import type { LayerGrid } from "./types";
import { label } from "./view";

export interface Cell {
  row: number;
  column: number;
}

/** In CSS pixels. */
export interface Layout {
  width: number;
  height: number;
  gutter: number;
  rowHeight: number;
  columnWidth: number;
}

export interface Picture {
  grid: LayerGrid;
  scale: Scale | null;
  /** The first non-finite step of each such cell, by `row * columns + column`. */
  bad: Map<number, number>;
  /** A row or column of -1 is not on the map. */
  selected: Cell;
  firstBad: Cell;
  hover: Cell | null;
  dragged: [number, number] | null;
}

const BAD = "#d93654";

/** Stripes, so that a bad cell does not rest on its colour alone. */
function stripes(pen: CanvasRenderingContext2D): CanvasPattern | string {
  const tile = document.createElement("canvas");
  tile.width = tile.height = 8;
  const it = tile.getContext("2d");
  if (!it) return BAD;
  it.fillStyle = BAD;
  it.fillRect(0, 0, 8, 8);
  it.strokeStyle = "#ffffff50";
  it.stroke(new Path2D("M-1 9L9 -1M-1 1L1 -1M7 9L9 7"));
  return pen.createPattern(tile, "repeat") ?? BAD;
}

/** Keeps the end, which is what tells a layer from its neighbours. */
function shortened(text: string, length: number): string {
  return text.length <= length ? text : `…${text.slice(1 - length)}`;
}

export function paint(canvas: HTMLCanvasElement, layout: Layout, scroll: number, picture: Picture) {
  const { width, height, gutter, rowHeight, columnWidth } = layout;
  const { grid, scale, bad, selected, firstBad, hover, dragged } = picture;
  const pen = canvas.getContext("2d");
  if (!pen) return;
  const ratio = devicePixelRatio;
  [canvas.width, canvas.height] = [Math.round(width * ratio), Math.round(height * ratio)];
  pen.scale(ratio, ratio);
  const style = getComputedStyle(canvas);
  const theme = (name: string) => style.getPropertyValue(`--${name}`);
  const x = (column: number) => Math.round(gutter + column * columnWidth);
  const y = (row: number) => row * rowHeight - Math.round(scroll);
  const striped = stripes(pen);

  pen.textBaseline = "middle";
  pen.textAlign = "right";
  pen.font = `11px ${theme("mono")}`;
  const letters = Math.floor((gutter - 10) / pen.measureText("0").width);
  for (let row = Math.floor(scroll / rowHeight); y(row) < height; row++) {
    const it = grid.rows[row];
    if (!it) break;
    const marked = row === firstBad.row || row === selected.row;
    pen.font = `${marked ? "bold " : ""}11px ${theme("mono")}`;
    pen.fillStyle = theme(
      row === firstBad.row ? "danger" : marked || row === hover?.row ? "text" : "muted",
    );
    pen.fillText(shortened(label(it), letters), gutter - 8, y(row) + rowHeight / 2, gutter - 8);
    for (const [column, value] of (grid.values[row] ?? []).entries()) {
      if (bad.has(row * grid.columns.length + column)) pen.fillStyle = striped;
      else if (value !== null && scale) pen.fillStyle = scale.colour(value);
      else continue;
      pen.fillRect(
        x(column),
        y(row),
        x(column + 1) - x(column) - (columnWidth > 14 ? 1 : 0),
        rowHeight - 1,
      );
    }
  }

  // Black under white shows on every colour of the scale.
  const outline = ({ row, column }: Cell, reach: number, weight: number) => {
    if (row < 0 || column < 0) return;
    for (const [colour, line] of [["#000", weight + 2] as const, ["#fff", weight] as const]) {
      [pen.strokeStyle, pen.lineWidth] = [colour, line];
      pen.strokeRect(
        x(column) - reach,
        y(row) - reach,
        columnWidth + 2 * reach,
        rowHeight - 1 + 2 * reach,
      );
    }
  };
  if (hover) outline(hover, 0, 1);
  outline(selected, 0, 2);
  if (firstBad.row >= 0 && firstBad.column >= 0) {
    outline(firstBad, 1, 3);
    const [middle, size] = [y(firstBad.row) + rowHeight / 2, 66];
    const side = x(firstBad.column) - gutter > size + 12 ? -1 : 1;
    const tip = side < 0 ? x(firstBad.column) - 5 : x(firstBad.column + 1) + 5;
    const flag = new Path2D(`M${tip} ${middle}l${8 * side} -9h${size * side}v18h${-size * side}z`);
    [pen.fillStyle, pen.strokeStyle, pen.lineWidth] = ["#fff", "#000", 1];
    pen.fill(flag);
    pen.stroke(flag);
    [pen.fillStyle, pen.textAlign, pen.font] = [
      "#b3122f",
      "center",
      `bold 11px ${style.fontFamily}`,
    ];
    pen.fillText("First bad", tip + side * (7 + size / 2), middle + 0.5);
  }
  if (dragged) {
    const [from, to] = [Math.min(...dragged), Math.max(...dragged) + 1];
    pen.fillStyle = "#ffffff60";
    pen.fillRect(x(from), 0, x(to) - x(from), height);
  }
}
