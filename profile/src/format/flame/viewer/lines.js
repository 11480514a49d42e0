// A function's lines with their values, among its source if the page has that.

import { add, addNumber, addTable } from "./dom.js";
import { sumNodes } from "./sums.js";
import { humanChange, humanValue } from "./units.js";
/** @import { Data } from "./data.js" */
/** @import { Model } from "./model.js" */
/** @import { Row } from "./sums.js" */

/** @typedef {{file: number, firstLine: number, width: number, lines: Map<number, Row>}} FileLines */

/** The lines that are shown after the last one with a value, and before the first. */
const CONTEXT_LINES = 2;
/** Generated code can have thousands of lines in one function. Beyond this, the widest are shown. */
const MAX_LINES = 200;

/** @type {(model: Model, nodes: number[]) => FileLines[]} The files of these nodes, the widest first. */
export function sumLines(model, nodes) {
  const { frames, tree } = model.data;
  /** @type {Map<number, FileLines>} */
  const files = new Map();
  const rows = sumNodes(model.weights(model.isRawFor(model.view.chosen)), nodes, (node) => tree.frame[node]);
  for (const row of rows.sort((a, b) => b.total.width - a.total.width).slice(0, MAX_LINES)) {
    const file = frames.file[row.id];
    const entry = files.get(file) ?? { file, firstLine: frames.firstLine[row.id], width: 0, lines: new Map() };
    files.set(file, entry);
    entry.width += row.total.width;
    if (frames.line[row.id] > 0) entry.lines.set(frames.line[row.id], row);
  }
  return [...files.values()].sort((a, b) => b.width - a.width);
}

/** @type {(data: Data, file: FileLines) => Map<number, string>} The source around the file's lines. */
function sourceAround(data, { file, firstLine, lines }) {
  const [first, last] = [Math.min(...lines.keys()), Math.max(...lines.keys())];
  const from = firstLine > 0 && firstLine <= first ? firstLine : first - CONTEXT_LINES;
  const source = new Map();
  for (const [, start, texts] of data.excerpts.filter((excerpt) => excerpt[0] === file)) {
    for (let line = Math.max(start, from); line < start + texts.length && line <= last + CONTEXT_LINES; line++) {
      source.set(line, texts[line - start]);
    }
  }
  return source;
}

/** @type {(parent: Element, model: Model, file: FileLines) => void} */
export function addLines(parent, model, file) {
  const source = sourceAround(model.data, file);
  const { hasBase } = model.weights(true);
  const headings = hasBase ? ["Δ Self", "Δ Total"] : ["Self", "Total"];
  const body = addTable(add(parent, "div", { className: "lines", tabIndex: 0 }), "", [...headings, "Line", ""]);
  const widest = Math.max(...[...file.lines.values()].map((row) => row.total.width));
  let previous = Infinity;
  for (const number of [...new Set([...source.keys(), ...file.lines.keys()])].sort((a, b) => a - b)) {
    const row = file.lines.get(number);
    const line = add(body, "tr", { className: source.size && number > previous + 1 ? "gap" : "" });
    for (const sum of [row?.self, row?.total]) {
      const text = sum?.width ? (hasBase ? humanChange : humanValue)(sum.value - sum.base, model.type.unit) : "";
      addNumber(line, text, (sum?.width ?? 0) / widest);
    }
    addNumber(line, String(number)).classList.add("share");
    add(line, "td", { className: "code", textContent: source.get(number) ?? "" });
    previous = number;
  }
}
