// The line above the graph that says which filters are in force, and what part of the whole they leave.

import { add, addButton } from "./dom.js";
import { watcher } from "./model.js";
import { colourOfChange } from "./paint.js";
import { describeSum, humanValue, roundTime } from "./units.js";
import { labelText } from "./view.js";
/** @import { Model } from "./model.js" */
/** @import { Go, View } from "./view.js" */

/** @type {(model: Model) => string} What the colours compare the selection with. */
function describeBase({ data, view, type }) {
  if (view.compare === "time") return type.levels.length ? "against the start of the range" : "against the rest, scaled to the same time";
  if (view.compare === "") return type.base ? "against the base" : "";
  return `against the other operations, scaled to the same ${data.countType < 0 ? "total" : "number"}`;
}

/** @type {(model: Model) => string} What the numbers do not mean, or empty. */
function caveat({ data, view, type }) {
  if (!type.base && data.types.some(({ base }) => base)) return `The base has no ${type.name}.`;
  if (type.name.startsWith("peak_") && (view.time || data.filter.includes("--time-range"))) {
    return "This is the highest since recording began, and not only in the range.";
  }
  return view.time && type.hasSums ? "Some values had lost their times, and count when they were written out." : "";
}

/** @type {(parent: Element, model: Model, go: Go) => () => void} Gives the function that updates it. */
export function addStatus(parent, model, go) {
  const status = add(parent, "div", { id: "status", tabIndex: -1 });
  const isNew = watcher();
  return () => {
    const { data, view, type, total } = model;
    const weights = model.weights(true);
    if (!isNew(weights)) return;
    status.replaceChildren();
    if (data.filter) add(status, "code", { id: "filter", title: "The page was made with this filter", textContent: data.filter });
    /** @type {(text: string, change: Partial<View>) => void} */
    const addChip = (text, change) => {
      const chip = addButton(status, `chip ${text}`, text, () => go(change));
      Object.assign(chip, { className: "chip", ariaLabel: `Remove the filter ${text}` });
    };
    for (const label of view.labels) addChip(labelText(data, label), { labels: view.labels.filter((on) => on !== label) });
    for (const field of /** @type {const} */ (["latency", "time"])) {
      const [from, to] = view[field] ?? [];
      if (from === undefined || to === undefined) continue;
      const text = `${field} from ${roundTime(from)}${to === Infinity ? "" : ` to ${roundTime(to)}`}`;
      addChip(text, { [field]: null, compare: view.compare === field ? "" : view.compare });
    }
    if (weights.hasBase || status.hasChildNodes()) {
      const whole = weights.hasBase ? describeBase(model) : `of ${humanValue(type.whole, type.unit)}`;
      add(status, "output", { id: "shown", textContent: `${describeSum(total, type, weights.hasBase)} ${whole}` });
    }
    if (caveat(model)) add(status, "span", { id: "caveat", className: "faint", textContent: caveat(model) });
    if (weights.showsChange) {
      const legend = add(status, "span", { id: "legend", textContent: "less same more" });
      legend.style.background = `linear-gradient(to right, ${[-1, 0, 1].map(colourOfChange)})`;
    }
  };
}
