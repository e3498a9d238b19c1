/**
 * Builds the page from its JSON. Strings reach the document only as text nodes.
 *
 * @typedef {Mark & {title: string, brief: string[], full: string[]}} Evidence
 * @typedef {{rule: string, severity: string, count: number, message: string, follows: boolean,
 *   advice: [string, string][], events: Evidence[]}} Finding
 * @typedef {{heading: string, details: [string, string][], output: string[], findings: Finding[],
 *   timeline: Timeline | null}} Section
 * @typedef {{command: string, summary: string, notes: string[], sections: Section[]}} Page
 */

/** @param {string} tag @param {string} className @param {(Node | string)[]} children */
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/** @param {[string, string]} line */
function labelled([label, text]) {
  return element("p", "", element("b", "", `${label}: `), label === "command" ? element("code", "", text) : text);
}

/** @param {Finding} finding @param {TimelineView | undefined} view */
function showFinding(finding, view) {
  const label = element("b", finding.severity, `${finding.severity}[${finding.rule}]`);
  const times = finding.count > 1 ? ` (${finding.count} times)` : "";
  const box = element("details", finding.follows ? "finding consequence" : "finding");
  box.append(element("summary", "", finding.follows ? "leads to " : "", label, `: ${finding.message}${times}`));
  finding.events.forEach((event, index) => {
    const all = element("summary", "note", `all ${event.full.length} frames`);
    box.append(
      labelled([`${index + 1}. thread ${event.thread}`, event.title]),
      element("pre", "stack", event.brief.join("\n")),
      element("details", "", all, element("pre", "", event.full.join("\n"))),
    );
  });
  box.append(...finding.advice.map(labelled));
  box.addEventListener("toggle", () => view?.focus(box.hasAttribute("open") ? finding.events : []));
  return box;
}

/** @param {Timeline} timeline @param {Mark[]} marks @param {HTMLElement} into */
function showTimeline(timeline, marks, into) {
  const [tools, box, status] = [element("div", "tools"), element("div", "lanes"), element("p", "status note")];
  into.append(tools, box, status);
  const view = new TimelineView(timeline, marks, box, status);
  for (const [name, factor] of Object.entries({ "Zoom in": 1 / 2, "Zoom out": 2, "Whole run": 1e12 })) {
    const button = element("button", "", name);
    button.addEventListener("click", () => view.zoom(factor));
    tools.append(button);
  }
  const count = (/** @type {string} */ kind) => timeline.links.filter((link) => link.kind === kind).length;
  const left = timeline.entries.filter((entry) => entry.end === null).length;
  for (const [colour, meaning] of [
    [COLOURS.freed, `unregistered (${timeline.entries.length - left})`],
    [COLOURS.left, `never unregistered (${left})`],
    [COLOURS.test, `test (${new Set(timeline.tests.map((band) => band.name)).size})`],
    [COLOURS.key, `reused key (${count("key")})`],
    [COLOURS.code, `overlapping code (${count("code")})`],
  ]) {
    const swatch = element("i", "swatch");
    swatch.style.background = colour;
    tools.append(element("span", "legend", swatch, meaning));
  }
  status.textContent = "Point at a bar to read it. Drag to move; double-click or Ctrl and the wheel to zoom.";
  if (timeline.left_out > 0) into.append(element("p", "note", `${timeline.left_out} later entries are not drawn.`));
  return view;
}

/** @param {Page} page */
function showPage(page) {
  document.title = `jitsan: ${page.summary}`;
  document.body.append(element("h1", "", document.title), element("p", "", element("code", "", page.command)));
  document.body.append(...page.notes.map((note) => element("p", "note", note)));
  for (const { heading, details, output, findings, timeline } of page.sections) {
    const section = element("section", "", ...(heading ? [element("h2", "", heading)] : []), ...details.map(labelled));
    document.body.append(section);
    if (output.length > 0) section.append(element("pre", "", output.join("\n")));
    const marks = findings.flatMap((finding) => finding.events);
    const view = timeline?.entries.length ? showTimeline(timeline, marks, section) : undefined;
    section.append(...findings.map((finding) => showFinding(finding, view)));
  }
}

showPage(JSON.parse(document.getElementById("data")?.textContent ?? ""));
