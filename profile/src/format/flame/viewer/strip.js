// A row of bars on which a range is picked: by dragging, by tapping, or in two menus.

import { latencyBars, latencyEdges, timeBars, timeEdges } from "./bars.js";
import { add, addCheckbox, addSelect } from "./dom.js";
import { watcher } from "./model.js";
import { humanValue, roundTime } from "./units.js";
/** @import { Model } from "./model.js" */
/** @import { Go, Range } from "./view.js" */

/** How many times are written under the bars, at most. */
const TICKS = 6;

/** @type {(parent: Element, model: Model, go: Go, field: "latency" | "time") => () => void} */
export function addStrip(parent, model, go, field) {
  const isTime = field === "time";
  const edges = isTime ? timeEdges(model.data) : latencyEdges(model.data);
  const count = edges.length - 1;
  if (count < 1) return () => {};
  const heading = isTime ? "Time" : "Latency";
  const section = add(parent, "section", { id: field, className: "strip", ariaLabel: heading });
  const controls = add(section, "header");
  add(controls, "h3", { textContent: heading });
  const [from, to] = ["from", "to"].map((end) => addSelect(controls, `${field}-${end}`, `${heading} ${end}`));
  edges.forEach((edge, at) => {
    if (at < count) add(from, "option", { textContent: `from ${roundTime(edge)}` });
    if (at > 0) add(to, "option", { textContent: `to ${roundTime(edge)}` });
  });
  const compare = addCheckbox(controls, `${field}-compare`, "Compare with the rest");
  /** @type {HTMLElement} */ (compare.parentElement).hidden = model.data.types.some(({ base }) => base);
  const plot = add(section, "div", { className: "bars", ariaHidden: "true" });
  const bars = edges.slice(1).map(() => add(plot, "div"));
  const axis = add(section, "div", { className: "axis", ariaHidden: "true" });
  const tickStep = [1, 2, 5, 10, 20, 25].find((step) => step * TICKS >= count) ?? 50;
  for (let at = 0; at < count * 0.92; at += tickStep) {
    add(axis, "span", { textContent: roundTime(edges[at]) }).style.left = `${(100 * at) / count}%`;
  }

  /** @type {(first: number, last: number) => void} */
  function highlight(first, last) {
    bars.forEach((bar, at) => (bar.className = first <= at && at <= last ? "" : "outside"));
  }

  /** @type {(first: number, last: number) => void} */
  function pick(first, last) {
    /** @type {Range} */
    const range = [first ? edges[first] : 0, last < count - 1 ? edges[last + 1] : Infinity];
    if (first > 0 || last < count - 1) go({ [field]: range });
    else go({ [field]: null, compare: model.view.compare === field ? "" : model.view.compare });
  }

  /** @type {number | null} The bar at which a drag began. */
  let anchor = null;
  /** @type {(event: PointerEvent) => [number, number]} */
  function dragged(event) {
    const { left, width } = plot.getBoundingClientRect();
    const at = Math.min(Math.max(Math.floor(((event.clientX - left) / width) * count), 0), count - 1);
    anchor ??= at;
    return [Math.min(anchor, at), Math.max(anchor, at)];
  }
  plot.onpointerdown = (event) => {
    if (event.button !== 0) return;
    plot.setPointerCapture(event.pointerId);
    highlight(...dragged(event));
  };
  plot.onpointermove = (event) => void (anchor !== null && highlight(...dragged(event)));
  plot.onpointerup = plot.onpointercancel = (event) => {
    if (anchor !== null && event.type === "pointerup") pick(...dragged(event));
    anchor = null;
    highlight(from.selectedIndex, to.selectedIndex);
  };
  from.onchange = () => pick(from.selectedIndex, Math.max(from.selectedIndex, to.selectedIndex));
  to.onchange = () => pick(Math.min(from.selectedIndex, to.selectedIndex), to.selectedIndex);
  compare.onchange = () => go({ compare: compare.checked ? field : "" });

  const isNew = watcher();
  return () => {
    const range = model.view[field];
    const [start, end] = range ?? [0, Infinity];
    from.selectedIndex = Math.min(Math.max(edges.findLastIndex((edge) => edge <= start), 0), count - 1);
    to.selectedIndex = Math.min(Math.max(edges.findLastIndex((edge) => edge < end), 0), count - 1);
    Object.assign(compare, { checked: model.view.compare === field, disabled: !range });
    highlight(from.selectedIndex, to.selectedIndex);
    if (!isNew(model.type, model.filters)) return;
    const { values, name, unit } = isTime ? timeBars(model) : latencyBars(model, edges);
    const highest = Math.max(...values.map(Math.abs), 1);
    values.forEach((value, at) => {
      // The slow operations are few, and would vanish on a linear scale.
      const height = isTime ? Math.abs(value) / highest : Math.log1p(Math.abs(value)) / Math.log1p(highest);
      bars[at].style.setProperty("--height", value ? `max(2px, ${100 * height}%)` : "0px");
      bars[at].title = `${roundTime(edges[at])} to ${roundTime(edges[at + 1])}: ${name} ${humanValue(value, unit)}`;
    });
  };
}
