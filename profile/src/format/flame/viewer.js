
"use strict";
// Draws the flame graph on a canvas and handles its controls, in an HTML or an SVG document.
// Text from the profile goes only into text nodes and onto the canvas, so it cannot inject markup.

/**
 * @typedef {object} SampleType
 * @property {string} name
 * @property {string} unit
 * @property {number[]} own The self values that are not zero, as pairs: the node's index minus that
 *   of the previous pair's node, then the value.
 * @property {number[] | null} base The same for the base profile.
 * @property {boolean} differential Whether colours show change.
 *
 * @typedef {object} FlameData
 * @property {string} title
 * @property {string[]} warnings
 * @property {string[]} palette
 * @property {string[]} names Each function's full name.
 * @property {string[]} labels Each function's short name, or empty if that is its full name.
 * @property {number[]} colours Each function's index in `palette`.
 * @property {number[]} functions Each node's function. Nodes are in preorder, and node 0 is the root.
 * @property {number[]} depths Each node's depth.
 * @property {SampleType[]} types
 * @property {number} firstType The index of the sample type to show first.
 *
 * @typedef {Record<"own" | "value" | "base" | "width" | "left", Float64Array>} Layout Each
 *   node's self value, total, base total, width and left edge, all in the sample type's unit.
 */

const ROW_HEIGHT = 20;
const TEXT_COLOUR = "#231f1a";
const MATCH_COLOUR = "#c3a4ff";
/** In pixels. Frames far narrower than a pixel are drawn, since many together make a visible shade. */
const MIN_WIDTH = 0.02;

/** @type {[string, number, RegExp?][][]} The scales of time and of size. Each step has a symbol, a
 * factor, and a pattern for the units of sample types that are at that step. */
const SCALES = [
  [["ns", 1, /^(nanoseconds?|ns)$/], ["µs", 1e3, /^(microseconds?|us)$/],
    ["ms", 1e6, /^(milliseconds?|ms)$/], ["s", 1e9, /^(seconds?|s)$/]],
  [["B", 1, /^bytes?$/], ["KiB", 2 ** 10, /^kilobytes?$/], ["MiB", 2 ** 20, /^megabytes?$/],
    ["GiB", 2 ** 30], ["TiB", 2 ** 40], ["PiB", 2 ** 50]],
];

/** @type {(value: number, unit: string) => string} Must agree with `human_value` in text.rs. */
function humanValue(value, unit) {
  const exponent = /^1e(-?\d+) count$/.exec(unit)?.[1];
  if (exponent && value !== 0) {
    const count = Number(`${value}e${exponent}`);
    const size = Math.abs(count);
    if (size < 1e-6 || size >= 1e15) return count.toExponential(3).replace(/\.?0*e\+?/, "e");
    return count.toLocaleString("en-US", size < 1 ? { maximumSignificantDigits: 4 } : {});
  }
  for (const steps of value === 0 ? [] : SCALES) {
    const own = steps.findIndex((step) => step[2]?.test(unit));
    if (own < 0) continue;
    const amount = value * steps[own][1];
    let step = own;
    while (step + 1 < steps.length && Math.abs(amount) / steps[step][1] >= 999.5) step++;
    const scaled = amount / steps[step][1];
    const digits = step === own || Math.abs(scaled) >= 99.95 ? 0 : Math.abs(scaled) < 9.995 ? 2 : 1;
    const format = { minimumFractionDigits: digits, maximumFractionDigits: digits };
    return `${scaled.toLocaleString("en-US", format)} ${steps[step][0]}`;
  }
  return value.toLocaleString("en-US");
}

/** @type {(part: number, whole: number) => string} */
function percent(part, whole) {
  const share = (100 * part) / whole;
  return `${share.toFixed(share !== 0 && Math.abs(share) < 0.1 ? 3 : 1)}%`;
}

/** @type {(change: number) => string} Must agree with `colour_of_change` in appearance.rs. */
function colourOfChange(change) {
  const amount = Math.sqrt(Math.min(Math.abs(change), 1));
  const extreme = change < 0 ? [91, 157, 245] : [246, 104, 94];
  return `rgb(${extreme.map((channel) => Math.round(226 + (channel - 226) * amount))})`;
}

