// What the user has chosen to see, and its form in the page's address. The address has names and not
// numbers, so that it also fits another profile of the same program.

/** @import { Data } from "./data.js" */

/**
 * @typedef {[number, number]} Range In nanoseconds. The end is not included, and may be infinite.
 *
 * @typedef {object} View
 * @property {number} type
 * @property {"calls" | "inverted" | "callers" | "callees"} graph
 * @property {number} root The function whose callers or callees the graph shows, or -1.
 * @property {string[]} zoom The `pathStep` of each frame from beneath the root to the zoomed one.
 * @property {number} chosen The function in the panel, or -1.
 * @property {string} search
 * @property {boolean} isPattern
 * @property {boolean} isRaw Whether runtime frames keep their own values in the table.
 * @property {"self" | "total" | "selfChange" | "totalChange" | "name" | ""} sort Empty for the default.
 * @property {boolean} isReversed
 * @property {number[]} labels A sample must have one of these for each of their keys.
 * @property {Range | null} latency
 * @property {Range | null} time
 * @property {"latency" | "time" | ""} compare The range that is compared with the rest.
 *
 * @typedef {(change: Partial<View>, isNewStep?: boolean) => void} Go Changes the view. Back undoes a step.
 */

/** @type {(name: string) => string} A short hash, since a deep path of names is too long for a link. */
export function pathStep(name) {
  let hash = 0x811c9dc5;
  for (let at = 0; at < name.length; at++) hash = Math.imul(hash ^ name.charCodeAt(at), 0x01000193);
  return (hash >>> 0).toString(36);
}

/** @type {(data: Data, label: number) => string} */
export function labelText({ keys, labels }, label) {
  return `${keys[labels.key[label]]}=${labels.text[label]}`;
}

/** @type {(data: Data, view: View) => string} */
export function toAddress(data, view) {
  /** @type {(range: Range | null) => string} */
  const range = (range) => (range ? range.map((end) => (end === Infinity ? "" : end)).join("..") : "");
  const fields = [
    ["type", data.types[view.type]?.name],
    ["graph", view.graph === "calls" ? "" : view.graph],
    ["of", data.names[view.root]],
    ["function", data.names[view.chosen]],
    ["search", view.search],
    ["pattern", view.isPattern ? "1" : ""],
    ["raw", view.isRaw ? "1" : ""],
    ["sort", view.sort],
    ["reversed", view.isReversed ? "1" : ""],
    ...view.labels.map((label) => ["label", labelText(data, label)]),
    ["latency", range(view.latency)],
    ["time", range(view.time)],
    ["compare", view.compare],
    ["zoom", view.zoom.join(".")],
  ];
  return `#${new URLSearchParams(fields.filter(([, value]) => value))}`;
}

/** @type {(data: Data, address: string) => View} What does not fit this profile is left out. */
export function fromAddress(data, address) {
  const fields = new URLSearchParams(address.slice(1));
  /** @type {<T extends string>(key: string, choices: T[]) => T} The first choice is the default. */
  const oneOf = (key, choices) => choices.find((choice) => choice === fields.get(key)) ?? choices[0];
  /** @type {(key: string) => number} */
  const functionOf = (key) => (fields.has(key) ? data.names.indexOf(fields.get(key) ?? "") : -1);
  /** @type {(key: string, step: number, limit: number) => Range | null} */
  const range = (key, step, limit) => {
    const [, from, to] = /^(\d+)\.\.(\d*)$/.exec(fields.get(key) ?? "") ?? [];
    const ends = /** @type {Range} */ ([from, to || Infinity].map((end) => Math.round(Number(end) / step) * step));
    return ends[0] < Math.min(ends[1], limit) ? ends : null;
  };

  const type = data.types.findIndex(({ name }) => name === fields.get("type"));
  const graph = oneOf("graph", ["calls", "inverted", "callers", "callees"]);
  const needsRoot = graph === "callers" || graph === "callees";
  const root = needsRoot ? functionOf("of") : -1;
  const wanted = new Set(fields.getAll("label"));
  const latency = data.latencies.some((of) => of.length) ? range("latency", 1, Infinity) : null;
  const time = data.types.some(({ events }) => events) ? range("time", data.slice, data.duration) : null;
  const compare = oneOf("compare", ["", "latency", "time"]);
  return {
    type: type < 0 ? data.firstType : type,
    graph: needsRoot && root < 0 ? "calls" : graph,
    root,
    zoom: fields.get("zoom")?.split(".") ?? [],
    chosen: functionOf("function"),
    search: fields.get("search") ?? "",
    isPattern: fields.has("pattern"),
    isRaw: fields.has("raw"),
    sort: oneOf("sort", ["", "self", "total", "selfChange", "totalChange", "name"]),
    isReversed: fields.has("reversed"),
    labels: wanted.size ? [...data.labels.key.keys()].filter((label) => wanted.has(labelText(data, label))) : [],
    latency,
    time,
    compare: compare && { latency, time }[compare] && !data.types.some(({ base }) => base) ? compare : "",
  };
}
