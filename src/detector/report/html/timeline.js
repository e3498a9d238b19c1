/**
 * Draws a timeline on a canvas the size of its window, so that the work of a frame does not grow with the page.
 *
 * @typedef {{name: string, thread: number, start: number, end: number | null, key: string | null}} Life
 * @typedef {{name: string, thread: number, start: number, end: number}} Band
 * @typedef {{from: number, to: number, kind: "key" | "code"}} Link
 * @typedef {{entries: Life[], tests: Band[], links: Link[], end: number, left_out: number}} Timeline
 * @typedef {{thread: number, time: number}} Mark
 * @typedef {{thread: number, top: number, rowHeight: number, height: number, ends: number[]}} Lane
 */

const COLOURS = { freed: "#7aa7d9", left: "#e8b465", key: "#c62828", code: "#7b3fb5", test: "#e3efe3" };
const GUTTER = 84;
const AXIS = 24;
const BAND = 18;
const ROW = 15;
const LANE_LIMIT = 380;
const VIEW_LIMIT = 438;
/** More links than this in view are a blur, so the rest wait for a closer look. */
const LINK_LIMIT = 1500;

/** @param {number} nanoseconds @param {number} [step] the smallest difference that must show */
function duration(nanoseconds, step = 1000) {
  const [unit, name] = step >= 1e8 ? [1e9, "s"] : [1e6, "ms"];
  const digits = Math.min(6, Math.max(0, Math.ceil(Math.log10(unit / step))));
  return `${(nanoseconds / unit).toFixed(digits)} ${name}`;
}

/** Gives each thread a lane, and each entry a row in it. @param {Timeline} timeline @param {Mark[]} marks */
function layOut(timeline, marks) {
  const threads = new Set([timeline.entries, timeline.tests, marks].flat().map((item) => item.thread));
  /** @type {Map<number, Lane>} */
  const lanes = new Map();
  for (const thread of [...threads].sort((a, b) => a - b)) {
    lanes.set(thread, { thread, top: 0, rowHeight: ROW, height: 0, ends: [] });
  }
  const rows = timeline.entries.map((entry) => {
    const { ends } = /** @type {Lane} */ (lanes.get(entry.thread));
    // Looking at only the newest rows keeps this linear when most entries stay.
    let row = Math.max(0, ends.length - 64);
    while (row < ends.length && ends[row] > entry.start) row++;
    ends[row] = entry.end ?? Number.POSITIVE_INFINITY;
    return row;
  });
  let height = AXIS;
  for (const lane of lanes.values()) {
    lane.rowHeight = Math.min(ROW, LANE_LIMIT / Math.max(1, lane.ends.length));
    lane.top = height;
    lane.height = BAND + lane.rowHeight * lane.ends.length + 6;
    height += lane.height;
  }
  return { lanes, rows, height };
}

// biome-ignore lint/correctness/noUnusedVariables: page.js follows in the same script
class TimelineView {
  /**
   * @param {Timeline} timeline
   * @param {Mark[]} marks every event that a finding may ask to show
   * @param {HTMLElement} box scrolls, and gets the canvas
   * @param {HTMLElement} status says what the pointer is over
   */
  constructor(timeline, marks, box, status) {
    this.timeline = timeline;
    this.layout = layOut(timeline, marks);
    this.box = box;
    this.canvas = document.createElement("canvas");
    this.height = Math.min(this.layout.height, VIEW_LIMIT);
    this.total = Math.max(timeline.end, 1000) * 1.06;
    this.from = 0;
    this.span = this.total;
    /** @type {Mark[]} */
    this.marks = [];
    this.pending = false;

    const tall = document.createElement("div");
    tall.style.height = `${this.layout.height}px`;
    this.canvas.style.height = `${this.height}px`;
    this.canvas.setAttribute("role", "img");
    this.canvas.setAttribute("aria-label", `entries: ${timeline.entries.length}, threads: ${this.layout.lanes.size}`);
    tall.append(this.canvas);
    box.append(tall);
    box.addEventListener("scroll", () => this.redraw());
    new ResizeObserver(() => this.redraw()).observe(box);
    this.canvas.addEventListener("wheel", (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      this.zoom(event.deltaY > 0 ? 1.4 : 1 / 1.4, (event.offsetX - GUTTER) / this.width());
    });
    this.canvas.addEventListener("dblclick", (event) => this.zoom(1 / 4, (event.offsetX - GUTTER) / this.width()));
    this.canvas.addEventListener("pointermove", (event) => {
      if (event.buttons) this.show(this.from - (event.movementX * this.span) / this.width(), this.span);
      else status.textContent = this.describe(event.offsetX, event.offsetY + box.scrollTop);
    });
  }

