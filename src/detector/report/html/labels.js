/**
 * Puts the open findings' marks, and the names of their entries and of the guilty tests, over the canvas.
 *
 * No label covers another, or an open finding's link. One whose place is out of view waits at the edge, with an arrow that points there.
 *
 * @import {Scene} from "./paint.js"
 * @import {Viewport} from "./viewport.js"
 * @typedef {{x: number, y: number, width: number, height: number}} Box
 */

import { element } from "./dom.js";
import { openLinkLines } from "./paint.js";
import { AXIS, clamp, GUTTER, ROW } from "./viewport.js";
import { markName, moment } from "./words.js";

/** A label that is in the way moves sideways in steps of this many pixels, and only then to these other rows. */
const NUDGE = 4;
const NEARBY_ROWS = [0, 1, -1, 2, -2];

/** @param {HTMLElement} layer @param {Scene} scene */
export function showLabels(layer, scene) {
  const { timeline, rows, viewport, open, guilty } = scene;
  layer.replaceChildren();
  const links = openLinkLines(scene).map(({ x, top, bottom }) => ({
    x: x - 3,
    y: top - 3,
    width: 7,
    height: bottom - top + 6,
  }));
  /** @type {Box[]} */
  const taken = [...links];
  /** @param {HTMLElement} label @param {number} x @param {number} y */
  const place = (label, x, y) => {
    layer.append(label);
    // The extra pixel allows for rounding, and keeps neighbours apart.
    const box = findRoom({ x, y, width: label.offsetWidth + 1, height: label.offsetHeight + 1 }, taken, viewport);
    taken.push(box);
    label.style.translate = `${box.x}px ${box.y}px`;
  };

  const marks = [...open].flatMap(([number, finding]) =>
    finding.events.flatMap(({ thread, time, title }, index) => {
      const strip = viewport.strips.get(thread);
      if (!strip) return [];
      const [x, y] = [viewport.x(time), strip.top - viewport.scroll];
      const pointer = arrow({ x, y, width: 0, height: strip.height }, viewport);
      const label = element("span", "mark", markName(number, index), pointer);
      label.title = `${moment(thread, time)} ${title}`;
      layer.append(label);
      return [{ label, time, x, y, width: label.offsetWidth + 1 }];
    }),
  );
  spreadInOrder(marks, links, viewport);
  for (const { label, x, y } of marks) place(label, x, y);
  for (const index of new Set([...open.values()].flatMap((finding) => finding.entries))) {
    const { name, thread, start, end } = timeline.entries[index];
    const [x, y] = [viewport.x(start), viewport.middle(thread, rows[index])];
    if (y === undefined) continue;
    const width = end === null ? Number.POSITIVE_INFINITY : viewport.x(end) - x;
    const label = element("span", "name", name, arrow({ x, y, width, height: 0 }, viewport));
    // The name stands aside from a short bar, which it would hide.
    place(label, x + (width < 200 ? Math.max(width, 6) + 4 : 2), y - ROW / 2);
  }
  for (const { name, thread, start, end } of guilty) {
    const [strip, x] = [viewport.strips.get(thread), viewport.x(start)];
    if (!strip || viewport.x(end) < GUTTER || x > viewport.width) continue;
    const y = strip.top - viewport.scroll;
    if (y + strip.height > AXIS && y < viewport.height) place(element("b", "name test", name), x, y);
  }
}

/**
 * Moves marks sideways until they are in view, clear of one another and of the links, and still in the order of time.
 *
 * @param {{time: number, x: number, width: number}[]} marks @param {Box[]} links @param {Viewport} viewport
 */
function spreadInOrder(marks, links, viewport) {
  const byTime = [...marks].sort((a, b) => a.time - b.time);
  const obstacles = [...links].sort((a, b) => a.x - b.x);
  const crosses = (/** @type {{x: number, width: number}} */ mark, /** @type {Box} */ link) =>
    mark.x < link.x + link.width && link.x < mark.x + mark.width;
  let left = GUTTER;
  for (const mark of byTime) {
    mark.x = Math.round(Math.max(mark.x, left));
    for (const link of obstacles) if (crosses(mark, link)) mark.x = link.x + link.width;
    left = mark.x + mark.width;
  }
  let right = viewport.width;
  obstacles.reverse();
  for (const mark of byTime.reverse()) {
    mark.x = Math.min(mark.x, right - mark.width);
    for (const link of obstacles) if (crosses(mark, link)) mark.x = link.x - mark.width;
    right = mark.x;
  }
}

/** Points to a box that is out of view. @param {Box} box @param {Viewport} viewport */
function arrow({ x, y, width, height }, viewport) {
  if (x + width < GUTTER) return " ←";
  if (x > viewport.width) return " →";
  if (y + height < AXIS) return " ↑";
  return y > viewport.height ? " ↓" : "";
}

/** The nearest free place in view. @param {Box} box @param {Box[]} taken @param {Viewport} viewport */
function findRoom({ x, y, width, height }, taken, viewport) {
  const inView = (/** @type {number} */ left, /** @type {number} */ top) => ({
    x: Math.round(clamp(left, GUTTER, viewport.width - width)),
    y: Math.round(clamp(top, AXIS, viewport.height - height)),
    width,
    height,
  });
  const wanted = inView(x, y);
  for (const row of NEARBY_ROWS) {
    for (let distance = 0; distance < viewport.width; distance += NUDGE) {
      for (const sign of [1, -1]) {
        const moved = inView(wanted.x + sign * distance, wanted.y + row * height);
        if (!taken.some((other) => overlap(moved, other))) return moved;
      }
    }
  }
  return wanted;
}

/** @param {Box} a @param {Box} b */
function overlap(a, b) {
  return a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;
}
