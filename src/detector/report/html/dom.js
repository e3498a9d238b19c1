/** Makes elements. Strings reach the document only as text nodes, so the program's names cannot become markup. */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {string} className @param {(Node | string)[]} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/** @param {string} text @param {() => void} action */
export function button(text, action) {
  const made = element("button", "", text);
  made.addEventListener("click", action);
  return made;
}

/** @param {string} label @param {(Node | string)[]} children */
export function labelled(label, ...children) {
  return element("p", "", element("b", "", `${label}: `), ...children);
}