/** @type {(context: CanvasRenderingContext2D, label: string, room: number) => string} Shortens
 * a label to `room` pixels. A path loses its leading parts first. */
function fit(context, label, room) {
  for (;;) {
    const width = context.measureText(label).width;
    if (width <= room) return label;
    const cut = label.indexOf("::");
    if (cut < 0 || label[cut + 2] === "{") {
      const characters = [...label];
      const count = Math.floor((characters.length * room) / width) - 2;
      return count < 2 ? "" : `${characters.slice(0, count).join("")}…`;
    }
    label = label.slice(cut + 2);
  }
}

/** @type {(type: SampleType | undefined, parents: Int32Array) => Layout} */
function layOut(type, parents) {
  const count = parents.length;
  /** @type {(pairs: number[]) => Float64Array} */
  const expand = (pairs) => {
    const values = new Float64Array(count);
    for (let i = 0, node = 0; i < pairs.length; i += 2) values[(node += pairs[i])] = pairs[i + 1];
    return values;
  };
  const own = expand(type?.own ?? []);
  const base = expand(type?.base ?? []);
  const value = own.slice();
  const width = own.map((amount, node) => Math.max(Math.abs(amount), Math.abs(base[node])));
  for (let node = count - 1; node > 0; node--) {
    for (const sums of [value, base, width]) sums[parents[node]] += sums[node];
  }
  const left = new Float64Array(count);
  const next = new Float64Array(count);
  for (let node = 1; node < count; node++) {
    left[node] = next[node] = next[parents[node]];
    next[parents[node]] += width[node];
  }
  return { own, value, base, width, left };
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Element} parent
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} [properties]
 * @returns {HTMLElementTagNameMap[Tag]}
 */
function add(parent, tag, properties) {
  const element = parent.appendChild(document.createElementNS("http://www.w3.org/1999/xhtml", tag));
  return /** @type {HTMLElementTagNameMap[Tag]} */ (Object.assign(element, properties));
}

/** @type {() => Element} The element to hold the page. In an SVG file it replaces the static picture. */
function makeContainer() {
  const root = document.documentElement;
  if (!(root instanceof SVGElement)) return document.body;
  const container = document.createElementNS(root.namespaceURI, "foreignObject");
  document.getElementById("picture")?.replaceWith(container);
  root.removeAttribute("viewBox");
  for (const element of [root, container]) {
    for (const side of ["width", "height"]) element.setAttribute(side, "100%");
  }
  return container;
}