  width() {
    return Math.max(1, this.canvas.clientWidth - GUTTER);
  }

  /** @param {number} time */
  x(time, width = this.width()) {
    return GUTTER + ((time - this.from) / this.span) * width;
  }

  /** @param {number} thread */
  lane(thread) {
    return /** @type {Lane} */ (this.layout.lanes.get(thread));
  }

  /** The top of an entry's bar. @param {number} index */
  y(index) {
    const lane = this.lane(this.timeline.entries[index].thread);
    return lane.top + BAND + this.layout.rows[index] * lane.rowHeight;
  }

  /** @param {number} from @param {number} span */
  show(from, span) {
    this.span = Math.min(this.total, Math.max(1000, span));
    this.from = Math.min(this.total - this.span, Math.max(0, from));
    this.redraw();
  }

  /** @param {number} factor @param {number} [fixed] the part of the width that stays where it is */
  zoom(factor, fixed = 0.5) {
    this.show(this.from + this.span * fixed * (1 - factor), this.span * factor);
  }

  /** Numbers a finding's events, and brings them into view. @param {Mark[]} marks */
  focus(marks) {
    this.marks = marks;
    if (marks.length === 0) return this.redraw();
    const times = marks.map((mark) => mark.time);
    const [first, last] = [Math.min(...times), Math.max(...times)];
    const margin = Math.max((last - first) * 1.5, Math.min(this.total / 8, 2e6));
    this.box.scrollTop = this.lane(marks[0].thread).top - AXIS;
    this.show(first - margin, last - first + 2 * margin);
  }

  /** @param {number} x @param {number} y */
  describe(x, y) {
    const [time, slack] = [this.from + ((x - GUTTER) / this.width()) * this.span, (2 * this.span) / this.width()];
    const covers = (/** @type {Life | Band} */ item) =>
      item.start - slack <= time && time <= (item.end ?? time) + slack;
    const index = this.timeline.entries.findIndex((entry, index) => {
      const below = y - this.y(index);
      return below >= 0 && below < Math.max(1, this.lane(entry.thread).rowHeight) && covers(entry);
    });
    const inLane = (/** @type {Lane} */ lane) => lane.top <= y && y < lane.top + lane.height;
    const test = this.timeline.tests.find((band) => inLane(this.lane(band.thread)) && covers(band));
    const parts = test ? [`test ${test.name}`] : [];
    if (index >= 0) {
      const { name, start, end, key } = this.timeline.entries[index];
      const gone = end === null ? "never unregistered" : `unregistered at ${duration(end)}`;
      parts.unshift(`${name}: registered at ${duration(start)}${key ? ` under key ${key}` : ""}, ${gone}`);
      for (const { from, kind } of this.timeline.links.filter((link) => link.to === index)) {
        parts.push(
          `${kind === "key" ? "reuses the key" : "lies over the code"} of ${this.timeline.entries[from].name}`,
        );
      }
    }
    return parts.join(" · ");
  }

  redraw() {
    if (this.pending) return;
    this.pending = true;
    requestAnimationFrame(() => {
      this.pending = false;
      this.draw();
    });
  }

  draw() {
    const [width, scroll] = [this.width(), this.box.scrollTop];
    this.canvas.width = (width + GUTTER) * devicePixelRatio;
    this.canvas.height = this.height * devicePixelRatio;
    const pen = /** @type {CanvasRenderingContext2D} */ (this.canvas.getContext("2d"));
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "11px system-ui, sans-serif";
    pen.textBaseline = "middle";
    pen.save();
    pen.translate(0, -scroll);
    this.drawBars(pen, width, scroll);
    this.drawLinks(pen, width);
    this.drawLanes(pen, width, scroll);
    pen.restore();
    this.drawAxis(pen, width);
  }

