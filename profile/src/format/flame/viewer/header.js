// The top of the page: what the profile is, the menus, and the search.

import { add, addCheckbox, addSelect } from "./dom.js";
import { describeSum, humanValue } from "./units.js";
/** @import { Model } from "./model.js" */
/** @import { Go, View } from "./view.js" */

/** @type {(parent: Element, model: Model) => void} */
export function addTitle(parent, { data }) {
  const header = add(parent, "header", { id: "title" });
  add(header, "h1", { textContent: data.title });
  add(header, "span", { id: "facts", className: "faint", textContent: data.facts.join(" · ") });
  if (!data.warnings.length) return;
  const warnings = add(parent, "details", { id: "warnings", open: data.warnings.length < 3 });
  add(warnings, "summary", { textContent: data.warnings.length > 1 ? `${data.warnings.length} warnings` : "Warning" });
  warnings.append(data.warnings.join("\n"));
}

/** @type {(parent: Element, model: Model, go: Go) => () => void} Gives the function that updates it. */
export function addToolbar(parent, model, go) {
  const { data } = model;
  const bar = add(parent, "nav");
  const type = Object.assign(addSelect(bar, "type", "Sample type"), { hidden: !data.types.length });
  for (const { name, unit, values } of data.types) {
    const total = values.reduce((sum, value, at) => (at % 2 ? sum + value : sum), 0);
    add(type, "option", { value: name, textContent: `${name}: ${humanValue(total, unit)}` });
  }
  const graph = addSelect(bar, "direction", "Graph");
  const graphs = { calls: "Call tree", inverted: "Inverted", callers: "Callers", callees: "Callees" };
  const options = Object.entries(graphs).map(([value, textContent]) => add(graph, "option", { value, textContent }));
  const reset = add(bar, "button", { id: "reset", textContent: "Reset zoom", onclick: () => go({ zoom: [] }) });
  const matched = add(bar, "output", { id: "matched" });
  const search = add(bar, "input", { id: "search", type: "search", placeholder: "Search", ariaLabel: "Search", autocomplete: "off" });
  const pattern = addCheckbox(bar, "pattern", "Regex");

  type.onchange = () => go({ type: type.selectedIndex });
  graph.onchange = () => {
    const { chosen, root } = model.view;
    const value = /** @type {View["graph"]} */ (graph.value);
    go({ graph: value, root: graph.selectedIndex < 2 ? -1 : chosen < 0 ? root : chosen, zoom: [] });
  };
  // A whole search is one step for Back, and not one for each letter.
  search.oninput = () => go({ search: search.value }, !model.view.search || !search.value);
  pattern.onchange = () => go({ isPattern: pattern.checked });
  window.onkeydown = (event) => {
    const isTyping = /** @type {Element} */ (event.target).matches("input[type=search]");
    if ((event.key === "f" && (event.ctrlKey || event.metaKey)) || (event.key === "/" && !isTyping)) {
      event.preventDefault();
      search.focus();
      search.select();
    } else if (event.key === "Escape" && event.target === search) {
      go({ search: "" });
    } else if (event.key === "Escape" && !isTyping) {
      go({ zoom: [] });
    }
  };

  return () => {
    const { view, matched: found } = model;
    type.selectedIndex = view.type;
    graph.value = view.graph;
    for (const option of options.slice(2)) option.disabled = view.chosen < 0 && view.root < 0;
    reset.disabled = !view.zoom.length;
    if (search.value !== view.search) search.value = view.search;
    pattern.checked = view.isPattern;
    search.ariaInvalid = String(model.search.error !== "");
    if (!found?.rows.length) return void (matched.textContent = found ? "No match" : model.search.error);
    const functions = found.rows.length > 1 ? `${found.rows.length} functions` : "1 function";
    matched.textContent = `Matched ${describeSum(found.sum, model.type, model.weights(true).hasBase)} in ${functions}`;
  };
}
