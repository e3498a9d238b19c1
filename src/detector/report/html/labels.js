/**
 * Puts the open findings' marks, and the names of their entries, over the canvas.
 *
 * No label covers another. One whose place is out of view waits at the edge, with an arrow that points there.
 *
 * @import {Scene} from "./paint.js"
 * @import {Viewport} from "./viewport.js"
 * @typedef {{x: number, y: number, width: number, height: number}} Box
 */

import { element } from "./dom.js";
import { AXIS, clamp, GUTTER, ROW } from "./viewport.js";
import { markName, moment } from "./words.js";

/** A label that is in the way moves sideways in steps of this many pixels, and only then to these other rows. */
const NUDGE = 4;
const NEARBY_ROWS = [0, 1, -1, 2, -2];

/** @param {HTMLElement} layer @param {Scene} scene */
export function showLabels(layer, { timeline, rows, viewport, open }) {
  layer.replaceChildren();
  /** @type {Box[]} */
  const taken = [];
  /** @param {HTMLElement} label @param {number} x @param {number} y */
  const place = (label, x, y) => {
    layer.append(label);
    // The extra pixel allows for rounding, and keeps neighbours apart.
    const box = findRoom({ x, y, width: label.offsetWidth + 1, height: label.offsetHeight + 1 }, taken, viewport);
    taken.push(box);
    label.style.translate = `${box.x}px ${box.y}px`;
  };

  for (const [number, finding] of open) {
    finding.events.forEach(({ thread, time, title }, index) => {
      const strip = viewport.strips.get(thread);
      if (!strip) return;
      const [x, top] = [viewport.x(time), strip.top - viewport.scroll];
      const pointer = arrow({ x, y: top, width: 0, height: strip.height }, viewport);
      const mark = element("span", "mark", markName(number, index), pointer);
      mark.title = `${moment(thread, time)} ${title}`;
      place(mark, x, top);
    });
  }
  for (const index of new Set([...open.values()].flatMap((finding) => finding.entries))) {
    const { name, thread, start, end } = timeline.entries[index];
    const [x, y] = [viewport.x(start), viewport.middle(thread, rows[index])];
    if (y === undefined) continue;
    const width = end === null ? Number.POSITIVE_INFINITY : viewport.x(end) - x;
    const label = element("span", "name", name, arrow({ x, y, width, height: 0 }, viewport));
    // The name stands aside from a short bar, which it would hide.
    place(label, x + (width < 200 ? Math.max(width, 6) + 4 : 2), y - ROW / 2);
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
