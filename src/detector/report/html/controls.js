/**
 * Lets the buttons, the search field, the pointer and the keyboard drive a timeline.
 *
 * @import {TimelineView} from "./timeline.js"
 */

import { button, element } from "./dom.js";
import { search } from "./search.js";

/** How much one press zooms. Rows take larger steps, since a long run squeezes them a thousandfold. */
const TIME_STEP = 2;
const ROW_STEP = 4;
const WHEEL_STEP = 1.4;
/** A press that moves less than this many pixels is a click. */
const DRAG_THRESHOLD = 4;
/** How far an arrow key moves the picture, in pixels, and how many entries a page key skips. */
const PAN_STEP = 100;
const PAGE_STEP = 20;

/** Connects the controls, and returns the toolbar. @param {TimelineView} view */
export function addControls(view) {
  followPointer(view);
  followKeys(view);
  return element(
    "div",
    "tools",
    button("Zoom in", () => zoomTime(view, TIME_STEP)),
    button("Zoom out", () => zoomTime(view, 1 / TIME_STEP)),
    button("Taller rows", () => zoomRows(view, ROW_STEP)),
    button("Shorter rows", () => zoomRows(view, 1 / ROW_STEP)),
    button("Whole run", () => view.showWholeRun()),
    ...searchField(view),
  );
}

/** @param {TimelineView} view @param {number} factor */
function zoomTime(view, factor, { x } = view.focalPoint()) {
  view.change((viewport) => viewport.zoomTime(factor, x));
}

/** @param {TimelineView} view @param {number} factor */
function zoomRows(view, factor, { y } = view.focalPoint()) {
  view.change((viewport) => viewport.zoomRows(factor, y));
}

/** @param {TimelineView} view */
function searchField(view) {
  const [field, count] = [element("input", ""), element("output", "note")];
  field.type = "search";
  field.placeholder = "Function, key or address";
  field.setAttribute("aria-label", "Search by function, key or address");
  field.spellcheck = false;
  /** @type {number[]} */
  let matches = [];
  let place = 0;
  const goTo = (/** @type {number} */ wanted) => {
    place = (wanted + matches.length) % matches.length;
    count.textContent = `${place + 1} of ${matches.length}`;
    view.goTo(matches[place]);
  };
  field.addEventListener("input", () => {
    const isEmpty = field.value.trim() === "";
    matches = isEmpty ? [] : search(view.timeline.entries, field.value);
    view.showMatches(isEmpty ? undefined : matches);
    if (matches.length > 0) return goTo(0);
    count.textContent = isEmpty ? "" : "no drawn entry matches";
    if (!isEmpty) view.pin(undefined);
  });
  field.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && matches.length > 0) goTo(place + (event.shiftKey ? -1 : 1));
  });
  return [field, count];
}

/** @param {TimelineView} view */
function followPointer(view) {
  const { stage } = view;
  const at = (/** @type {MouseEvent} */ event) => {
    const { left, top } = stage.getBoundingClientRect();
    return { x: event.clientX - left, y: event.clientY - top };
  };
  /** Where the pointer was when it was pressed, or when it last dragged. @type {{x: number, y: number} | undefined} */
  let held;
  let hasDragged = false;
  stage.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    [held, hasDragged] = [at(event), false];
    stage.setPointerCapture(event.pointerId);
  });
  stage.addEventListener("lostpointercapture", () => {
    held = undefined;
  });
  stage.addEventListener("pointermove", (event) => {
    const now = at(event);
    if (!held) return view.point(now);
    const [right, down] = [now.x - held.x, now.y - held.y];
    hasDragged ||= Math.hypot(right, down) >= DRAG_THRESHOLD;
    if (!hasDragged) return;
    held = now;
    view.change((viewport) => viewport.pan(right, down));
  });
  stage.addEventListener("pointerleave", () => view.point());
  stage.addEventListener("click", (event) => {
    const { x, y } = at(event);
    if (!hasDragged) view.pin(view.entryAt(x, y));
  });
  stage.addEventListener("dblclick", (event) => {
    zoomTime(view, TIME_STEP, at(event));
    zoomRows(view, ROW_STEP, at(event));
  });
  stage.addEventListener("wheel", (event) => {
    // With Shift, some browsers report the wheel as turning sideways.
    const factor = WHEEL_STEP ** -Math.sign(event.deltaY || event.deltaX);
    if (event.ctrlKey || event.metaKey) zoomTime(view, factor, at(event));
    else if (event.shiftKey) zoomRows(view, factor, at(event));
    else return;
    event.preventDefault();
  });
}

/** @param {TimelineView} view */
function followKeys(view) {
  /** @type {Record<string, (() => void) | undefined>} */
  const actions = {
    ArrowDown: () => view.step(1),
    ArrowUp: () => view.step(-1),
    PageDown: () => view.step(PAGE_STEP),
    PageUp: () => view.step(-PAGE_STEP),
    End: () => view.step(Number.POSITIVE_INFINITY),
    Home: () => view.step(Number.NEGATIVE_INFINITY),
    Escape: () => view.pin(undefined),
    ArrowLeft: () => view.change((viewport) => viewport.pan(PAN_STEP, 0)),
    ArrowRight: () => view.change((viewport) => viewport.pan(-PAN_STEP, 0)),
    "+": () => zoomTime(view, TIME_STEP),
    "-": () => zoomTime(view, 1 / TIME_STEP),
  };
  view.box.addEventListener("keydown", (event) => {
    const action = event.ctrlKey || event.metaKey || event.altKey ? undefined : actions[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  });
}
