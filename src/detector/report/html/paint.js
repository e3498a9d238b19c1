/**
 * Paints the part of a timeline that is in view. The canvas is no larger than the view, however long the run.
 *
 * @import {Band, Finding, Life, Link, Timeline} from "./data.js"
 * @import {Viewport} from "./viewport.js"
 * @typedef {object} Scene
 * @property {Timeline} timeline
 * @property {number[]} rows each entry's row in its lane
 * @property {Viewport} viewport
 * @property {Map<number, Finding>} open the open findings by their numbers, in the order of their opening
 * @property {Set<number> | undefined} matches the entries that a search has found, while there is a search
 * @property {number | undefined} pinned
 * @property {Band[]} guilty the bands that are named however short they are
 */

import { AXIS, GUTTER, ROW } from "./viewport.js";
import { duration, laneName } from "./words.js";

/** More links than this in view are a blur, so the rest wait for a closer look. */
const LINK_LIMIT = 1500;
/** An entry that is picked out is at least this many pixels wide and high, however far the view is zoomed out. */
const HIGHLIGHT_SIZE = 6;
const LETTER_WIDTH = 6.5;
const TICK_SPACING = 110;

/** The name of an entry's colour in `page.css`. @param {Life} entry */
function fate(entry) {
  if (entry.replaced) return "replaced";
  if (entry.kind === "line" || entry.kind === "record") return "perf";
  if (entry.kind === "table") return entry.end === null ? "table-left" : "table";
  return entry.end === null ? "left" : "freed";
}

/** Where a link is drawn, if it is in view. @param {Link} link @param {Scene} scene */
function linkLine({ from, to, kind }, { timeline, rows, viewport }) {
  const x = Math.round(viewport.x(timeline.entries[to].start));
  const [first, second] = [from, to].map((index) => viewport.middle(timeline.entries[index].thread, rows[index]));
  if (x < GUTTER || x > viewport.width || first === undefined || second === undefined) return undefined;
  const top = Math.round(Math.max(0, Math.min(first, second)));
  const bottom = Math.round(Math.min(viewport.height + 4, Math.max(first, second)));
  // One registration can reuse a key and overlap code, so the two links stand apart.
  return top <= bottom ? { x: kind === "key" ? x : x - 5, top, bottom, kind } : undefined;
}

/** The links between the entries of the open findings, as they are drawn. @param {Scene} scene */
export function openLinkLines(scene) {
  const entries = new Set([...scene.open.values()].flatMap((finding) => finding.entries));
  const links = scene.timeline.links.filter(({ from, to }) => entries.has(from) && entries.has(to));
  return links.flatMap((link) => linkLine(link, scene) ?? []);
}

/** @param {HTMLCanvasElement} canvas @param {Scene} scene */
export function paint(canvas, scene) {
  const painter = new Painter(canvas, scene);
  painter.bands();
  painter.bars();
  painter.highlights();
  painter.marks();
  painter.lanes();
  painter.links();
  painter.axis();
}

class Painter {
  /** @param {HTMLCanvasElement} canvas @param {Scene} scene */
  constructor(canvas, scene) {
    this.scene = scene;
    this.view = scene.viewport;
    this.style = getComputedStyle(canvas);
    canvas.width = Math.round(this.view.width * devicePixelRatio);
    canvas.height = Math.round(this.view.height * devicePixelRatio);
    this.pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.pen.font = "11px system-ui, sans-serif";
    this.pen.textBaseline = "middle";
    this.colour = "";
  }

  /** Takes a colour from `page.css`, so that the canvas follows the theme. @param {string} colour */
  use(colour) {
    if (colour === this.colour) return;
    this.colour = colour;
    this.pen.fillStyle = this.pen.strokeStyle = this.style.getPropertyValue(`--${colour}`);
  }

  /** The part of a stretch of time that is in view. @param {{start: number, end: number | null}} stretch */
  extent({ start, end }) {
    const [left, right] = [this.view.x(start), end === null ? this.view.width : this.view.x(end)];
    if (right < GUTTER || left > this.view.width) return undefined;
    const x = Math.max(GUTTER, left);
    return { x, width: Math.max(1.5, Math.min(this.view.width, right) - x) };
  }

  /** The rectangle of an entry's bar, if it is in view. @param {number} index */
  bar(index) {
    const entry = this.scene.timeline.entries[index];
    const strip = this.view.strips.get(entry.thread);
    if (!strip) return undefined;
    const y = this.view.y(strip, this.scene.rows[index]);
    const extent = y + strip.rowHeight >= AXIS && y <= this.view.height && this.extent(entry);
    if (!extent) return undefined;
    const height = strip.rowHeight > 3 ? strip.rowHeight - 1 : Math.max(1, strip.rowHeight);
    return { x: extent.x, y, width: extent.width, height };
  }

  /**
   * Writes as much of a name as fits.
   *
   * @param {string} name @param {number} x @param {number} y @param {number} width
   */
  write(name, x, y, width) {
    const letters = Math.floor((width - 6) / LETTER_WIDTH);
    if (letters < 4) return;
    this.use("ink");
    this.pen.fillText(name.length > letters ? `${name.slice(0, letters - 1)}…` : name, x + 3, y);
  }

