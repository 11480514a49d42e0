// The flame graph's element: its scrolling, its tooltip, and the pointer and keys that move through it.

import { pathTo } from "./boxes.js";
import { add } from "./dom.js";
import { Layout, ROW_HEIGHT } from "./layout.js";
import { watcher } from "./model.js";
import { paint } from "./paint.js";
import { describeSum } from "./units.js";
import { pathStep } from "./view.js";
/** @import { Box } from "./boxes.js" */
/** @import { Placed } from "./layout.js" */
/** @import { Model } from "./model.js" */
/** @import { Go } from "./view.js" */

/** How long the rows that are out of sight may be worked on at a time, in milliseconds. */
const BATCH_TIME = 6;

/** @type {(model: Model, box: Box) => string} */
function describeBox({ boxes, type }, box) {
  const total = `Total ${describeSum(box, type, boxes.weights.hasBase)}`;
  return boxes.leadsToCallees ? `${total}\nSelf ${describeSum(boxes.selfOf(box), type, boxes.weights.hasBase)}` : total;
}

/** @type {(model: Model) => string} */
function whyEmpty({ type, view, total }) {
  if (view.time && !type.events) return `The values of ${type.name} have no times. Clear the time range to see them.`;
  if (total.width > 0) return `This function has no ${type.name}.`;
  const isEmpty = !type.values.length && !type.base?.length && !type.levels.length;
  return isEmpty ? `No samples: ${type.whyEmpty}.` : "No samples match the filters.";
}

