// The table of functions. Its rows are those of `stackrec top`, or of `top --raw`.

import { add, addButton, addCheckbox, addFunction, addNumber, keepingFocus } from "./dom.js";
import { watcher } from "./model.js";
import { humanChange, humanValue, percent } from "./units.js";
/** @import { Model } from "./model.js" */
/** @import { Row } from "./sums.js" */
/** @import { Go, View } from "./view.js" */

/** @typedef {{sort: View["sort"], heading: string, of: (row: Row) => number}} Column */

/** The rows that are shown at first. Each request for more makes them four times as many. */
const FIRST_ROWS = 50;

/** @type {Column[]} */
const VALUES = [
  { sort: "self", heading: "Self", of: (row) => row.self.value },
  { sort: "total", heading: "Total", of: (row) => row.total.value },
];
/** @type {Column[]} */
const CHANGES = [
  { sort: "selfChange", heading: "Δ Self", of: (row) => row.self.value - row.self.base },
  { sort: "totalChange", heading: "Δ Total", of: (row) => row.total.value - row.total.base },
];

/**
 * By magnitude. Ties go by the pair's other value, and then a callee comes before its caller.
 * @type {(rows: Row[], sort: View["sort"]) => Row[]}
 */
function sortRows(rows, sort) {
  const pair = [VALUES, CHANGES].find((pair) => pair.some((column) => column.sort === sort));
  if (!pair) return [...rows];
  const [first, second] = (pair[0].sort === sort ? pair : pair.toReversed()).map((column) => column.of);
  return rows.toSorted(
    (a, b) => Math.abs(first(b)) - Math.abs(first(a)) || Math.abs(second(b)) - Math.abs(second(a)) || b.last - a.last,
  );
}

/** @type {(parent: Element, model: Model, go: Go) => () => void} Gives the function that updates it. */
export function addFunctionTable(parent, model, go) {
  const section = add(parent, "section", { id: "functions", ariaLabel: "Functions", tabIndex: -1 });
  const table = add(section, "table");
  const [head, body] = [add(add(table, "thead"), "tr"), add(table, "tbody")];
  const foot = add(section, "footer");
  const more = add(foot, "span");
  const charges = addCheckbox(foot, "charges", "Runtime frames count towards their caller");
  charges.onchange = () => go({ isRaw: !charges.checked });

  const [needsRows, needsMark] = [watcher(), watcher()];
  /** @type {Row[]} */
  let rows = [];
  /** @type {Column[]} */
  let columns = [];
  /** @type {Map<number, HTMLElement>} */
  const lines = new Map();
  let limit = FIRST_ROWS;

  /** @type {(row: Row) => void} */
  function addLine(row) {
    const { unit, whole } = model.type;
    const line = add(body, "tr", { onclick: () => go({ chosen: row.id }) });
    for (const column of columns) {
      const value = column.of(row);
      const isChange = CHANGES.includes(column);
      const cell = addNumber(line, (isChange ? humanChange : humanValue)(value, unit), value / whole);
      if (isChange && Math.round(value)) cell.classList.add(value > 0 ? "more" : "less");
      if (columns === VALUES) addNumber(line, percent(value, whole)).classList.add("share");
    }
    addFunction(add(line, "td"), `function ${row.id}`, model.data, row.id, () => {}).tabIndex = -1;
    lines.set(row.id, line);
  }

  /** @type {(sort: View["sort"]) => void} */
  function drawHead(sort) {
    const { isReversed } = model.view;
    head.replaceChildren();
    for (const column of [...columns, /** @type {const} */ ({ sort: "name", heading: "Function" })]) {
      const isSorted = column.sort === sort;
      const order = isReversed === (sort === "name") ? "descending" : "ascending";
      const colSpan = columns === VALUES && column.sort !== "name" ? 2 : 1;
      const cell = add(head, "th", { scope: "col", colSpan, ariaSort: isSorted ? order : "none" });
      addButton(cell, `sort ${column.sort}`, column.heading, () => go({ sort: column.sort, isReversed: isSorted && !isReversed }));
    }
  }

  /** @type {() => void} */
  function drawLines() {
    for (const part of [body, more]) part.replaceChildren();
    lines.clear();
    rows.slice(0, limit).forEach(addLine);
    if (rows.length > limit) {
      addButton(more, "more functions", `${rows.length - limit} more`, () => {
        limit *= 4;
        keepingFocus(drawLines);
      });
    }
    mark();
  }

  /** @type {() => void} Marks the chosen function, which gets a line even if it is further down. */
  function mark() {
    const { chosen } = model.view;
    const row = lines.has(chosen) ? null : rows.find((row) => row.id === chosen);
    if (row) addLine(row);
    const current = lines.get(chosen);
    // Tab stops at one line only, and arrow keys move between them.
    const stop = current ?? body.firstElementChild;
    for (const line of lines.values()) {
      line.ariaCurrent = line === current ? "true" : null;
      /** @type {HTMLElement} */ (line.lastChild?.firstChild).tabIndex = line === stop ? 0 : -1;
    }
    if (!current) return;
    const top = current.offsetTop - head.offsetHeight;
    const lowest = current.offsetTop + current.offsetHeight + foot.offsetHeight - section.clientHeight;
    section.scrollTop = Math.min(Math.max(section.scrollTop, lowest), top);
  }

  body.onkeydown = (event) => {
    const line = /** @type {Element} */ (event.target).closest("tr");
    const next = { ArrowUp: line?.previousElementSibling, ArrowDown: line?.nextElementSibling }[event.key];
    if (!next) return;
    event.preventDefault();
    next.querySelector("button")?.focus();
  };

  return () => {
    const { view, search } = model;
    const all = model.functions(view.isRaw);
    charges.checked = !view.isRaw;
    if (needsRows(all, search, view.sort, view.isReversed)) {
      const { hasBase } = model.weights(view.isRaw);
      columns = hasBase ? [...CHANGES, ...VALUES] : VALUES;
      const sort = view.sort === "name" || columns.some(({ sort }) => sort === view.sort) ? view.sort : columns[0].sort;
      const listed = all.filter((row) => !search.functions || search.functions[row.id]);
      // A match that the table counts towards its callers is listed too, with its own values.
      const ids = new Set(listed.map((row) => row.id));
      rows = sortRows([...listed, ...(model.matched?.rows.filter((row) => !ids.has(row.id)) ?? [])], sort);
      if (view.isReversed) rows.reverse();
      [limit, section.scrollTop] = [FIRST_ROWS, 0];
      drawHead(sort);
      drawLines();
    }
    if (needsMark(view.chosen)) mark();
  };
}
