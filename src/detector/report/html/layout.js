/**
 * Gives each thread a lane, and each entry a row in it. No zoom changes these.
 *
 * @import {Timeline} from "./data.js"
 * @typedef {{thread: number, rowCount: number}} Lane
 * @typedef {{lanes: Lane[], rows: number[], order: number[]}} Layout
 *   `rows` has each entry's row. `order` has the entries lane by lane, as the keyboard goes through them.
 */

/** Looking for room in only the newest rows keeps the layout linear when most entries stay. */
const ROWS_SEARCHED = 64;

/** @param {Timeline} timeline @param {{thread: number}[]} events whose threads need lanes too @returns {Layout} */
export function layOut({ entries, tests }, events) {
  const threads = [...new Set([entries, tests, events].flat().map((item) => item.thread))].sort((a, b) => a - b);
  /** When each row of each thread's lane is free again. */
  const rowEnds = new Map(threads.map((thread) => [thread, /** @type {number[]} */ ([])]));
  const rows = entries.map(() => 0);
  // Entries come before tables in the data, and share their lanes.
  for (const index of [...entries.keys()].sort((a, b) => entries[a].start - entries[b].start)) {
    const entry = entries[index];
    const ends = rowEnds.get(entry.thread) ?? [];
    let row = Math.max(0, ends.length - ROWS_SEARCHED);
    while (row < ends.length && ends[row] > entry.start) row++;
    ends[row] = entry.end ?? Number.POSITIVE_INFINITY;
    rows[index] = row;
  }
  const lanes = [...rowEnds].map(([thread, ends]) => ({ thread, rowCount: ends.length }));
  return { lanes, rows, order: [...entries.keys()].sort((a, b) => entries[a].thread - entries[b].thread) };
}
