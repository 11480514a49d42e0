// Paints the rows that are in sight onto the canvas.

import { ROW_HEIGHT } from "./layout.js";
/** @import { Data } from "./data.js" */
/** @import { Layout } from "./layout.js" */
/** @import { Model } from "./model.js" */

/** Frames are light in dark mode too, so their text is always dark. */
const TEXT_COLOUR = "#231f1a";
const MATCH_COLOUR = "#c3a4ff";
const QUIET_COLOUR = "#d9d4cc";
/** In pixels. A narrower frame has no room for a name. */
const MIN_NAMED_WIDTH = 24;

/** @type {(change: number) => string} Must agree with `colour_of_change` in appearance.rs. */
export function colourOfChange(change) {
  const amount = Math.sqrt(Math.min(Math.abs(change), 1));
  const extreme = change < 0 ? [91, 157, 245] : [246, 104, 94];
  return `rgb(${extreme.map((channel) => Math.round(226 + (channel - 226) * amount))})`;
}

/**
 * The function's name in `room` pixels. It loses its package path first, since the end says most.
 * @type {(context: CanvasRenderingContext2D, data: Data, id: number, room: number) => string}
 */
function fitName(context, data, id, room) {
  if (id < 0) return "all";
  const name = data.shortNames[id] || data.names[id];
  let [text, width] = ["", 0];
  for (const start of [0, ...data.pathEnds[id]]) {
    // No character is narrower than two pixels, and measuring a huge name is slow.
    text = name.slice(start, start + room);
    width = context.measureText(text).width;
    if (width <= room) return text;
  }
  const characters = [...text];
  const count = Math.floor((characters.length * room) / width) - 2;
  return count < 2 ? "" : `${characters.slice(0, count).join("")}…`;
}

/** @type {(canvas: HTMLCanvasElement, model: Model, layout: Layout, area: DOMRect) => void} */
export function paint(canvas, model, layout, area) {
  const { data, view, search } = model;
  const style = getComputedStyle(canvas);
  const [veil, font] = [style.getPropertyValue("--veil"), `12px ${style.fontFamily}`];
  canvas.width = Math.round(area.width * devicePixelRatio);
  canvas.height = Math.round(area.height * devicePixelRatio);
  Object.assign(canvas.style, { width: `${area.width}px`, height: `${area.height}px` });
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(context, { font, strokeStyle: TEXT_COLOUR, lineWidth: 2 });

  for (let depth = Math.floor(area.top / ROW_HEIGHT); depth * ROW_HEIGHT < area.bottom; depth++) {
    const [y, height] = [depth * ROW_HEIGHT - area.top, ROW_HEIGHT - 1];
    for (const { box, x, width: full, isRun } of layout.row(depth)) {
      const id = isRun ? -1 : box.function;
      const [width, isMatch] = [full > 3 ? full - 1 : full, search.functions?.[id]];
      if (isMatch) context.fillStyle = MATCH_COLOUR;
      else if (layout.boxes.weights.showsChange && !isRun) context.fillStyle = colourOfChange((box.value - box.base) / box.width);
      else context.fillStyle = id < 0 ? QUIET_COLOUR : data.palette[data.colours[id]];
      context.fillRect(x, y, width, height);
      if (search.functions ? !isMatch : depth < layout.zoomedDepth) {
        context.fillStyle = veil;
        context.fillRect(x, y, width, height);
      }
      if (id === view.chosen && id >= 0) context.strokeRect(x + 1, y + 1, Math.max(width - 2, 0), height - 2);
      if (width < MIN_NAMED_WIDTH) continue;
      context.fillStyle = TEXT_COLOUR;
      context.fillText(isRun ? "⋯" : fitName(context, data, id, width - 8), x + 4, y + 14, width - 8);
    }
  }
}
