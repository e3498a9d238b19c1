/** Small pieces of text that several parts of the page need. */

import { BEFORE_ATTACH, DUMP_LANE, MAP_LANE } from "./data.js";

/** @param {number} nanoseconds @param {number} [step] the smallest difference that must show */
export function duration(nanoseconds, step = 1000) {
  const [unit, name] = step >= 1e8 ? [1e9, "s"] : [1e6, "ms"];
  const digits = Math.min(6, Math.max(0, Math.ceil(Math.log10(unit / step))));
  return `${(nanoseconds / unit).toFixed(digits)} ${name}`;
}

/** @param {number} thread */
export function laneName(thread) {
  const names = { [BEFORE_ATTACH]: "before attach", [MAP_LANE]: "perf map", [DUMP_LANE]: "jitdump" };
  return /** @type {Record<number, string | undefined>} */ (names)[thread] ?? `thread ${thread}`;
}

/** "thread 2 at 1.250 ms". @param {number} thread @param {number} time */
export function moment(thread, time) {
  return thread === BEFORE_ATTACH ? laneName(thread) : `${laneName(thread)} at ${duration(time)}`;
}

/** "2a" is the first event of finding 2. @param {number} findingNumber @param {number} eventIndex */
export function markName(findingNumber, eventIndex) {
  return `${findingNumber}${String.fromCharCode("a".charCodeAt(0) + eventIndex)}`;
}