  bands() {
    for (const band of this.scene.timeline.tests) {
      const [strip, extent] = [this.view.strips.get(band.thread), this.extent(band)];
      if (!strip || !extent) continue;
      const top = Math.max(AXIS, strip.top - this.view.scroll);
      const bottom = Math.min(this.view.height, strip.top + strip.height - this.view.scroll);
      if (bottom <= top) continue;
      this.use("test");
      // The margin shows a test that has only one event.
      this.pen.fillRect(extent.x - 2, top, extent.width + 4, bottom - top);
      if (this.scene.guilty.includes(band)) continue;
      this.write(band.name, extent.x, strip.top - this.view.scroll + 9, extent.width);
    }
  }

  bars() {
    const { timeline, matches } = this.scene;
    const all = [...timeline.entries.keys()];
    if (!matches) return this.barsOf(all);
    this.pen.globalAlpha = 0.45;
    this.barsOf(all.filter((index) => !matches.has(index)));
    this.pen.globalAlpha = 1;
    this.barsOf(all.filter((index) => matches.has(index)));
  }

  /** @param {number[]} indices in the order of their registration */
  barsOf(indices) {
    /** How far each colour reaches on each line of pixels, since thousands of bars may share one. */
    const reach = /** @type {Record<string, number[]>} */ ({});
    for (const index of indices) {
      const [entry, bar] = [this.scene.timeline.entries[index], this.bar(index)];
      if (!bar) continue;
      const [colour, line] = [fate(entry), Math.round(bar.y)];
      reach[colour] ??= [];
      if (bar.x + bar.width < (reach[colour][line] ?? 0) + 1) continue;
      reach[colour][line] = bar.x + bar.width;
      this.use(colour);
      this.pen.fillRect(bar.x, line, bar.width, bar.height);
      if (bar.height >= ROW - 4) this.write(entry.name, bar.x, line + bar.height / 2 + 1, bar.width);
    }
  }

  links() {
    const inView = this.scene.timeline.links.flatMap((link) => linkLine(link, this.scene) ?? []);
    // An odd stride shows both kinds where they alternate.
    const stride = Math.ceil(inView.length / LINK_LIMIT) | 1;
    const sample = inView.filter((_, index) => index % stride === 0);
    for (const { x, top, bottom, kind } of [...sample, ...openLinkLines(this.scene)]) {
      this.use(kind);
      this.pen.fillRect(x, top, 1, bottom - top);
      for (const y of [top, bottom]) this.pen.fillRect(x - 2, y - 2, 4, 4);
    }
  }

  highlights() {
    const { open, pinned } = this.scene;
    for (const index of [...open.values()].flatMap((finding) => finding.entries)) this.outline(index, "ink");
    if (pinned !== undefined) this.outline(pinned, "accent");
  }

  /** @param {number} index @param {string} colour */
  outline(index, colour) {
    const bar = this.bar(index);
    if (!bar) return;
    const [width, height] = [Math.max(HIGHLIGHT_SIZE, bar.width), Math.max(HIGHLIGHT_SIZE, bar.height)];
    const y = Math.round(bar.y - (height - bar.height) / 2);
    if (height > bar.height) {
      this.use(fate(this.scene.timeline.entries[index]));
      this.pen.fillRect(bar.x, y, width, height);
    }
    this.use(colour);
    this.pen.lineWidth = 2;
    this.pen.strokeRect(bar.x, y, width, height);
  }

  /** Draws a line through its lane at each event of the open findings. `labels.js` names them. */
  marks() {
    this.use("ink");
    for (const { thread, time } of [...this.scene.open.values()].flatMap((finding) => finding.events)) {
      const strip = this.view.strips.get(thread);
      if (strip) this.pen.fillRect(Math.round(this.view.x(time)), strip.top - this.view.scroll, 1, strip.height);
    }
  }

  lanes() {
    this.pen.clearRect(0, 0, GUTTER - 2, this.view.height);
    for (const [thread, strip] of this.view.strips) {
      const [top, bottom] = [strip.top - this.view.scroll, strip.top + strip.height - this.view.scroll];
      if (bottom < AXIS || top > this.view.height) continue;
      this.use("rule");
      this.pen.fillRect(0, Math.round(bottom) - 1, this.view.width, 1);
      this.use("ink");
      this.pen.fillText(laneName(thread), 6, Math.min(Math.max(top, AXIS) + 10, bottom - 10));
    }
  }

  axis() {
    const { from, span, width } = this.view;
    this.use("shade");
    this.pen.fillRect(0, 0, width, AXIS);
    this.use("dim");
    const wanted = (span * TICK_SPACING) / (width - GUTTER);
    const power = 10 ** Math.floor(Math.log10(wanted));
    const step = power * ([1, 2, 5].find((multiple) => multiple * power >= wanted) ?? 10);
    for (let time = Math.max(0, Math.ceil(from / step)) * step; time < from + span; time += step) {
      this.pen.fillRect(this.view.x(time), AXIS - 8, 1, 8);
      this.pen.fillText(duration(time, step), this.view.x(time) + 4, AXIS / 2);
    }
  }
}