/** @type {(parent: Element, model: Model, go: Go) => () => void} Gives the function that updates it. */
export function addGraph(parent, model, go) {
  const ariaLabel = "Flame graph. Arrow keys move, Enter zooms, and Escape zooms out.";
  const scroller = add(parent, "main", { id: "graph", tabIndex: 0, role: "application", ariaLabel });
  const empty = add(scroller, "p", { id: "empty" });
  const sheet = add(scroller, "div");
  const canvas = add(sheet, "canvas");
  const cursor = add(sheet, "div", { id: "cursor", hidden: true });
  const tip = add(parent, "div", { id: "tip", hidden: true, role: "status" });
  const [tipName, tipValues] = [add(tip, "div", { id: "tip-name" }), add(tip, "div", { id: "tip-values" })];

  const [needsLayout, isNewChoice, needsPaint] = [watcher(), watcher(), watcher()];
  let layout = new Layout(model.boxes, model.zoomed, 0);
  /** @type {{placed: Placed, depth: number} | null} The frame under the pointer, or that keys have reached. */
  let pointed = null;
  let timer = 0;

  /** @type {() => void} Places the rows that are out of sight, which the scroll bar needs. */
  function completeLayout() {
    for (const end = performance.now() + BATCH_TIME; !layout.isComplete && performance.now() < end; ) layout.addRow();
    sheet.style.height = `${layout.rows.length * ROW_HEIGHT}px`;
    if (!layout.isComplete) timer = setTimeout(completeLayout);
  }

  /** @type {(depth: number) => void} Scrolls to a row that is out of sight or nearly, with some above it. */
  function reveal(depth) {
    const rows = scroller.clientHeight / ROW_HEIGHT;
    const isInSight = depth * ROW_HEIGHT >= scroller.scrollTop && depth < scroller.scrollTop / ROW_HEIGHT + rows * 0.7;
    const top = isInSight ? scroller.scrollTop / ROW_HEIGHT : Math.max(depth - Math.floor(rows / 4), 0);
    layout.row(top + rows);
    sheet.style.height = `${layout.rows.length * ROW_HEIGHT}px`;
    scroller.scrollTop = top * ROW_HEIGHT;
  }

  /** @type {() => void} The canvas is only as large as what is in sight, and follows the scrolling. */
  function update() {
    const { clientWidth: width, clientHeight: height } = scroller;
    const { data, view, zoomed } = model;
    if (needsLayout(zoomed, width)) {
      layout = new Layout(model.boxes, zoomed, width);
      const isWhole = view.graph === "calls" && !zoomed.parent;
      reveal(isWhole ? layout.firstTellingRow(data.isUsers) : layout.zoomedDepth);
      Object.assign(empty, { hidden: layout.rows.length > 0, textContent: whyEmpty(model) });
      point(undefined, 0);
      clearTimeout(timer);
      timer = setTimeout(completeLayout, 100);
    }
    if (isNewChoice(view.chosen) && view.chosen >= 0 && view.chosen !== zoomed.function) {
      const depth = layout.rowOf(view.chosen);
      if (depth >= 0) reveal(depth);
    }
    if (needsPaint(layout, height, scroller.scrollTop, model.search, view.chosen, getComputedStyle(canvas).color)) {
      paint(canvas, model, layout, new DOMRect(0, scroller.scrollTop, width, Math.min(height, layout.rows.length * ROW_HEIGHT)));
    }
  }

  /** @type {(placed: Placed | undefined, depth: number, pointerX?: number) => void} */
  function point(placed, depth, pointerX) {
    pointed = placed ? { placed, depth } : null;
    cursor.hidden = tip.hidden = !placed;
    if (!placed) return;
    Object.assign(cursor.style, { left: `${placed.x}px`, top: `${depth * ROW_HEIGHT}px`, width: `${placed.width}px` });
    tipName.textContent = placed.isRun ? "Frames narrower than a pixel" : (model.data.names[placed.box.function] ?? "all");
    tipValues.textContent = placed.isRun ? "The table and the search have them all." : describeBox(model, placed.box);
    const { left, top, bottom } = cursor.getBoundingClientRect();
    const x = Math.min((pointerX ?? left) + 12, innerWidth - tip.offsetWidth - 8);
    const y = bottom + 8 + tip.offsetHeight < innerHeight ? bottom + 8 : top - tip.offsetHeight - 8;
    tip.style.transform = `translate(${Math.max(x, 0)}px, ${Math.max(y, 0)}px)`;
  }

  /** @type {(event: MouseEvent) => void} */
  function pointAt(event) {
    const { left, top } = sheet.getBoundingClientRect();
    const depth = Math.floor((event.clientY - top) / ROW_HEIGHT);
    point(layout.at(event.clientX - left, depth), depth, event.clientX);
  }

  /** @type {() => void} */
  function zoomToPointed() {
    if (!pointed) return;
    const { placed } = pointed;
    const box = (placed.isRun && placed.box.parent) || placed.box;
    go({ zoom: pathTo(box).slice(1).map((step) => pathStep(model.data.names[step.function])), chosen: box.function });
  }

  /** @type {(key: string) => void} */
  function move(key) {
    if (!pointed) {
      // The first key points at the widest frame of the first row that is in sight and not zoomed past.
      const depth = Math.max(layout.zoomedDepth, Math.ceil(scroller.scrollTop / ROW_HEIGHT));
      point(layout.row(depth).toSorted((a, b) => b.width - a.width)[0], depth);
    }
    if (!pointed) return;
    const from = pointed.placed;
    const depth = pointed.depth + Number(key === "ArrowDown") - Number(key === "ArrowUp");
    const row = layout.row(depth);
    const callees = row.filter(({ box }) => box.parent === from.box).sort((a, b) => b.width - a.width);
    const next = {
      ArrowUp: row.find(({ box }) => box === from.box.parent),
      ArrowDown: callees[0],
      ArrowLeft: row[row.indexOf(from) - 1],
      ArrowRight: row[row.indexOf(from) + 1],
    }[key];
    if (!next) return;
    reveal(depth);
    point(next, depth);
  }

  // A finger does not hover. Its tap zooms, and the panel then says what the tooltip would.
  sheet.onpointermove = (event) => void (event.pointerType === "touch" || pointAt(event));
  sheet.onpointerleave = scroller.onblur = scroller.onwheel = () => point(undefined, 0);
  sheet.onclick = (event) => {
    pointAt(event);
    zoomToPointed();
    point(undefined, 0);
  };
  scroller.onkeydown = (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key === "Enter" || event.key === " ") zoomToPointed();
    else if (event.key.startsWith("Arrow")) move(event.key);
    else return;
    event.preventDefault();
  };
  scroller.onscroll = matchMedia("(prefers-color-scheme: dark)").onchange = update;
  // Drawing may resize the graph again, which an observer must not do while it runs.
  new ResizeObserver(() => requestAnimationFrame(update)).observe(scroller);
  return update;
}
