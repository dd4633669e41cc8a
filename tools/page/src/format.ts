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
  if (size >= 1e3) return x.toFixed(0);
  // An accuracy of 0.99995 must not read as 1.
  const rounded = [4, 5, 6, 7, 8, 9].map((digits) => Number(x.toPrecision(digits)));
  return String(rounded.find((it) => !Number.isInteger(it)) ?? Math.round(x));
}

/** All the digits that tell a value from its neighbours: as a float32, if it is one. */
export function exact(value: Float | null | undefined): string {
  if (typeof value !== "number") return number(value);
  if (Number.isSafeInteger(value)) return String(value);
  const short = [6, 7, 8, 9].map((digits) => Number(value.toPrecision(digits)));
  return String(short.find((it) => Math.fround(it) === value) ?? value);
}

/** Microseconds as "1.5 s", "2 min 30 s" or "3 h 20 min". */
export function duration(microseconds: number): string {
  const seconds = microseconds / 1e6;
  if (seconds < 60) return `${Number(seconds.toFixed(3))} s`;
  const [large, small, units] = seconds < 3600 ? [60, 1, ["min", "s"]] : [3600, 60, ["h", "min"]];
  const rest = Math.floor((seconds % large) / small);
  return `${Math.floor(seconds / large)} ${units[0]}${rest ? ` ${rest} ${units[1]}` : ""}`;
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

/** A path as one word of a shell command, whatever it holds. */
export function quoted(path: string): string {
  const word = path.startsWith("-") ? `./${path}` : path;
  return /^[\w./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}
