/**
 * Builds the page from its data.
 *
 * @import {LegendRow, Page, Section} from "./data.js"
 */

import { addControls } from "./controls.js";
import { readPage } from "./data.js";
import { element, labelled } from "./dom.js";
import { findingBox } from "./findings.js";
import { TimelineView } from "./timeline.js";

/** @param {LegendRow} row */
function legendRow({ title, items }) {
  const row = element("p", "legend", element("b", "", `${title}:`));
  for (const { colour, label, count, drawn } of items) {
    const item = element("span", "", `${label} (${count}${drawn === null ? "" : `, with ${drawn} drawn`})`);
    if (colour) {
      const swatch = element("i", "swatch");
      swatch.style.background = `var(--${colour})`;
      item.prepend(swatch);
    }
    row.append(" ", item);
  }
  return row;
}

/**
 * The timeline and its tools, which stay on screen while `section` does.
 *
 * @param {TimelineView} view @param {HTMLElement} section
 */
function timelinePanel(view, section) {
  const panel = element("div", "panel", addControls(view), view.box, view.status, view.details);
  new ResizeObserver(() => section.style.setProperty("--panel-height", `${panel.offsetHeight}px`)).observe(panel);
  return panel;
}

/** @param {Section} data @param {number} index */
function buildSection({ guilty, heading, details, output, findings, timeline }, index) {
  const section = element("section", "");
  section.id = `section-${index + 1}`;
  if (heading) section.append(element("h2", "", guilty ?? heading));
  if (heading && guilty) section.append(element("p", "", heading));
  for (const [label, text] of details) {
    section.append(labelled(label, label === "command" ? element("code", "", text) : text));
  }
  if (output.length > 0) section.append(element("pre", "", output.join("\n")));
  const view = timeline ? new TimelineView(timeline, findings) : undefined;
  if (view) section.append(...view.timeline.legend.map(legendRow), timelinePanel(view, section));
  section.append(...findings.map((finding, place) => findingBox(finding, place + 1, view)));
  return section;
}

/** @param {Page} page */
function showPage({ command, summary, notes, sections }) {
  document.title = `jitsan: ${summary}`;
  const built = sections.map(buildSection);
  const guiltyTests = sections.flatMap(({ guilty }, index) => {
    if (!guilty) return [];
    const link = element("a", "", guilty);
    link.href = `#${built[index].id}`;
    return [element("li", "", link)];
  });
  if (guiltyTests.length > 0) document.body.append(element("ul", "guilty", ...guiltyTests));
  document.body.append(
    element("h1", "", document.title),
    element("p", "", element("code", "command", command)),
    ...notes.map((note) => element("p", "note", note)),
    ...built,
  );
}

showPage(readPage());
