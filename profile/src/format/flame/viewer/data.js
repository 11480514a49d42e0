// The profile as `data.rs` writes it into the page, and the call tree that is built from its stacks.

/**
 * @typedef {object} SampleType
 * @property {string} name
 * @property {string} unit
 * @property {number} whole What counts as 100%.
 * @property {string} whyEmpty
 * @property {number[]} values The values that are not zero, as pairs: the row minus the previous
 *   pair's row, then the value.
 * @property {number[] | null} base The same for the base profile, if that has this type.
 * @property {number[] | null} events Null if the values have no times. Else groups of four: a row,
 *   a time slice, a number of slices, and the value that is spread evenly over them.
 * @property {number[]} levels The changes of what is held, as groups of three: row, slice and change.
 *   Here slices count from 1, and 0 is what was held at the start.
 * @property {boolean} hasSums Whether some values have only the time at which they were written out.
 *
 * @typedef {object} Stored
 * @property {string} title
 * @property {string[]} facts The profile's name, start and duration.
 * @property {string} filter The selection that was made before the page was written.
 * @property {string[]} warnings
 * @property {string[]} palette
 * @property {string[]} names Each function's whole name. Functions are numbered in the order of these.
 * @property {string[]} shortNames Its name without generic arguments, or empty if that is the same.
 * @property {number[][]} pathEnds Where each part of the short name's package path ends.
 * @property {number[]} colours Its index in `palette`.
 * @property {number[]} isUsers 1 if it is the user's code, and 0 if it is a runtime's or the system's.
 * @property {string[]} files
 * @property {[number, number, string[]][]} excerpts A file, a line's number, and the source from there.
 * @property {Record<"function" | "file" | "line" | "firstLine", number[]>} frames
 * @property {string} stacks Numbers, written as letters. For each stack, in sorted order: how many frames it
 *   shares with the previous one, how many it adds, and the place of each of those in `callees`.
 * @property {number[][]} callees The frames that begin a stack, and then those that follow each frame.
 * @property {number} nodes In the call tree.
 * @property {number} idleStack The stack under which the table counts idle threads.
 * @property {Record<"stack" | "cut" | "labels", number[]>} rows A row is a stack with a set of labels.
 *   `cut` is how many frames at its leaf count towards their caller, or -1 for an idle thread.
 * @property {string[]} keys The labels' keys.
 * @property {{key: number[], text: string[]}} labels Each distinct label. The first ones, one for each
 *   key, stand for having no such label.
 * @property {number[][]} labelSets
 * @property {number[][]} latencies For each label set, the nanoseconds of its operation, and then those
 *   of the outermost one if they are nested.
 * @property {number} slice The nanoseconds in a time slice.
 * @property {number} duration In nanoseconds.
 * @property {SampleType[]} types
 * @property {number} firstType
 * @property {number} countType The type that counts operations, or -1.
 */

/**
 * The stacks merged by frame. Nodes are in preorder, and node 0 is the root.
 *
 * A *stop* is a node at which some row ends. Stops are numbered in preorder too, so those beneath a node
 * are the range from its `firstStop` to that of its `end`. A node's total is then the difference of two
 * running sums, and a new selection costs nothing for the nodes in between.
 *
 * @typedef {object} CallTree
 * @property {Int32Array} frame
 * @property {Int32Array} function -1 for the root.
 * @property {Int32Array} parent
 * @property {Int32Array} end The first later node that is not a descendant.
 * @property {Int32Array} firstStop The number of stops before the node. It has one more entry, for all.
 * @property {Int32Array} stopNode
 * @property {Int32Array} leafStop For each row, the stop at the leaf of its stack.
 * @property {Int32Array} chargedStop For each row, the stop that it is charged to, as in `stackrec top`.
 * @property {number} idleFunction
 * @property {Int32Array} [stopPath] Kept by weights.js, once it has needed it.
 *
 * @typedef {Stored & {tree: CallTree, slices: number}} Data
 */

/** @type {() => Data} */
export function readData() {
  const pieces = [...document.querySelectorAll("script.data")];
  /** @type {Stored} */
  const stored = JSON.parse(pieces.map((piece) => piece.textContent).join(""));
  for (const piece of pieces) piece.remove();
  const slices = Math.max(Math.ceil(stored.duration / stored.slice), 1);
  return { ...stored, stacks: "", tree: buildCallTree(stored), slices };
}

/** @type {(stored: Stored) => CallTree} */
function buildCallTree({ stacks, callees, nodes: count, frames, rows, idleStack }) {
  const letters = new TextEncoder().encode(stacks);
  let at = 0;
  /** @type {() => number} The inverse of `push_letters` in data.rs. */
  function readNumber() {
    let number = 0;
    let unit = 1;
    for (; letters[at] < 0x61; unit *= 26) number += (letters[at++] - 0x41) * unit;
    return number + (letters[at++] - 0x61) * unit;
  }

  const [frame, functions, parent, end] = [-1, -1, 0, count].map((value) => new Int32Array(count).fill(value));
  /** @type {number[]} */
  const leaves = [];
  for (let next = 1, node = 0, depth = 0; at < letters.length; leaves.push(node)) {
    for (const shared = readNumber(); depth > shared; depth--, node = parent[node]) end[node] = next;
    for (let added = readNumber(); added > 0; added--, depth++) {
      parent[next] = node;
      frame[next] = callees[frame[node] + 1][readNumber()];
      node = next++;
      functions[node] = frames.function[frame[node]];
    }
  }

  const leaf = new Int32Array(rows.stack).map((stack) => leaves[stack]);
  const charged = leaf.map((node, row) => {
    for (let cut = rows.cut[row]; cut > 0; cut--) node = parent[node];
    return rows.cut[row] < 0 ? leaves[idleStack] : node;
  });
  const firstStop = new Int32Array(count + 1);
  for (const nodes of [leaf, charged]) nodes.forEach((node) => (firstStop[node + 1] = 1));
  for (let node = 0; node < count; node++) firstStop[node + 1] += firstStop[node];
  const stopNode = new Int32Array(firstStop[count]);
  const [leafStop, chargedStop] = [leaf, charged].map((nodes) =>
    nodes.map((node) => {
      stopNode[firstStop[node]] = node;
      return firstStop[node];
    }),
  );
  return { frame, function: functions, parent, end, firstStop, stopNode, leafStop, chargedStop, idleFunction: functions[leaves[idleStack]] };
}

/** @type {(tree: CallTree, id: number) => number[]} The function's nodes, in preorder. */
export function nodesOf(tree, id) {
  const nodes = [];
  for (let node = 0; (node = tree.function.indexOf(id, node + 1)) > 0; ) nodes.push(node);
  return nodes;
}

/** @type {(tree: CallTree, nodes: number[]) => number[]} Leaves out the nodes that are beneath another. */
export function outermost(tree, nodes) {
  let end = 0;
  return nodes.filter((node) => node >= end && (end = tree.end[node]));
}
