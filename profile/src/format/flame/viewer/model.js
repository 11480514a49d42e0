// Works out what a view shows. Each result is kept until one of the choices that it depends on changes.

import { Boxes } from "./boxes.js";
import { findFunctions } from "./search.js";
import { selectRows } from "./selection.js";
import { sumFunctions, sumMatches } from "./sums.js";
import { pathStep } from "./view.js";
import { Weights, emptySum } from "./weights.js";
/** @import { Box } from "./boxes.js" */
/** @import { Data, SampleType } from "./data.js" */
/** @import { Search } from "./search.js" */
/** @import { Row } from "./sums.js" */
/** @import { View } from "./view.js" */
/** @import { Sum } from "./weights.js" */

/** @type {SampleType} Stands in if the profile has no sample type at all. */
const NO_TYPE = { name: "", unit: "", whole: 0, whyEmpty: "the profile has no sample type", values: [], base: null, events: null, levels: [], hasSums: false };

/** @type {() => (...inputs: unknown[]) => boolean} Makes a test of whether its inputs differ from the last. */
export function watcher() {
  /** @type {unknown[] | null} */
  let last = null;
  return (...inputs) => {
    const isNew = inputs.some((input, at) => input !== last?.[at]);
    last = inputs;
    return isNew;
  };
}

export class Model {
  /** @type {Map<string, {isNew: (...inputs: unknown[]) => boolean, value: any}>} */
  kept = new Map();
  preparing = 0;

  /**
   * @param {Data} data
   * @param {View} view
   */
  constructor(data, view) {
    this.data = data;
    this.view = view;
  }

  /** @type {<T>(name: string, inputs: unknown[], make: () => T) => T} */
  keep(name, inputs, make) {
    const entry = this.kept.get(name) ?? { isNew: watcher(), value: null };
    this.kept.set(name, entry);
    if (entry.isNew(...inputs)) entry.value = make();
    return entry.value;
  }

  /** @returns {SampleType} */
  get type() {
    return this.data.types[this.view.type] ?? NO_TYPE;
  }

  /** @returns {string} Differs whenever the selection of samples does. */
  get filters() {
    const { labels, latency, time, compare } = this.view;
    return [labels, latency, time, compare].join("/");
  }

  /** @type {(isRaw: boolean, type?: number) => Weights} */
  weights(isRaw, type = this.view.type) {
    const { data, view, filters } = this;
    const rows = this.keep(`rows ${type}`, [filters], () => selectRows(data, data.types[type] ?? NO_TYPE, view));
    const stops = isRaw ? data.tree.leafStop : data.tree.chargedStop;
    return this.keep(`weights ${type} ${isRaw}`, [rows], () => new Weights(data.tree, stops, rows));
  }

  /** @type {(type?: number) => void} Works out, between events, what the panel will need of each type. */
  prepare(type = 0) {
    clearTimeout(this.preparing);
    this.preparing = setTimeout(() => {
      if (type >= this.data.types.length) return;
      for (const isRaw of [true, false]) this.weights(isRaw, type);
      this.prepare(type + 1);
    }, 50);
  }

  /**
   * Whether a function's values are those of whole stacks. A runtime's function has few others, and the row
   * of the idle threads is in no stack.
   * @type {(id: number) => boolean}
   */
  isRawFor(id) {
    return id !== this.data.tree.idleFunction && (this.view.isRaw || !this.data.isUsers[id]);
  }

  /** @returns {Sum} */
  get total() {
    return this.weights(true).addTotal(emptySum(), 0);
  }

  /** @type {(isRaw: boolean) => Row[]} Unless raw, a runtime's function is left out if it is only a caller. */
  functions(isRaw) {
    const weights = this.weights(isRaw);
    return this.keep(`functions ${isRaw}`, [weights], () =>
      sumFunctions(weights, this.data.names.length).filter((row) => isRaw || this.data.isUsers[row.id] || row.self.width),
    );
  }

  /** @returns {Boxes} The inverted graph starts from the table's self values. The others have whole stacks. */
  get boxes() {
    const { graph, root, isRaw } = this.view;
    const weights = this.weights(graph === "inverted" ? isRaw : root !== this.data.tree.idleFunction);
    return this.keep("boxes", [weights, graph, root], () => new Boxes(weights, graph, root));
  }

  /** @returns {Box} If the zoomed frame has no value here, its nearest ancestor that has one. */
  get zoomed() {
    const { boxes, data, view } = this;
    return this.keep("zoomed", [boxes, view.zoom.join()], () => {
      let box = boxes.root;
      for (const step of view.zoom) {
        const child = boxes.childrenOf(box).find((child) => pathStep(data.names[child.function]) === step);
        if (!child) break;
        box = child;
      }
      return box;
    });
  }

  /** @returns {Search} */
  get search() {
    const { search, isPattern } = this.view;
    return this.keep("search", [search, isPattern], () => findFunctions(this.data, search, isPattern));
  }

  /** @returns {{sum: Sum, rows: Row[]} | null} What the search matches in whole stacks, or else in the table. */
  get matched() {
    const [{ functions }, { isRaw }] = [this.search, this.view];
    return this.keep("matched", [functions, this.weights(true), isRaw], () => {
      if (!functions) return null;
      const isInStacks = this.functions(true).some((row) => functions[row.id]);
      const rows = this.functions(isInStacks || isRaw).filter((row) => functions[row.id]);
      return { sum: sumMatches(this.weights(isInStacks || isRaw), functions), rows };
    });
  }
}
