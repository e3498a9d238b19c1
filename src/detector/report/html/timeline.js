/**
 * One timeline on the page: its elements, and what the reader has opened, found and pinned in it.
 *
 * @import {Finding, Timeline} from "./data.js"
 */

import { entryDetails, lifeStory, testAt } from "./details.js";
import { button, element } from "./dom.js";
import { showLabels } from "./labels.js";
import { layOut } from "./layout.js";
import { paint } from "./paint.js";
import { AXIS, GUTTER, Viewport } from "./viewport.js";

/** The pointer picks a bar from this many pixels away. */
const REACH = 3;
/** A finding is shown with at least this many nanoseconds on each side, or an eighth of a shorter run. */
const CONTEXT = 2e6;
/** More names of guilty tests than this would hide the picture. */
const NAMED_TESTS = 8;
const HINT =
  "Click a bar to pin it, or use the up and down arrows. Drag to move. Ctrl+wheel zooms time, and Shift+wheel rows.";

export class TimelineView {
  /**
   * @param {Timeline} timeline
   * @param {Finding[]} findings every finding that may be opened
   * @param {string[]} guiltyTests those to blame, besides the findings' own
   */
  constructor(timeline, findings, guiltyTests) {
    const events = findings.flatMap((finding) => finding.events);
    const { lanes, rows, order } = layOut(timeline, events);
    const end = events.reduce((latest, event) => Math.max(latest, event.time), timeline.end);
    this.timeline = timeline;
    const guilty = new Set([...guiltyTests, ...findings.flatMap((finding) => finding.guilty_tests)]);
    // Each name is deleted at its first band.
    this.guilty = timeline.tests.filter((band) => guilty.delete(band.name)).slice(0, NAMED_TESTS);
    this.rows = rows;
    this.order = order;
    this.viewport = new Viewport(lanes, end);
    /** @type {Map<number, Finding>} */
    this.open = new Map();
    /** @type {Set<number> | undefined} */
    this.matches = undefined;
    /** @type {number | undefined} */
    this.pinned = undefined;
    this.isPaintDue = false;

    this.canvas = element("canvas", "");
    this.labels = element("div", "labels");
    // The stage stays put while the box scrolls through the spacer, which is as high as all the lanes.
    this.stage = element("div", "stage", this.canvas, this.labels);
    this.spacer = element("div", "", this.stage);
    this.box = element("div", "lanes", this.spacer);
    this.box.tabIndex = 0;
    this.box.setAttribute("role", "application");
    this.box.setAttribute("aria-label", `Timeline. Entries: ${timeline.entries.length}. Lanes: ${lanes.length}.`);
    this.box.style.setProperty("--full-height", `${this.viewport.fullHeight()}px`);
    this.status = element("p", "status note", HINT);
    this.details = element("div", "pinned");
    this.details.setAttribute("aria-live", "polite");

    this.box.addEventListener("scroll", () => {
      // The box rounds the position that it is given, and taking that back would make a zoom drift.
      if (Math.abs(this.box.scrollTop - this.viewport.scroll) >= 1) this.viewport.scrollTo(this.box.scrollTop);
      this.repaint();
    });
    new ResizeObserver(() => {
      this.stage.style.height = `${this.box.clientHeight}px`;
      this.change((viewport) => {
        viewport.resize(this.box.clientWidth, this.box.clientHeight);
        if (this.pinned !== undefined) viewport.scrollToRow(timeline.entries[this.pinned].thread, rows[this.pinned]);
      });
    }).observe(this.box);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.repaint());
  }

  /** Moves or zooms the view. @param {(viewport: Viewport) => void} move */
  change(move) {
    move(this.viewport);
    this.spacer.style.height = `${this.viewport.contentHeight}px`;
    this.box.scrollTop = this.viewport.scroll;
    this.repaint();
  }

  repaint() {
    if (this.isPaintDue) return;
    this.isPaintDue = true;
    requestAnimationFrame(() => {
      this.isPaintDue = false;
      paint(this.canvas, this);
      showLabels(this.labels, this);
    });
  }

  showWholeRun() {
    this.change((viewport) => {
      viewport.showLanes();
      viewport.showTimes(viewport.earliest, viewport.total);
    });
    this.point();
  }

  /** The point to zoom about: the pinned entry, or else a mark of the latest open finding, or else the middle. */
  focalPoint() {
    const { viewport, timeline, pinned } = this;
    const finding = [...this.open.values()].at(-1);
    const marks = finding?.events.map((event) => viewport.x(event.time)) ?? [];
    // The mark with the nearest neighbour gains most from a closer look.
    const gap = (/** @type {number} */ x) => Math.min(...marks.map((other) => Math.abs(other - x) || Number.MAX_VALUE));
    const xs = [...marks].sort((a, b) => gap(a) - gap(b));
    if (pinned !== undefined) xs.unshift(viewport.x(timeline.entries[pinned].start));
    const entries = [pinned ?? [], finding?.entries ?? []].flat();
    const ys = entries.flatMap((index) => viewport.middle(timeline.entries[index].thread, this.rows[index]) ?? []);
    return {
      x: xs.find((x) => GUTTER <= x && x <= viewport.width) ?? (GUTTER + viewport.width) / 2,
      y: ys.find((y) => AXIS <= y && y <= viewport.height) ?? (AXIS + viewport.height) / 2,
    };
  }

  /**
   * Marks a finding's events and entries, and brings them into view.
   *
   * @param {number} number @param {Finding} finding
   */
  openFinding(number, finding) {
    this.open.set(number, finding);
    this.showFinding(finding);
  }

  /** Takes a finding's marks away, and goes back to the one opened before it. @param {number} number */
  closeFinding(number) {
    this.open.delete(number);
    const latest = [...this.open.values()].at(-1);
    if (latest) return this.showFinding(latest);
    this.change((viewport) => {
      if (viewport.lanes.length < viewport.allLanes.length) viewport.showLanes();
    });
    this.point();
  }

  /** @param {Finding} finding */
  showFinding(finding) {
    // No event stands for the writing of a map line or of a dump record.
    const names = finding.entries
      .map((index) => this.timeline.entries[index])
      .filter((it) => it.kind && it.kind !== "table");
    const times = [...finding.events.map((event) => event.time), ...names.map((name) => name.start)];
    if (times.length === 0) return this.repaint();
    const threadsOf = (/** @type {Finding} */ { events, entries }) =>
      [...events, ...entries.map((index) => this.timeline.entries[index])].map((item) => item.thread);
    const ofAllOpen = new Set([...this.open.values()].flatMap(threadsOf));
    const [first, last] = [Math.min(...times), Math.max(...times)];
    this.change((viewport) => {
      if (viewport.hasRoomFor(viewport.allLanes.length)) viewport.showLanes();
      else viewport.showLanes(viewport.hasRoomFor(ofAllOpen.size) ? ofAllOpen : new Set(threadsOf(finding)));
      const margin = Math.max((last - first) / 2, Math.min(viewport.total / 8, CONTEXT));
      viewport.showTimes(first - margin, last - first + 2 * margin);
    });
    this.point();
  }

  /** Dims every entry but these. @param {number[] | undefined} matches */
  showMatches(matches) {
    this.matches = matches && new Set(matches);
    this.repaint();
  }

  /** Keeps an entry's details under the timeline. @param {number | undefined} index */
  pin(index) {
    this.pinned = index;
    const close = button("", () => {
      this.pin(undefined);
      this.box.focus({ preventScroll: true });
    });
    close.setAttribute("aria-label", "Close");
    this.details.replaceChildren(...(index === undefined ? [] : [close, ...entryDetails(this.timeline, index)]));
    this.repaint();
  }

  /** Pins an entry, and brings it into view in a row that can be read. @param {number} index */
  goTo(index) {
    const { thread, start } = this.timeline.entries[index];
    this.pin(index);
    this.change((viewport) => {
      viewport.showRow(thread, this.rows[index]);
      const x = viewport.x(start);
      if (x < GUTTER || x > viewport.width - GUTTER) viewport.showTimes(start - viewport.span / 3, viewport.span);
    });
    this.point();
  }

  /** Goes to a later or an earlier entry than the pinned one, and stops at the ends. @param {number} distance */
  step(distance) {
    const place = this.pinned === undefined ? -1 : this.order.indexOf(this.pinned);
    this.goTo(this.order[Math.max(0, Math.min(this.order.length - 1, place + distance))]);
  }

  /** The entry whose bar is nearest to a point, if one is within reach. @param {number} x @param {number} y */
  entryAt(x, y) {
    const { viewport } = this;
    const thread = viewport.rowAt(y)?.thread;
    const strip = thread === undefined ? undefined : viewport.strips.get(thread);
    if (!strip || x < GUTTER || y < AXIS) return undefined;
    /** @type {number | undefined} */
    let nearest;
    let least = REACH;
    this.timeline.entries.forEach((entry, index) => {
      if (entry.thread !== thread) return;
      const top = viewport.y(strip, this.rows[index]);
      const right = entry.end === null ? x : viewport.x(entry.end);
      const distance = Math.max(0, viewport.x(entry.start) - x, x - right, top - y, y - top - strip.rowHeight);
      if (distance < least) [nearest, least] = [index, distance];
    });
    return nearest;
  }

  /** Says what the pointer is over, or else how to go on. @param {{x: number, y: number}} [at] */
  point(at) {
    const { timeline, viewport } = this;
    const parts = [];
    const index = at && this.entryAt(at.x, at.y);
    if (index !== undefined) {
      parts.push(`${timeline.entries[index].name}: ${lifeStory(timeline.entries[index])}`);
    }
    const lane = at && viewport.rowAt(at.y);
    const test = lane && testAt(timeline, lane.thread, viewport.timeAt(at.x), (REACH * viewport.span) / viewport.width);
    if (test) parts.push(`test ${test}`);
    const [shown, all] = [viewport.lanes.length, viewport.allLanes.length];
    const idle = shown < all ? `${shown} of ${all} lanes are shown. "Whole run" brings the others back.` : HINT;
    this.status.textContent = parts.join(" · ") || idle;
  }
}
