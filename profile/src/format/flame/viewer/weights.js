// The selected values on the call tree, as running sums over its stops. `CallTree` in data.js has the idea.

/** @import { CallTree } from "./data.js" */
/** @import { RowValues } from "./selection.js" */

/**
 * @typedef {object} Sum
 * @property {number} value
 * @property {number} base
 * @property {number} width To draw. Each stack adds the larger magnitude of its value and its base
 *   value, so that code which is gone still shows.
 */

/** @type {() => Sum} */
export function emptySum() {
  return { value: 0, base: 0, width: 0 };
}

/** @type {(tree: CallTree, stops: Int32Array, values: Float64Array | null) => Float64Array} After a zero. */
function sumStops(tree, stops, values) {
  const sums = new Float64Array(tree.stopNode.length + 1);
  for (let row = 0; values && row < stops.length; row++) sums[stops[row] + 1] += values[row];
  return sums;
}

/** @type {(values: Float64Array) => boolean} `some` takes several times as long. */
function hasNegative(values) {
  for (let at = 0; at < values.length; at++) if (values[at] < 0) return true;
  return false;
}

/** @type {(values: Float64Array) => void} */
function accumulate(values) {
  for (let at = 1; at < values.length; at++) values[at] += values[at - 1];
}

/**
 * Each stop's width, after a zero. Stacks that differ only in their lines, as those of two builds do, are one
 * stack in the graph. So together they are as wide as the larger of their two sums.
 * @type {(tree: CallTree, value: Float64Array, base: Float64Array) => Float64Array}
 */
function widthsOfChange(tree, value, base) {
  const all = new Float64Array(value.length + 1);
  const width = all.subarray(1);
  for (let stop = 0; stop < width.length; stop++) width[stop] = Math.max(Math.abs(value[stop]), Math.abs(base[stop]));
  const paths = (tree.stopPath ??= numberPaths(tree));
  const [values, bases, widths] = [value, base, width].map((own) => {
    const sums = new Float64Array(paths.length);
    for (let stop = 0; stop < paths.length; stop++) sums[paths[stop]] += own[stop];
    return sums;
  });
  paths.forEach((path, stop) => {
    // Not quite zero, or the table would miss the functions whose values cancel out.
    const larger = Math.max(Math.abs(values[path]), Math.abs(bases[path]), widths[path] / 1000);
    if (width[stop]) width[stop] *= larger / widths[path];
  });
  return all;
}

/**
 * For each stop, the first stop with the same path of functions. Paths are told apart by a hash, since a
 * collision changes no value, and only two widths.
 * @type {(tree: CallTree) => Int32Array}
 */
function numberPaths({ function: functionOf, parent, stopNode }) {
  const hashes = new Int32Array(parent.length);
  for (let node = 1; node < parent.length; node++) {
    const hash = Math.imul(hashes[parent[node]] + functionOf[node] + 1, 0x9e3779b1);
    hashes[node] = hash ^ (hash >>> 15);
  }
  /** @type {Map<number, number>} */
  const first = new Map();
  return stopNode.map((node, stop) => first.get(hashes[node]) ?? (first.set(hashes[node], stop), stop));
}

export class Weights {
  /**
   * @param {CallTree} tree
   * @param {Int32Array} stops Each row's stop.
   * @param {RowValues} rows
   */
  constructor(tree, stops, rows) {
    const [value, base] = [rows.value, rows.base].map((values) => sumStops(tree, stops, values));
    /** Whether colours show change. Negative values mean that the profile is itself a difference. */
    this.showsChange = rows.base !== null || hasNegative(value);
    const width = this.showsChange ? widthsOfChange(tree, value.subarray(1), base.subarray(1)) : value;
    for (const sums of this.showsChange ? [value, base, width] : [value]) accumulate(sums);
    this.tree = tree;
    this.value = value;
    this.base = base;
    this.width = width;
    this.hasBase = rows.base !== null;
  }

  /** @type {(sum: Sum, from: number, to: number) => Sum} Adds a range of stops to `sum`. */
  addStops(sum, from, to) {
    sum.value += this.value[to] - this.value[from];
    sum.base += this.base[to] - this.base[from];
    sum.width += this.width[to] - this.width[from];
    return sum;
  }

  /** @type {(sum: Sum, node: number) => Sum} Adds the stacks that end at the node. */
  addSelf(sum, node) {
    return this.addStops(sum, this.tree.firstStop[node], this.tree.firstStop[node + 1]);
  }

  /** @type {(sum: Sum, node: number) => Sum} Adds the stacks that pass through the node. */
  addTotal(sum, node) {
    return this.addStops(sum, this.tree.firstStop[node], this.tree.firstStop[this.tree.end[node]]);
  }

  /** @type {(node: number) => boolean} */
  isEmpty(node) {
    return this.width[this.tree.firstStop[this.tree.end[node]]] === this.width[this.tree.firstStop[node]];
  }
}
