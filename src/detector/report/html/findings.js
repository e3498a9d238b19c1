/**
 * Shows a finding as a box that opens, and has the timeline mark it while it is open.
 *
 * @import {Evidence, Finding} from "./data.js"
 * @import {TimelineView} from "./timeline.js"
 */

import { button, element, labelled } from "./dom.js";
import { markName, moment } from "./words.js";

/** @param {Finding} finding @param {number} number @param {TimelineView | undefined} view */
export function findingBox(finding, number, view) {
  const label = element("b", finding.severity, `${finding.severity}[${finding.rule}]`);
  const times = finding.count > 1 ? ` (${finding.count} times)` : "";
  const relation = finding.relation ? `${finding.relation} ` : "";
  const summary = element("summary", "", relation, label, `: ${finding.message}${times}`);
  const box = element("details", finding.relation ? "finding consequence" : "finding", summary);
  if (view && finding.entries.length > 0) {
    const pins = finding.entries.map((index) => button(view.timeline.entries[index].name, () => view.goTo(index)));
    box.append(element("p", "entries", element("b", "", "about:"), ...pins));
  }
  box.append(
    ...finding.events.flatMap((event, index) => eventLines(event, markName(number, index))),
    ...finding.advice.map(([heading, text]) => labelled(heading, text)),
  );
  box.addEventListener("toggle", (event) => {
    // Printing opens and closes it at once, and that changes nothing.
    if (event.oldState === event.newState) return;
    if (!box.open) return view?.closeFinding(number);
    view?.openFinding(number, finding);
    // The page's scroll padding is the timeline's height, so this leaves it just under the timeline.
    if (view) box.scrollIntoView({ block: "start" });
  });
  return box;
}

/** @param {Evidence} event @param {string} mark */
function eventLines({ thread, time, title, brief, full }, mark) {
  const heading = labelled(moment(thread, time), title);
  heading.prepend(element("span", "mark", mark), " ");
  if (full.length === 0) return [heading];
  const all = element("summary", "note", full.length === 1 ? "its 1 frame" : `all ${full.length} frames`);
  return [
    heading,
    element("pre", "stack", brief.join("\n")),
    element("details", "", all, element("pre", "", full.join("\n"))),
  ];
}
