/**
 * Says in words what is known of an entry.
 *
 * @import {Life, Timeline} from "./data.js"
 */

import { BEFORE_ATTACH } from "./data.js";
import { element } from "./dom.js";
import { duration, moment } from "./words.js";

/** What each kind of link says of its later entry, and of its earlier one. */
const CLASH_WORDS = {
  key: ["reuses the key of", "key reused by"],
  code: ["lies over the code of", "code overlapped by"],
  image: ["repeats the image of", "image repeated by"],
};
/** An image may have a range of code for each of thousands of functions. */
const RANGES_SHOWN = 4;

/** When an entry came and went. @param {Life} entry */
export function lifeStory({ kind, thread, start, end, ended_by, replaced }) {
  if (kind === "line" || kind === "record") {
    const [what, fate] = kind === "line" ? ["a map line", "lost"] : ["a dump record", "replaced or lost"];
    return `${what}, from about ${duration(start)}${end === null ? "" : `, ${fate} at about ${duration(end)}`}`;
  }
  const came = thread === BEFORE_ATTACH ? "listed before attach" : `registered by ${moment(thread, start)}`;
  const went = kind === "table" ? "deregistered" : "unregistered";
  if (end === null) return `${came}, never ${went}`;
  const when = ended_by === undefined || ended_by === thread ? `at ${duration(end)}` : `by ${moment(ended_by, end)}`;
  return `${came}, ${replaced ? "replaced by a second registration" : went} ${when}`;
}

/**
 * The test that a thread is in at a time, give or take `slack`.
 *
 * @param {Timeline} timeline @param {number} thread @param {number} time
 */
export function testAt(timeline, thread, time, slack = 0) {
  return timeline.tests.find((it) => it.thread === thread && it.start - slack <= time && time <= it.end + slack)?.name;
}

/** @param {Timeline} timeline @param {number} index */
export function entryDetails(timeline, index) {
  const entry = timeline.entries[index];
  const ranges = (entry.code ?? []).map(([start, end]) => `${start}–${end}`);
  const moreRanges = ranges.length > RANGES_SHOWN ? ` and ${ranges.length - RANGES_SHOWN} more` : "";
  const clashes = timeline.links.filter((link) => link.from === index || link.to === index);
  const facts = [
    ["test", testAt(timeline, entry.thread, entry.start)],
    ["key", entry.key],
    [entry.kind ?? "entry", entry.address],
    ["image", entry.image],
    ["code", ranges.slice(0, RANGES_SHOWN).join(", ") + moreRanges],
    ["functions", entry.functions?.join(", ")],
    ...clashes.map(({ from, to, kind }) => [
      CLASH_WORDS[kind][to === index ? 0 : 1],
      timeline.entries[to === index ? from : to].name,
    ]),
  ];
  const list = element("p", "facts");
  for (const [label, text] of facts) {
    if (text) list.append(element("span", "", element("span", "note", `${label} `), text), " ");
  }
  return [element("p", "", element("b", "", entry.name), `: ${lifeStory(entry)}`), list];
}
