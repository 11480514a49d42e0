// Makes the page's elements. Text from the profile goes only into text nodes, properties and the canvas,
// so it cannot become markup.

/** @import { Data } from "./data.js" */

/**
 * The namespace is given because the document may be an SVG file.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Element} parent
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} [properties]
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function add(parent, tag, properties) {
  const element = parent.appendChild(document.createElementNS("http://www.w3.org/1999/xhtml", tag));
  return /** @type {HTMLElementTagNameMap[Tag]} */ (Object.assign(element, properties));
}

/**
 * A button in a part that is drawn again. `key` lets `keepingFocus` find its successor.
 * @type {(parent: Element, key: string, text: string, onclick: () => void) => HTMLButtonElement}
 */
export function addButton(parent, key, text, onclick) {
  const button = add(parent, "button", { textContent: text, onclick });
  button.dataset.key = key;
  return button;
}

/** @type {(parent: Element, id: string, text: string) => HTMLInputElement} */
export function addCheckbox(parent, id, text) {
  const label = add(parent, "label", { className: "check" });
  // Without `autocomplete`, Back would restore a control's state over the one that the address gives.
  const box = add(label, "input", { id, type: "checkbox", autocomplete: "off" });
  label.append(text);
  return box;
}

/** @type {(parent: Element, id: string, name: string) => HTMLSelectElement} */
export function addSelect(parent, id, name) {
  return add(parent, "select", { id, ariaLabel: name, title: name, autocomplete: "off" });
}

/** @type {(parent: Element, key: string, data: Data, id: number, onclick: () => void) => HTMLButtonElement} */
export function addFunction(parent, key, data, id, onclick) {
  const name = data.shortNames[id] || data.names[id];
  const pathEnd = data.pathEnds[id].at(-1) ?? 0;
  const button = Object.assign(addButton(parent, key, "", onclick), { className: "name", title: data.names[id] });
  add(add(button, "span", { className: "path" }), "bdi", { textContent: name.slice(0, pathEnd) });
  add(button, "span", { textContent: name.slice(pathEnd) });
  return button;
}

/** @type {(row: Element, text: string, share?: number) => HTMLElement} A number over a bar for its share. */
export function addNumber(row, text, share = 0) {
  const cell = add(row, "td", { className: "number", textContent: text });
  if (share) cell.style.setProperty("--share", `${Math.min(Math.abs(share), 1) * 100}%`);
  return cell;
}

/** @type {(parent: Element, id: string, headings: string[]) => HTMLElement} Gives the table's body. */
export function addTable(parent, id, headings) {
  const table = add(parent, "table", { id });
  const row = add(add(table, "thead"), "tr");
  for (const textContent of headings) add(row, "th", { textContent, scope: "col" });
  return add(table, "tbody");
}

/** @type {(draw: () => void) => void} If the focused button is replaced, its successor gets the focus. */
export function keepingFocus(draw) {
  const focused = /** @type {HTMLElement | null} */ (document.activeElement);
  const [key, part] = [focused?.dataset.key, focused?.closest("[tabindex='-1']:not(button)")];
  draw();
  if (!key || focused?.isConnected) return;
  const successor = document.querySelector(`[data-key="${CSS.escape(key)}"]`) ?? part;
  /** @type {HTMLElement | null | undefined} */ (successor)?.focus({ preventScroll: true });
}

/** @type {() => Element} The element to hold the page. In an SVG file it replaces the static picture. */
export function makeContainer() {
  const root = document.documentElement;
  if (!(root instanceof SVGElement)) return document.body;
  const container = document.createElementNS(root.namespaceURI, "foreignObject");
  document.getElementById("picture")?.replaceWith(container);
  root.removeAttribute("viewBox");
  for (const element of [root, container]) {
    for (const side of ["width", "height"]) element.setAttribute(side, "100%");
  }
  return container;
}
