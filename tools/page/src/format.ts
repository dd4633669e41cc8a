import type { Float } from "./api";

/** A measurement in four significant digits; whole numbers stay exact up to a billion. */
export function number(value: Float | null | undefined): string {
  if (value === null || value === undefined) return "–";
  const x = Number(value);
  if (Number.isNaN(x)) return "NaN";
  if (!Number.isFinite(x)) return x > 0 ? "inf" : "-inf";
  const size = Math.abs(x);
  if (Number.isInteger(x) && size < 1e9) return String(x);
  if (size >= 1e6 || size < 1e-3) return x.toExponential(2).replace(/\.?0*e\+?/, "e");
  return size >= 1e4 ? x.toFixed(0) : String(Number(x.toPrecision(4)));
}

export function bytes(count: number): string {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), units.length - 1);
  return power === 0 ? `${count} B` : `${(count / 1024 ** power).toFixed(1)} ${units[power]}`;
}

/** "1 run", "2 runs". */
export function plural(count: number, noun: string): string {
  return `${count.toLocaleString("en-US")} ${noun}${count === 1 ? "" : "s"}`;
}
