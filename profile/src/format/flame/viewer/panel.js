// The panel for the chosen function: its name and place, its lines, its callers and callees, and its values
// in every sample type.

import { nodesOf } from "./data.js";
import { add, addButton, addFunction, addNumber, addTable, keepingFocus } from "./dom.js";
import { addLines, sumLines } from "./lines.js";
import { watcher } from "./model.js";
import { sumCallees, sumCallers, sumFunction } from "./sums.js";
import { describeSum, humanChange, humanValue, percent } from "./units.js";
/** @import { Model } from "./model.js" */
/** @import { Row } from "./sums.js" */
/** @import { Go } from "./view.js" */

/** The callers or callees that are shown at first, and that each request for more adds. */
const PAGE_OF_CALLS = 8;

const IDLE = "These threads waited for work. The graph has their stacks, and so has the table without its tick.";
const HELP = `Choose a frame or a function to see its lines, callers and callees.

/ searches.
In the graph, arrow keys move and Enter zooms. Escape zooms out.`;

/** @type {(parent: Element, name: string) => void} */
function addName(parent, name) {
  const header = add(parent, "header");
  const heading = add(header, "h2", { id: "chosen", textContent: name });
  // A page that was served over plain HTTP has no `navigator.clipboard`.
  const button = addButton(header, "copy", "Copy", () => {
    getSelection()?.selectAllChildren(heading);
    if (document.execCommand("copy")) button.textContent = "Copied";
  });
}

/** @type {(parent: Element, model: Model, go: Go, nodes: number[]) => void} */
function addAllTypes(parent, model, go, nodes) {
  const body = addTable(parent, "all-types", ["Self", "Total", "", "Sample type"]);
  /** @type {HTMLElement[]} The types in which the function has nothing, which go last. */
  const empty = [];
  model.data.types.forEach(({ name, unit, whole, events }, type) => {
    const weights = model.weights(model.isRawFor(model.view.chosen), type);
    const { self, total } = sumFunction(weights, nodes);
    const line = add(body, "tr", { ariaCurrent: type === model.view.type ? "true" : null });
    const isKnown = !model.view.time || events;
    for (const { value, base } of [self, total]) {
      addNumber(line, isKnown ? (weights.hasBase ? humanChange : humanValue)(value - base, unit) : "?", (value - base) / whole);
    }
    addNumber(line, isKnown ? percent(total.value - total.base, whole) : "").classList.add("share");
    addButton(add(line, "td"), `type ${type}`, name, () => go({ type })).className = "name";
    if (!total.width) empty.push(Object.assign(line, { className: "share" }));
  });
  body.append(...empty);
}

/** @type {(parent: Element, model: Model, go: Go, graph: "callers" | "callees", rows: Row[]) => void} */
function addCalls(parent, model, go, graph, rows) {
  if (!rows.length) return;
  const { data, type, view } = model;
  const heading = add(parent, "h3", { textContent: graph === "callers" ? "Callers" : "Callees" });
  addButton(heading, `graph ${graph}`, "Show as a graph", () => go({ graph, root: view.chosen, zoom: [] }));
  const body = add(add(parent, "table", { id: graph }), "tbody");
  const format = model.weights(true).hasBase ? humanChange : humanValue;
  rows.sort((a, b) => Math.abs(b.total.value - b.total.base) - Math.abs(a.total.value - a.total.base));
  const more = addButton(parent, `more ${graph}`, "", () => keepingFocus(addPage));
  /** @type {() => void} */
  function addPage() {
    for (const { id, total } of rows.splice(0, PAGE_OF_CALLS)) {
      const [line, value] = [add(body, "tr"), total.value - total.base];
      addNumber(line, format(value, type.unit), value / type.whole);
      addNumber(line, percent(value, type.whole)).classList.add("share");
      addFunction(add(line, "td"), `${graph} ${id}`, data, id, () => go({ chosen: id }));
    }
    if (rows.length) more.textContent = `${rows.length} more`;
    else more.remove();
  }
  addPage();
}

/** @type {(parent: Element, model: Model, go: Go) => () => void} Gives the function that updates it. */
export function addPanel(parent, model, go) {
  const panel = add(parent, "section", { id: "panel", ariaLabel: "The chosen function", tabIndex: -1 });
  const frame = add(panel, "p", { id: "frame" });

  /** @type {() => void} */
  function draw() {
    const { data, view } = model;
    panel.replaceChildren();
    if (view.chosen < 0) return void add(panel, "p", { className: "faint", textContent: HELP });

    const nodes = nodesOf(data.tree, view.chosen);
    const files = sumLines(model, nodes);
    addName(panel, data.names[view.chosen]);
    /** @type {(file: import("./lines.js").FileLines) => string} */
    const place = ({ file, firstLine, lines }) => {
      const line = firstLine || (lines.size ? Math.min(...lines.keys()) : 0);
      return data.files[file] + (line ? `:${line}` : "");
    };
    if (files.length) add(panel, "p", { id: "place", className: "faint", textContent: place(files[0]) });
    if (view.chosen === data.tree.idleFunction) add(panel, "p", { className: "faint", textContent: IDLE });
    panel.append(frame);
    for (const file of files.filter(({ lines }) => lines.size)) {
      if (file !== files[0]) add(panel, "p", { className: "faint", textContent: place(file) });
      addLines(panel, model, file);
    }
    // As in `stackrec calls`, a function follows the one that called it through an iterator or an executor.
    const isRaw = model.isRawFor(view.chosen);
    /** @type {(id: number) => boolean} */
    const isShown = (id) => isRaw || data.isUsers[id] > 0;
    addCalls(panel, model, go, "callers", sumCallers(model.weights(isRaw), nodes, isShown));
    addCalls(panel, model, go, "callees", sumCallees(model.weights(isRaw), nodes, isShown));
    add(panel, "h3", { textContent: model.weights(true).hasBase ? "Change in all sample types" : "All sample types" });
    addAllTypes(panel, model, go, nodes);
  }

  const [isNew, isNewFunction] = [watcher(), watcher()];
  return () => {
    const { view, zoomed } = model;
    if (isNew(view.chosen, view.isRaw, model.weights(true))) draw();
    if (isNewFunction(view.chosen)) panel.scrollTop = 0;
    frame.hidden = zoomed.function !== view.chosen || !zoomed.parent;
    if (!frame.hidden) frame.textContent = `This frame: ${describeSum(zoomed, model.type, model.weights(true).hasBase)}`;
  };
}
