// The list of threads, processes and other labels: each value with its share, and as a filter.

import { add, addButton, addNumber, keepingFocus } from "./dom.js";
import { watcher } from "./model.js";
import { NO_KEY, refusingKeys, sumLabelSets } from "./selection.js";
import { humanChange, humanValue, percent } from "./units.js";
/** @import { Model } from "./model.js" */
/** @import { Go } from "./view.js" */

/** The values of a key that are shown at first. Each request for more makes them ten times as many. */
const FIRST_VALUES = 6;
/** The histogram shows these. */
const LATENCY_KEYS = ["latency", "outer_latency"];

/**
 * Each label's value under all filters but that of its own key, so that a choice leaves the other values
 * of its key to choose from.
 * @type {(model: Model, side: "value" | "base") => Float64Array}
 */
function sumLabels({ data, type, view }, side) {
  const keyOf = data.labels.key;
  const sums = new Float64Array(keyOf.length);
  const refusing = refusingKeys(data, view.labels);
  let passing = 0;
  // A key's number is also that of the label for having none. It gets what the key's other labels leave.
  sumLabelSets(data, type, { ...view, labels: [] }, side).forEach((sum, set) => {
    if (refusing[set] === NO_KEY) passing += sum;
    else if (refusing[set] >= 0) sums[refusing[set]] += sum;
    let previousKey = -1;
    for (const label of data.labelSets[set]) {
      const key = keyOf[label];
      if (refusing[set] !== NO_KEY && refusing[set] !== key) continue;
      sums[label] += sum;
      if (key !== previousKey) sums[key] -= sum;
      previousKey = key;
    }
  });
  return sums.map((sum, label) => (label < data.keys.length ? sum + passing : sum));
}

/** @type {(parent: Element, model: Model, go: Go) => () => void} Gives the function that updates it. */
export function addLabels(parent, model, go) {
  const { keys, labels, latencies } = model.data;
  const hasOperations = latencies.some((of) => of.length);
  const listed = [...keys.keys()].filter((key) => !hasOperations || !LATENCY_KEYS.includes(keys[key]));
  /** @type {(key: number) => number} Names say more than other labels, and IDs less. */
  const rank = (key) => Number(/^(thread|process)_id$/.test(keys[key])) - Number(/^(thread|process)_name$/.test(keys[key]));
  listed.sort((a, b) => rank(a) - rank(b));
  if (!listed.length) return () => {};
  const section = add(parent, "section", { id: "labels", ariaLabel: "Labels", tabIndex: -1 });
  const find = add(section, "input", { type: "search", placeholder: "Find a thread or label", ariaLabel: "Find a thread or label" });
  const list = add(section, "div");
  const limits = keys.map(() => FIRST_VALUES);
  /** @type {number[][]} */
  const byKey = keys.map(() => []);
  labels.key.forEach((key, label) => byKey[key].push(label));

  /** @type {(key: number, values: Float64Array, sums: Float64Array) => void} `sums` are changes if there is a base. */
  function addKey(key, values, sums) {
    const { type, view } = model;
    const wanted = find.value.trim().toLowerCase();
    /** @type {(label: number) => number} */
    const isOn = (label) => Number(view.labels.includes(label));
    const shown = byKey[key].filter(
      (label) => isOn(label) || ((values[label] || sums[label]) && (!wanted || `${keys[key]}=${labels.text[label]}`.toLowerCase().includes(wanted))),
    );
    if (shown.every((label) => label === key && !isOn(label))) return;
    shown.sort((a, b) => Math.abs(sums[b]) - Math.abs(sums[a]));
    add(list, "h3", { textContent: keys[key] });
    const body = add(add(list, "table"), "tbody");
    for (const label of shown.filter((label, at) => at < limits[key] || isOn(label))) {
      const line = add(body, "tr", { ariaCurrent: isOn(label) ? "true" : null });
      line.onclick = () => go({ labels: isOn(label) ? view.labels.filter((on) => on !== label) : [...view.labels, label] });
      addNumber(line, (type.base ? humanChange : humanValue)(sums[label], type.unit), sums[label] / type.whole);
      addNumber(line, percent(sums[label], type.whole)).classList.add("share");
      const button = addButton(add(line, "td"), `label ${label}`, "", () => {});
      Object.assign(button, { className: "name", title: labels.text[label], ariaPressed: String(Boolean(isOn(label))) });
      add(button, "span", { textContent: labels.text[label] || '""' });
    }
    if (shown.length <= body.childElementCount) return;
    addButton(list, `more labels ${key}`, `${shown.length - body.childElementCount} more`, () => {
      limits[key] = Math.min(limits[key] * 10, limits[key] + 1000);
      keepingFocus(draw);
    });
  }

  /** @type {() => void} */
  function draw() {
    const [values, sums] = model.keep("labels", [model.type, model.filters], () => {
      const [values, base] = [sumLabels(model, "value"), model.type.base && sumLabels(model, "base")];
      return [values, base ? values.map((value, label) => value - base[label]) : values];
    });
    list.replaceChildren();
    for (const key of listed) addKey(key, values, sums);
  }

  find.oninput = draw;
  const isNew = watcher();
  return () => void (isNew(model.type, model.filters) && draw());
}
