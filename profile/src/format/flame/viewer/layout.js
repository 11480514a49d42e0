// Places the boxes under the zoomed one in rows, a row at a time, so that those in sight come first.

import { pathTo } from "./boxes.js";
/** @import { Box, Boxes } from "./boxes.js" */

/** @typedef {{box: Box, x: number, width: number, isRun: boolean}} Placed A run is narrow siblings as one. */

export const ROW_HEIGHT = 20;
/** In pixels. The children of a narrower box are not placed. */
const MIN_WIDTH = 1;
/** How far down a row is looked for to scroll to, which bounds the time that takes. */
const MAX_SEARCHED_ROWS = 300;

export class Layout {
  /**
   * @param {Boxes} boxes
   * @param {Box} zoomed
   * @param {number} width
   */
  constructor(boxes, zoomed, width) {
    this.boxes = boxes;
    this.scale = width / zoomed.width;
    /** @type {Placed[][]} */
    this.rows = zoomed.width ? pathTo(zoomed).map((box) => [{ box, x: 0, width, isRun: false }]) : [];
    this.zoomedDepth = this.rows.length - 1;
    this.isComplete = !zoomed.width;
  }

  /** @type {(depth: number) => Placed[]} Empty below the last row. */
  row(depth) {
    while (!this.isComplete && this.rows.length <= depth) this.addRow();
    return this.rows[depth] ?? [];
  }

  /** @type {() => void} */
  addRow() {
    /** @type {Placed[]} */
    const row = [];
    for (let { box: parent, x, width: room } of this.rows[this.rows.length - 1].filter((placed) => !placed.isRun)) {
      /** @type {Placed | null} */
      let run = null;
      for (const box of this.boxes.childrenOf(parent)) {
        const width = Math.min(box.width * this.scale, room);
        const isRun = width < MIN_WIDTH;
        if (isRun && run) run.width += width;
        else row.push({ box, x, width, isRun });
        run = isRun ? row[row.length - 1] : null;
        x += width;
      }
    }
    if (row.length) this.rows.push(row);
    else this.isComplete = true;
  }

  /**
   * A thread or a task starts with dozens of frames that say nothing. This is the first row that has some
   * of the user's code, and beneath which the widest frame divides or ends.
   * @type {(isUsers: number[]) => number}
   */
  firstTellingRow(isUsers) {
    /** @type {(row: Placed[]) => number} */
    const widest = (row) => Math.max(0, ...row.map(({ width }) => width));
    let hasUsers = false;
    for (let depth = 0; depth < MAX_SEARCHED_ROWS && this.row(depth).length; depth++) {
      const row = this.row(depth);
      hasUsers ||= widest(row.filter(({ box }) => isUsers[box.function])) >= widest(row) / 4;
      if (hasUsers && widest(this.row(depth + 1)) < widest(row) * 0.9) return depth;
    }
    return 0;
  }

  /** @type {(id: number) => number} The row of the function's widest frame, or -1. */
  rowOf(id) {
    let [found, widest] = [-1, 0];
    for (let depth = this.zoomedDepth; depth < this.zoomedDepth + MAX_SEARCHED_ROWS; depth++) {
      for (const { box, width, isRun } of this.row(depth)) {
        if (box.function === id && !isRun && width > widest) [found, widest] = [depth, width];
      }
    }
    return found;
  }

  /** @type {(x: number, depth: number) => Placed | undefined} */
  at(x, depth) {
    return this.row(depth).find((placed) => placed.x <= x && x < placed.x + placed.width);
  }
}
