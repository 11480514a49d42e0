// The tree that the graph draws, merged by function, in either direction. A box's children are worked out
// only when they are wide enough to see, so nothing has to be left out of a large profile.

import { nodesOf, outermost } from "./data.js";
/** @import { View } from "./view.js" */
/** @import { Sum, Weights } from "./weights.js" */

/**
 * @typedef {object} BoxFields
 * @property {number} function -1 for the root of a whole profile.
 * @property {Box | null} parent
 * @property {number[]} parts What it is merged from, as groups of three: a node, and a range of stops.
 * @property {Box[] | null} children
 *
 * @typedef {Sum & BoxFields} Box
 */

export class Boxes {
  /**
   * @param {Weights} weights
   * @param {View["graph"]} graph
   * @param {number} root
   */
  constructor(weights, graph, root) {
    const { tree } = weights;
    this.weights = weights;
    this.graph = graph;
    this.leadsToCallees = graph === "calls" || graph === "callees";
    this.root = newBox(root, null);
    for (const node of root < 0 ? [0] : outermost(tree, nodesOf(tree, root))) {
      this.addPart(this.root, node, tree.firstStop[node], tree.firstStop[tree.end[node]]);
    }
  }

  /** @type {(box: Box, node: number, from: number, to: number) => void} */
  addPart(box, node, from, to) {
    this.weights.addStops(box, from, to);
    box.parts.push(node, from, to);
  }

  /** @type {(box: Box) => Box[]} */
  childrenOf(box) {
    if (box.children) return box.children;
    const { tree, width } = this.weights;
    /** @type {Map<number, Box>} */
    const byFunction = new Map();
    /** @type {(node: number, from: number, to: number) => void} */
    const reach = (node, from, to) => {
      if (node === 0 || width[from] === width[to]) return;
      let child = byFunction.get(tree.function[node]);
      if (!child) byFunction.set(tree.function[node], (child = newBox(tree.function[node], box)));
      this.addPart(child, node, from, to);
    };
    const { parts } = box;
    for (let at = 0; at < parts.length; at += 3) {
      const node = parts[at];
      if (this.leadsToCallees) {
        for (let child = node + 1; child < tree.end[node]; child = tree.end[child]) {
          reach(child, tree.firstStop[child], tree.firstStop[tree.end[child]]);
        }
      } else if (node === 0) {
        tree.stopNode.forEach((leaf, stop) => reach(leaf, stop, stop + 1));
      } else {
        reach(tree.parent[node], parts[at + 1], parts[at + 2]);
      }
    }
    box.parts = [];
    // The whole call tree is in the order of names, which keeps a frame in its place from one sample
    // type to the next.
    const order = this.graph === "calls" ? 0 : 1;
    box.children = [...byFunction.values()].sort((a, b) => order * (b.width - a.width) || a.function - b.function);
    return box.children;
  }

  /** @type {(box: Box) => Sum} What is left of a box beside its children. */
  selfOf(box) {
    const [value, base, width] = /** @type {const} */ (["value", "base", "width"]).map((field) =>
      this.childrenOf(box).reduce((left, child) => left - child[field], box[field]),
    );
    return { value, base, width };
  }
}

/** @type {(id: number, parent: Box | null) => Box} */
function newBox(id, parent) {
  return { value: 0, base: 0, width: 0, function: id, parent, parts: [], children: null };
}

/** @type {(box: Box) => Box[]} From the root to the box. */
export function pathTo(box) {
  const path = [box];
  for (let above = box.parent; above; above = above.parent) path.push(above);
  return path.reverse();
}