/** @type {(data: FlameData) => void} */
function showFlameGraph(data) {
  const { names, functions, depths } = data;
  const count = depths.length;
  const parents = new Int32Array(count);
  /** For each node, the index of the first later node that is not its descendant. */
  const ends = new Int32Array(count).fill(count);
  for (let node = 1; node < count; node++) {
    let parent = node - 1;
    for (; depths[parent] >= depths[node]; parent = parents[parent]) ends[parent] = node;
    parents[node] = parent;
  }

  const page = add(makeContainer(), "div", { className: "flame" });
  const header = add(page, "header");
  add(header, "h1", { textContent: data.title });
  const choice = add(header, "select", { id: "type", ariaLabel: "Sample type", hidden: !data.types.length });
  const legend = add(header, "span", { id: "legend", textContent: "less same more" });
  legend.style.background = `linear-gradient(to right, ${[-1, 0, 1].map(colourOfChange)})`;
  const matched = add(header, "output", { id: "matched" });
  const search = add(header, "input", { id: "search", type: "search", placeholder: "Search", ariaLabel: "Search" });
  const reset = add(header, "button", { id: "reset", textContent: "Reset zoom" });
  const warnings = add(page, "details", { id: "warnings", hidden: !data.warnings.length });
  add(warnings, "summary", { textContent: `Warnings (${data.warnings.length})` });
  warnings.append(data.warnings.join("\n"));
  const empty = add(page, "p", { id: "empty", textContent: "No samples" });
  const scroller = add(page, "main");
  const sheet = add(scroller, "div");
  const canvas = add(sheet, "canvas", { role: "img", ariaLabel: "Flame graph" });
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  add(page, "footer", { textContent: "Click a frame to zoom  ·  / searches, by text or regular expression  ·  Esc resets" });
  const tip = add(page, "div", { id: "tip", hidden: true });
  const tipName = add(tip, "div", { id: "tip-name" });
  const tipValues = add(tip, "div", { id: "tip-values" });

  let type = data.types[data.firstType];
  let layout = layOut(type, parents);
  let zoomed = 0;
  let hovered = -1;
  /** @type {boolean[] | null} Whether each function matches the search. Null without a search. */
  let matches = null;

  /** @type {(visit: (node: number, x: number, width: number) => void) => void} */
  function forEachShown(visit) {
    const full = scroller.clientWidth;
    const scale = full / layout.width[zoomed];
    for (let node = zoomed; node > 0; ) visit((node = parents[node]), 0, full);
    for (let node = zoomed; node < ends[zoomed]; ) {
      const width = layout.width[node] * scale;
      const isShown = width >= MIN_WIDTH;
      if (isShown) visit(node, (layout.left[node] - layout.left[zoomed]) * scale, width);
      node = isShown ? node + 1 : ends[node];
    }
  }

  /** @type {(node: number) => string} */
  function colourOf(node) {
    if (matches?.[functions[node]]) return MATCH_COLOUR;
    if (!type.differential) return data.palette[data.colours[functions[node]]];
    return colourOfChange((layout.value[node] - layout.base[node]) / layout.width[node]);
  }

  /** @type {() => void} The canvas is only as large as the window, and follows the scrolling. */
  function draw() {
    let rows = 0;
    forEachShown((node) => (rows = Math.max(rows, depths[node] + 1)));
    sheet.style.height = `${rows * ROW_HEIGHT}px`;
    const [full, height] = [scroller.clientWidth, Math.min(scroller.clientHeight, rows * ROW_HEIGHT)];
    Object.assign(canvas, { width: Math.round(full * devicePixelRatio), height: Math.round(height * devicePixelRatio) });
    Object.assign(canvas.style, { width: `${full}px`, height: `${height}px` });
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = `12px ${getComputedStyle(page).fontFamily}`;
    const top = scroller.scrollTop;
    forEachShown((node, x, width) => {
      const y = depths[node] * ROW_HEIGHT - top;
      if (y <= -ROW_HEIGHT || y >= height) return;
      const isFaded = matches ? !matches[functions[node]] : node < zoomed;
      context.globalAlpha = isFaded ? 0.6 : 1;
      context.fillStyle = colourOf(node);
      if (width <= 3) return context.fillRect(x, y, width, ROW_HEIGHT - 1);
      context.beginPath();
      context.roundRect(x, y, width - 1, ROW_HEIGHT - 1, 2);
      context.fill();
      context.globalAlpha = 1;
      context.fillStyle = context.strokeStyle = TEXT_COLOUR;
      if (node === hovered) context.strokeRect(x + 0.5, y + 0.5, width - 2, ROW_HEIGHT - 2);
      const label = data.labels[functions[node]] || names[functions[node]];
      if (width > 24) context.fillText(fit(context, label, width - 8), x + 4, y + 14, width - 8);
    });
  }

  /** @type {(value: number, base: number) => string} */
  function amount(value, base) {
    const now = humanValue(value, type.unit);
    if (!type.base) return type.differential ? now : `${now} (${percent(value, layout.value[0])})`;
    const sign = value > base ? "+" : "";
    const ratio = base > 0 ? `, ${sign}${percent(value - base, base)}` : "";
    return `${humanValue(base, type.unit)} → ${now} (${sign}${humanValue(value - base, type.unit)}${ratio})`;
  }

  /** @type {() => void} */
  function refresh() {
    // A match's descendants are skipped, since its total already counts them.
    let [value, base, found] = [0, 0, false];
    for (let node = 1; matches && node < count; ) {
      const isMatch = matches[functions[node]] && layout.width[node] > 0;
      if (isMatch) [value, base, found] = [value + layout.value[node], base + layout.base[node], true];
      node = isMatch ? ends[node] : node + 1;
    }
    matched.textContent = !matches ? "" : found ? `Matched ${amount(value, base)}` : "No match";
    legend.hidden = !type?.differential;
    empty.hidden = layout.width[0] > 0;
    reset.disabled = zoomed === 0;
    tip.hidden = true;
    hovered = -1;
    draw();
  }

  /** @type {(event: MouseEvent) => number} The node under the pointer, or -1. */
  function nodeAt(event) {
    const box = sheet.getBoundingClientRect();
    const [at, depth] = [event.clientX - box.left, Math.floor((event.clientY - box.top) / ROW_HEIGHT)];
    let found = -1;
    forEachShown((node, x, width) => {
      if (depths[node] === depth && x <= at && at < x + width) found = node;
    });
    return found;
  }

  /** @type {(event: MouseEvent) => void} */
  function hover(event) {
    const node = event.type === "mouseleave" ? -1 : nodeAt(event);
    if (node !== hovered) {
      hovered = node;
      draw();
    }
    tip.hidden = node < 0;
    canvas.style.cursor = node < 0 ? "" : "pointer";
    if (node < 0) return;
    tipName.textContent = names[functions[node]];
    const own = humanValue(layout.own[node], type.unit);
    tipValues.textContent = `Total ${amount(layout.value[node], layout.base[node])}\nSelf ${own}`;
    const x = Math.min(event.clientX + 12, page.clientWidth - tip.offsetWidth - 8);
    const below = event.clientY + 20;
    const y = below + tip.offsetHeight < page.clientHeight ? below : event.clientY - tip.offsetHeight - 12;
    tip.style.transform = `translate(${Math.max(x, 0)}px, ${Math.max(y, 0)}px)`;
  }

  /** @type {(node: number) => void} */
  function zoom(node) {
    zoomed = node;
    while (zoomed > 0 && layout.width[zoomed] === 0) zoomed = parents[zoomed];
    refresh();
  }

  /** @type {() => void} */
  function find() {
    const text = search.value.toLowerCase();
    /** @type {RegExp | null} */
    let pattern = null;
    try {
      pattern = new RegExp(search.value, "i");
    } catch {
      // The search is not a valid regular expression, so it matches only as text.
    }
    /** @type {(name: string) => boolean} */
    const isMatch = (name) => name.toLowerCase().includes(text) || !!pattern?.test(name);
    matches = !text ? null : names.map((name, id) => id > 0 && (isMatch(name) || isMatch(data.labels[id] || name)));
    refresh();
  }

  for (const { name, unit, own } of data.types) {
    const total = own.reduce((sum, value, index) => (index % 2 ? sum + value : sum), 0);
    add(choice, "option", { value: name, textContent: `${name}: ${humanValue(total, unit)}` });
  }
  choice.selectedIndex = data.firstType;
  choice.onchange = () => {
    type = data.types[choice.selectedIndex];
    layout = layOut(type, parents);
    zoom(zoomed);
  };
  search.oninput = find;
  reset.onclick = () => zoom(0);
  canvas.onmousemove = canvas.onmouseleave = hover;
  canvas.onclick = (event) => {
    const node = nodeAt(event);
    if (node >= 0) zoom(node);
  };
  scroller.onscroll = refresh;
  window.onkeydown = (event) => {
    const isFind = event.key === "f" && (event.ctrlKey || event.metaKey);
    if (isFind || (event.key === "/" && event.target !== search)) {
      event.preventDefault();
      search.focus();
      search.select();
    } else if (event.key === "Escape") {
      [search.value, matches] = ["", null];
      zoom(0);
    }
  };
  // Drawing can bring a scroll bar, which resizes the graph again, so drawing waits for the next
  // animation frame.
  new ResizeObserver(() => requestAnimationFrame(draw)).observe(scroller);
  refresh();
}
