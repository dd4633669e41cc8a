// What the server says of media.
export type Names = { media: { name: string; kind: string }[] };
export type Value = { step: number; kind: string; caption: string; time: number };
export type Bins = { edges: number[]; counts: number[] };
export type Series = { values: Value[]; histograms: (Bins & { step: number })[] };
/** A number that JSON cannot hold comes as text in an object. */
export type Cell = string | number | boolean | null | { number: string };
export type Table = { columns: string[]; rows: Cell[][] };
