/**
 * The page's data, as `section.rs` writes it. Times are nanoseconds, and addresses are `0x` and lower-case digits.
 *
 * @typedef {{kind?: "table" | "line" | "record", name: string, thread: number, start: number, end: number | null,
 *   key: string | null, ended_by?: number, replaced?: boolean, address?: string, image?: string,
 *   code?: [string, string][], functions?: string[]}} Life A bar. One without a kind is an entry for debuggers.
 * @typedef {{name: string, thread: number, start: number, end: number}} Band
 * @typedef {{from: number, to: number, kind: "key" | "code" | "image"}} Link
 * @typedef {{colour: string | null, label: string, count: number, drawn: number | null}} LegendItem
 * @typedef {{title: string, items: LegendItem[]}} LegendRow
 * @typedef {{entries: Life[], tests: Band[], links: Link[], end: number, legend: LegendRow[]}} Timeline
 * @typedef {{thread: number, time: number, title: string, brief: string[], full: string[]}} Evidence
 * @typedef {{rule: string, severity: string, count: number, message: string, relation: string | null,
 *   guilty_tests: string[], advice: [string, string][], events: Evidence[], entries: number[]}} Finding
 * @typedef {{guilty: string | null, heading: string | null, details: [string, string][], output: string[],
 *   guilty_tests: string[], findings: Finding[], timeline: Timeline | null}} Section
 * @typedef {{consumer: string, text: string, percent: number | null}} Consumer
 * @typedef {{command: string, summary: string, consumers: Consumer[], notes: string[], sections: Section[]}} Page
 */

/** The thread of whatever happened before jitsan attached to the process. Its times mean nothing. */
export const BEFORE_ATTACH = 0;
/** What stands for a thread in a map's lines and in a dump's records. */
export const MAP_LANE = 2 ** 32 - 2;
export const DUMP_LANE = 2 ** 32 - 1;

/** @returns {Page} */
export function readPage() {
  return JSON.parse(document.getElementById("data")?.textContent ?? "");
}
