// Applies the view's labels and ranges, which gives each row's value and what it is compared with.

/** @import { Data, SampleType } from "./data.js" */
/** @import { Range, View } from "./view.js" */

/**
 * @typedef {Pick<View, "labels" | "latency" | "time" | "compare">} Filters
 * @typedef {{value: Float64Array, base: Float64Array | null}} RowValues
 */

/** What `refusingKeys` gives in place of a key. */
export const [NO_KEY, SEVERAL_KEYS] = [-1, -2];

/** @type {(data: Data, labels: number[]) => Int32Array} For each label set, the key whose filter it fails. */
export function refusingKeys(data, labels) {
  const refusing = new Int32Array(data.labelSets.length).fill(NO_KEY);
  const keyOf = data.labels.key;
  for (const key of new Set(labels.map((label) => keyOf[label]))) {
    const wanted = new Set(labels.filter((label) => keyOf[label] === key));
    data.labelSets.forEach((set, at) => {
      const passes = set.some((label) => wanted.has(label)) || (wanted.has(key) && set.every((label) => keyOf[label] !== key));
      if (!passes) refusing[at] = refusing[at] === NO_KEY ? key : SEVERAL_KEYS;
    });
  }
  return refusing;
}

/**
 * For each label set, whether it passes the filters by label and latency. As with `--slower-than`, a nested
 * operation is in the range if it or the outermost one is. With `isRest`, the other operations pass instead.
 * @type {(data: Data, filters: Filters, isRest?: boolean) => Int32Array}
 */
export function passingSets(data, { labels, latency }, isRest = false) {
  return refusingKeys(data, labels).map((key, set) => {
    if (key !== NO_KEY || !latency) return Number(key === NO_KEY);
    const isInside = data.latencies[set].some((time) => latency[0] <= time && time < latency[1]);
    return Number(data.latencies[set].length > 0 && isInside !== isRest);
  });
}

/** @type {(data: Data, pairs: number[]) => Float64Array} */
function expand(data, pairs) {
  const values = new Float64Array(data.rows.stack.length);
  for (let at = 0, row = 0; at < pairs.length; at += 2) values[(row += pairs[at])] = pairs[at + 1];
  return values;
}

/**
 * As with `--time-range`, a wait is clipped at the range's edges, and what is held is the state at its end.
 * `rest` is the time outside, scaled to the range's length, and what was held at its start.
 * @type {(data: Data, type: SampleType, range: Range) => {inside: Float64Array, rest: Float64Array}}
 */
function splitByTime(data, { events, levels }, range) {
  const [inside, rest] = [expand(data, []), expand(data, [])];
  const [from, to] = range.map((time) => time / data.slice);
  const length = Math.min(range[1], data.duration) - range[0];
  const scale = length < data.duration ? length / (data.duration - length) : 0;
  for (let at = 0; events && at < events.length; at += 4) {
    const row = events[at], first = events[at + 1], count = events[at + 2], value = events[at + 3];
    const overlap = Math.max(Math.min(first + count, to) - Math.max(first, from), 0);
    const part = overlap === count ? value : Math.round((value * overlap) / count);
    inside[row] += part;
    rest[row] += (value - part) * scale;
  }
  for (let at = 0; at < levels.length; at += 3) {
    if (levels[at + 1] <= to) inside[levels[at]] += levels[at + 2];
    if (levels[at + 1] <= from) rest[levels[at]] += levels[at + 2];
  }
  return { inside, rest };
}

/** @type {(values: Float64Array, setOfRow: number[], passing: Int32Array) => Float64Array} */
function keepRows(values, setOfRow, passing) {
  const kept = new Float64Array(values.length);
  for (let row = 0; row < values.length; row++) if (passing[setOfRow[row]]) kept[row] = values[row];
  return kept;
}

/** @type {(data: Data, type: SampleType, filters: Filters) => RowValues} Leaves the rest's latency unscaled. */
function filterRows(data, type, filters) {
  const split = filters.time && splitByTime(data, type, filters.time);
  const all = split?.inside ?? expand(data, type.values);
  const passing = passingSets(data, filters);
  /** @type {(values: Float64Array, sets: Int32Array) => Float64Array} */
  const keep = (values, sets) => (sets.includes(0) ? keepRows(values, data.rows.labels, sets) : values);
  const value = keep(all, passing);
  if (filters.compare === "latency") return { value, base: keep(all, passingSets(data, filters, true)) };
  if (filters.compare === "time" && split) return { value, base: keep(split.rest, passing) };
  return { value, base: type.base && keep(expand(data, type.base), passing) };
}

/** @type {(data: Data, type: SampleType, filters: Filters) => RowValues} */
export function selectRows(data, type, filters) {
  const rows = filterRows(data, type, filters);
  if (filters.compare !== "latency" || !rows.base) return rows;
  // The rest is scaled to as many operations, or without their count to the same total.
  const measure = data.countType < 0 ? rows : filterRows(data, data.types[data.countType], filters);
  const [inside, rest] = [measure.value, measure.base].map((values) => values?.reduce((a, b) => a + b, 0) ?? 0);
  return { value: rows.value, base: rows.base.map((value) => (rest ? (value * inside) / rest : 0)) };
}

/** @type {(data: Data, type: SampleType, filters: Filters, side?: keyof RowValues) => Float64Array} */
export function sumLabelSets(data, type, filters, side = "value") {
  const sums = new Float64Array(data.labelSets.length);
  const values = filterRows(data, type, { ...filters, compare: "" })[side];
  for (let row = 0; values && row < values.length; row++) sums[data.rows.labels[row]] += values[row];
  return sums;
}
