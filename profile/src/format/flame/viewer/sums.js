// Sums by function, caller, callee and line. A stack counts once towards a total, however it recurses.

import { emptySum } from "./weights.js";
/** @import { Sum, Weights } from "./weights.js" */

/**
 * @typedef {object} Row
 * @property {number} id
 * @property {Sum} self
 * @property {Sum} total
 * @property {number} last The last node that was added to `total`.
 */

/**
 * A row for each function that has a value. This visits millions of nodes, so it adds up one field of the
 * sums at a time, in flat arrays.
 * @type {(weights: Weights, functions: number) => Row[]}
 */
export function sumFunctions(weights, functions) {
  const width = sumByFunction(weights.tree, weights.width, functions);
  const value = weights.showsChange ? sumByFunction(weights.tree, weights.value, functions) : width;
  const base = weights.hasBase ? sumByFunction(weights.tree, weights.base, functions) : null;
  return [...width.last.keys()].filter((id) => width.last[id]).map((id) => ({
    id,
    self: { value: value.self[id], base: base?.self[id] ?? 0, width: width.self[id] },
    total: { value: value.total[id], base: base?.total[id] ?? 0, width: width.total[id] },
    last: width.last[id],
  }));
}

/**
 * @param {import("./data.js").CallTree} tree
 * @param {Float64Array} running Sums over the stops.
 * @param {number} functions
 */
function sumByFunction({ function: functionOf, end, firstStop, stopNode }, running, functions) {
  const [self, total] = [new Float64Array(functions), new Float64Array(functions)];
  const [last, lastEnd] = [new Int32Array(functions), new Int32Array(functions)];
  for (let stop = 0; stop < stopNode.length; stop++) self[functionOf[stopNode[stop]]] += running[stop + 1] - running[stop];
  for (let node = 1; node < end.length; node++) {
    const id = functionOf[node];
    if (node < lastEnd[id]) continue;
    lastEnd[id] = end[node];
    const sum = running[firstStop[end[node]]] - running[firstStop[node]];
    total[id] += sum;
    if (sum) last[id] = node;
  }
  return { self, total, last };
}

/** @type {(weights: Weights, nodes: ArrayLike<number>, idOf: (node: number) => number) => Row[]} In preorder. */
export function sumNodes(weights, nodes, idOf) {
  /** @type {Map<number, Row>} */
  const rows = new Map();
  for (let at = 0; at < nodes.length; at++) {
    const node = nodes[at];
    if (weights.isEmpty(node)) continue;
    const id = idOf(node);
    let row = rows.get(id);
    if (!row) rows.set(id, (row = { id, self: emptySum(), total: emptySum(), last: 0 }));
    weights.addSelf(row.self, node);
    if (row.last && node < weights.tree.end[row.last]) continue;
    weights.addTotal(row.total, node);
    row.last = node;
  }
  return [...rows.values()];
}

/** @type {(weights: Weights, nodes: number[]) => Row} The nodes must be those of one function. */
export function sumFunction(weights, nodes) {
  return sumNodes(weights, nodes, () => 0)[0] ?? { id: 0, self: emptySum(), total: emptySum(), last: 0 };
}

/**
 * The other functions that call these nodes. Frames of functions that are not shown are looked through.
 * @type {(weights: Weights, nodes: number[], isShown: (id: number) => boolean) => Row[]}
 */
export function sumCallers(weights, nodes, isShown) {
  const { function: functionOf, parent } = weights.tree;
  /** @type {(node: number) => number} */
  const callerOf = (node) => {
    do node = parent[node];
    while (node > 0 && !isShown(functionOf[node]));
    return functionOf[node];
  };
  return sumNodes(weights, nodes, callerOf).filter(({ id }) => id >= 0 && id !== functionOf[nodes[0]]);
}

/** @type {(weights: Weights, nodes: number[], isShown: (id: number) => boolean) => Row[]} Likewise. */
export function sumCallees(weights, nodes, isShown) {
  const { function: functionOf, end } = weights.tree;
  const callees = [];
  for (const node of nodes) {
    for (let below = node + 1; below < end[node]; below = isShown(functionOf[below]) ? end[below] : below + 1) {
      if (isShown(functionOf[below]) && functionOf[below] !== functionOf[node]) callees.push(below);
    }
  }
  return sumNodes(weights, new Int32Array(callees).sort(), (node) => functionOf[node]);
}

/** @type {(weights: Weights, functions: Uint8Array) => Sum} The stacks that have any of these functions. */
export function sumMatches(weights, functions) {
  const { function: functionOf, end } = weights.tree;
  const sum = emptySum();
  for (let node = 1; node < end.length; node = functions[functionOf[node]] ? end[node] : node + 1) {
    if (functions[functionOf[node]]) weights.addTotal(sum, node);
  }
  return sum;
}
