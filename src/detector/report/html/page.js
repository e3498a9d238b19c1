/**
 * Builds the page from its data.
 *
 * @import {Consumer, LegendRow, Page, Section} from "./data.js"
 */

import { addControls } from "./controls.js";
import { readPage } from "./data.js";
import { button, element, labelled } from "./dom.js";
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

/** @param {Consumer} line */
function consumerRow({ consumer, text, percent }) {
  const row = labelled(consumer, text);
  row.className = "consumer";
  if (percent === null) return row;
  const meter = element("meter", "");
  meter.value = percent / 100;
  meter.setAttribute("aria-label", `Coverage for ${consumer}`);
  row.prepend(meter, " ");
  return row;
}

/** A shell command, and a button that copies it. @param {string} text */
function copyable(text) {
  const code = element("code", "command", text);
  const copy = button("Copy", async () => {
    // The selection is left for the keyboard, in case the browser refuses the clipboard.
    getSelection()?.selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(text);
      copy.textContent = "Copied";
    } catch {
      copy.textContent = "Press Ctrl+C";
    }
  });
  return [code, " ", copy];
}

/** Paging and scrolling to an element stop under the highest panel. */
const panelSizes = new ResizeObserver(() => {
  const heights = [...document.querySelectorAll(".panel")].map((panel) => panel.getBoundingClientRect().height);
  document.documentElement.style.setProperty("--panel-height", `${Math.max(...heights)}px`);
});

/** The timeline and its tools, which stay on screen while their section does. @param {TimelineView} view */
function timelinePanel(view) {
  const panel = element("div", "panel", addControls(view), view.box, view.status, view.details);
  panelSizes.observe(panel);
  return panel;
}

/** Opens the findings while the page is printed, since paper cannot be clicked. */
function openFindingsForPrinting() {
  addEventListener("beforeprint", () => {
    const closed = [...document.querySelectorAll("details.finding:not([open])")];
    for (const finding of closed) finding.toggleAttribute("open");
    const restore = () => {
      for (const finding of closed) finding.toggleAttribute("open");
    };
    addEventListener("afterprint", restore, { once: true });
  });
}

/** @param {Section} data @param {number} index */
function buildSection({ guilty, heading, details, output, guilty_tests, findings, timeline }, index) {
  const section = element("section", "");
  section.id = `section-${index + 1}`;
  if (heading) section.append(element("h2", "", guilty ?? heading));
  if (heading && guilty) section.append(element("p", "", heading));
  for (const [label, text] of details) {
    section.append(labelled(label, ...(label === "command" ? copyable(text) : [text])));
  }
  if (output.length > 0) section.append(element("pre", "", output.join("\n")));
  const view = timeline ? new TimelineView(timeline, findings, guilty_tests) : undefined;
  if (view) section.append(...view.timeline.legend.map(legendRow), timelinePanel(view));
  section.append(...findings.map((finding, place) => findingBox(finding, place + 1, view)));
  return section;
}

/** @param {Page} page */
function showPage({ command, summary, consumers, notes, sections }) {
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
    element("p", "", ...(command ? copyable(command) : [])),
    ...consumers.map(consumerRow),
    ...notes.map((note) => element("p", "note", note)),
    ...built,
  );
}

showPage(readPage());
openFindingsForPrinting();
