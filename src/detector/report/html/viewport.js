/**
 * Says which part of a timeline is in view, and converts between times, rows and the pixels of the canvas.
 *
 * @import {Lane} from "./layout.js"
 * @typedef {{top: number, height: number, rowHeight: number}} Strip Where a lane is, before scrolling.
 */

/** The width of the lanes' names, and the height of the time axis. */
export const GUTTER = 88;
export const AXIS = 22;
/** The height of a row that can be read. */
export const ROW = 15;
/** The room above a lane's rows, for marks and the names of tests, and the room below them. */
const LANE_HEAD = 18;
const LANE_FOOT = 4;
const SHORTEST_SPAN = 1000;

/** @param {number} value @param {number} low @param {number} high */
export function clamp(value, low, high) {
  return Math.max(low, Math.min(high, value));
}

export class Viewport {
  /** @param {Lane[]} lanes @param {number} end the time of the last event */
  constructor(lanes, end) {
    this.allLanes = lanes;
    this.lanes = lanes;
    // The margins keep the first and the last event off the edges.
    this.earliest = Math.max(end, SHORTEST_SPAN) * -0.01;
    this.total = Math.max(end, SHORTEST_SPAN) * 1.07;
    this.from = this.earliest;
    this.span = this.total;
    /** At 1, the lanes are squeezed into the view as far as they can be. */
    this.rowZoom = 1;
    this.scroll = 0;
    this.width = GUTTER + 1;
    this.height = 0;
    this.contentHeight = 0;
    /** @type {Map<number, Strip>} */
    this.strips = new Map();
  }

  /** The height of all lanes with readable rows. */
  fullHeight() {
    return this.allLanes.reduce((sum, lane) => sum + LANE_HEAD + lane.rowCount * ROW + LANE_FOOT, AXIS);
  }

  /** @param {number} width @param {number} height */
  resize(width, height) {
    const wereReadable = this.rowZoom > 1 && [...this.strips.values()].every((strip) => strip.rowHeight >= ROW - 0.01);
    this.width = Math.max(GUTTER + 1, width);
    this.height = height;
    this.setRowZoom(wereReadable ? Number.POSITIVE_INFINITY : this.rowZoom);
  }

  /** @param {number} time */
  x(time) {
    return GUTTER + ((time - this.from) / this.span) * (this.width - GUTTER);
  }

  /** @param {number} x */
  timeAt(x) {
    return this.from + ((x - GUTTER) / (this.width - GUTTER)) * this.span;
  }

  /** The top of a row. @param {Strip} strip @param {number} row */
  y(strip, row) {
    return strip.top + LANE_HEAD + row * strip.rowHeight - this.scroll;
  }

  /** The middle of a row, unless its lane is hidden. @param {number} thread @param {number} row */
  middle(thread, row) {
    const strip = this.strips.get(thread);
    return strip && this.y(strip, row + 0.5);
  }

  /** The lane at a height, and the row there, which need not be whole. @param {number} y */
  rowAt(y) {
    for (const [thread, strip] of this.strips) {
      if (y + this.scroll < strip.top + strip.height) return { thread, row: (y - this.y(strip, 0)) / strip.rowHeight };
    }
    return undefined;
  }

  /** @param {number} from @param {number} span */
  showTimes(from, span) {
    this.span = clamp(span, SHORTEST_SPAN, this.total);
    this.from = clamp(from, this.earliest, this.earliest + this.total - this.span);
  }

  /** @param {number} scroll */
  scrollTo(scroll) {
    this.scroll = clamp(scroll, 0, this.contentHeight - this.height);
  }

  /** @param {number} right @param {number} down pixels by which the picture moves */
  pan(right, down) {
    this.showTimes(this.timeAt(GUTTER - right), this.span);
    this.scrollTo(this.scroll - down);
  }

  /** @param {number} factor @param {number} x stays where it is */
  zoomTime(factor, x) {
    const [time, span] = [this.timeAt(x), clamp(this.span / factor, SHORTEST_SPAN, this.total)];
    this.showTimes(time - ((time - this.from) * span) / this.span, span);
  }

  /** @param {number} factor @param {number} y stays where it is */
  zoomRows(factor, y) {
    const fixed = this.rowAt(y);
    this.setRowZoom(this.rowZoom * factor);
    const strip = fixed && this.strips.get(fixed.thread);
    if (strip) this.scrollTo(this.scroll + this.y(strip, fixed.row) - y);
  }

  /** Whether this many lanes can be in view at once. @param {number} count */
  hasRoomFor(count) {
    return AXIS + count * (LANE_HEAD + ROW + LANE_FOOT) <= this.height;
  }

  /** Squeezes lanes into the view, and hides the others. @param {Set<number>} [threads] all, if not given */
  showLanes(threads) {
    this.lanes = this.allLanes.filter((lane) => threads?.has(lane.thread) ?? true);
    this.scroll = 0;
    this.setRowZoom(1);
  }

  /** Makes the rows readable, and scrolls to one if it is out of view. @param {number} thread @param {number} row */
  showRow(thread, row) {
    if (!this.strips.has(thread)) this.showLanes();
    this.setRowZoom(Number.POSITIVE_INFINITY);
    this.scrollToRow(thread, row);
  }

  /** Scrolls to a row if it is out of view. @param {number} thread @param {number} row */
  scrollToRow(thread, row) {
    const y = this.middle(thread, row);
    if (y === undefined) return;
    if (y < AXIS + ROW || y > this.height - ROW) this.scrollTo(this.scroll + y - (AXIS + this.height) / 2);
  }

  /** @param {number} zoom */
  setRowZoom(zoom) {
    const needs = this.lanes.map((lane) => lane.rowCount * ROW).sort((a, b) => a - b);
    const share = Math.max(ROW, fairShare(needs, this.height - AXIS - needs.length * (LANE_HEAD + LANE_FOOT)));
    this.rowZoom = clamp(zoom, 1, (needs.at(-1) ?? 0) / share);
    this.strips.clear();
    let top = AXIS;
    for (const { thread, rowCount } of this.lanes) {
      const rowHeight = Math.min(ROW, (share * this.rowZoom) / rowCount);
      const height = LANE_HEAD + rowCount * rowHeight + LANE_FOOT;
      this.strips.set(thread, { top, height, rowHeight });
      top += height;
    }
    this.contentHeight = Math.round(top);
    this.scrollTo(this.scroll);
  }
}

/**
 * The most that any one need may take, for all to fit in `room`.
 *
 * @param {number[]} needs rising @param {number} room
 */
function fairShare(needs, room) {
  let left = room;
  for (const [index, need] of needs.entries()) {
    const share = left / (needs.length - index);
    if (need > share) return share;
    left -= need;
  }
  return needs.at(-1) ?? 0;
}
