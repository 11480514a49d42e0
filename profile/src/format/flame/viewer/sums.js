// Sums by function, caller, callee and line. A stack counts once towards a total, however it recurses.

import { emptySum } from "./weights.js";
/** @import { Sum, Weights } from "./weights.js" */

/**
 * @typedef {object} Row
 * @property {number} id
 * @property {Sum} self
 * @property {Sum} total
 * @property {number} last The last node that was added to `total`.
 * @property {number} end The end of that node, or 0.
 */

/** @type {(weights: Weights, row: Row, node: number) => void} Nodes must come in preorder. */
function addNode(weights, row, node) {
  const { firstStop, end } = weights.tree;
  if (firstStop[node] < firstStop[node + 1]) weights.addSelf(row.self, node);
  if (node < row.end) return;
  weights.addTotal(row.total, node);
  row.last = node;
  row.end = end[node];
}

/** @type {(id: number) => Row} */
function emptyRow(id) {
  return { id, self: emptySum(), total: emptySum(), last: 0, end: 0 };
}

/** @type {(weights: Weights, functions: number) => Row[]} A row for each function that has a value. */
export function sumFunctions(weights, functions) {
  const rows = Array.from({ length: functions }, (_, id) => emptyRow(id));
  const { function: functionOf, end } = weights.tree;
  for (let node = 1; node < end.length; ) {
    if (weights.isEmpty(node)) node = end[node];
    else addNode(weights, rows[functionOf[node]], node++);
  }
  return rows.filter((row) => row.end > 0);
}

/** @type {(weights: Weights, nodes: number[], idOf: (node: number) => number) => Row[]} */
export function sumNodes(weights, nodes, idOf) {
  /** @type {Map<number, Row>} */
  const rows = new Map();
  for (const node of nodes) {
    if (weights.isEmpty(node)) continue;
    const id = idOf(node);
    const row = rows.get(id) ?? emptyRow(id);
    if (row.end === 0) rows.set(id, row);
    addNode(weights, row, node);
  }
  return [...rows.values()];
}

/** @type {(weights: Weights, nodes: number[]) => Row} The nodes must be those of one function. */
export function sumFunction(weights, nodes) {
  return sumNodes(weights, nodes, () => 0)[0] ?? emptyRow(0);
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
  return sumNodes(weights, [...new Int32Array(callees).sort()], (node) => functionOf[node]);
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