  /** @param {CanvasRenderingContext2D} pen @param {number} width @param {number} scroll */
  drawBars(pen, width, scroll) {
    const right = GUTTER + width;
    /** How far each line of pixels has been painted, since thousands of bars may share one. */
    const painted = new Map();
    /** @param {Life | Band} item @param {number} top @param {number} height @param {string} colour */
    const bar = (item, top, height, colour) => {
      const from = Math.max(GUTTER, this.x(item.start, width));
      const to = Math.min(right, item.end === null ? right : Math.max(this.x(item.end, width), from + 1.5));
      const hidden = from > right || (item.end !== null && item.end < this.from);
      if (hidden || top + height < scroll || top > scroll + this.height) return;
      const line = `${colour}${Math.round(top)}`;
      if (to < (painted.get(line) ?? 0) + 1) return;
      painted.set(line, to);
      pen.fillStyle = colour;
      pen.fillRect(from, top, to - from, height);
      const letters = Math.floor((to - from - 6) / 6.5);
      if (height < 10 || letters < 4) return;
      pen.fillStyle = "#1f2430";
      pen.fillText(item.name.length > letters ? `${item.name.slice(0, letters - 1)}…` : item.name, from + 3, top + 8);
    };
    for (const band of this.timeline.tests) {
      // A test with one event would have no width.
      const [lane, margin] = [this.lane(band.thread), (2 * this.span) / width];
      bar({ ...band, start: band.start - margin, end: band.end + margin }, lane.top, lane.height, COLOURS.test);
    }
    this.timeline.entries.forEach((entry, index) => {
      const { rowHeight } = this.lane(entry.thread);
      const height = rowHeight > 3 ? rowHeight - 1 : Math.max(1, rowHeight);
      bar(entry, this.y(index), height, entry.end === null ? COLOURS.left : COLOURS.freed);
    });
  }

  /** @param {CanvasRenderingContext2D} pen @param {number} width */
  drawLinks(pen, width) {
    const { entries, links } = this.timeline;
    const inView = links.filter(({ to }) => Math.abs(entries[to].start - this.from - this.span / 2) <= this.span / 2);
    const middle = (/** @type {number} */ index) => this.y(index) + this.lane(entries[index].thread).rowHeight / 2;
    const stride = Math.ceil(inView.length / LINK_LIMIT) | 1;
    for (const { from, to, kind } of inView.filter((_, index) => index % stride === 0)) {
      const x = this.x(entries[to].start, width) + (kind === "key" ? 0 : -5);
      pen.strokeStyle = pen.fillStyle = COLOURS[kind];
      pen.beginPath();
      pen.moveTo(x, middle(from));
      pen.lineTo(x, middle(to));
      pen.stroke();
      for (const index of [from, to]) pen.fillRect(x - 2, middle(index) - 2, 4, 4);
    }
  }

  /** @param {CanvasRenderingContext2D} pen @param {number} width @param {number} scroll */
  drawLanes(pen, width, scroll) {
    pen.clearRect(0, scroll, GUTTER - 6, this.height);
    for (const lane of this.layout.lanes.values()) {
      if (lane.top + lane.height < scroll || lane.top > scroll + this.height) continue;
      pen.fillStyle = "#d9dce3";
      pen.fillRect(0, lane.top + lane.height - 1, GUTTER + width, 1);
      pen.fillStyle = "#1f2430";
      pen.fillText(
        `thread ${lane.thread}`,
        6,
        Math.min(Math.max(lane.top, scroll + AXIS), lane.top + lane.height - 20) + 10,
      );
    }
    this.marks.forEach((mark, index) => {
      const [x, lane] = [this.x(mark.time, width), this.lane(mark.thread)];
      if (x < GUTTER) return;
      pen.fillStyle = "#1f2430";
      pen.fillRect(x - 15, lane.top + 1, 14, 14);
      pen.fillRect(x - 2, lane.top + 1, 1, lane.height - 2);
      pen.fillStyle = "#fff";
      pen.fillText(`${index + 1}`, x - 11, lane.top + 9);
    });
  }

  /** @param {CanvasRenderingContext2D} pen @param {number} width */
  drawAxis(pen, width) {
    pen.fillStyle = "#f5f6f8";
    pen.fillRect(0, 0, GUTTER + width, AXIS);
    pen.fillStyle = "#5b6372";
    const wanted = (this.span * 110) / width;
    const power = 10 ** Math.floor(Math.log10(wanted));
    const step = power * ([1, 2, 5].find((multiple) => multiple * power >= wanted) ?? 10);
    for (let time = Math.ceil(this.from / step) * step; time < this.from + this.span; time += step) {
      pen.fillRect(this.x(time, width), AXIS - 8, 1, 8);
      pen.fillText(duration(time, step), this.x(time, width) + 4, AXIS / 2);
    }
  }
}
