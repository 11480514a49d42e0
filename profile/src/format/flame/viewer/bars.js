// The values of the latency histogram and of the time strip, under every filter but their own.

import { passingSets, sumLabelSets } from "./selection.js";
/** @import { Data } from "./data.js" */
/** @import { Model } from "./model.js" */

/** @typedef {{values: Float64Array, name: string, unit: string}} Bars */

/** The edges of the histogram's bars in one power of ten. No bucket of latency.rs straddles one. */
const LATENCY_STEPS = [10, 12, 15, 20, 25, 30, 40, 50, 60, 80];

/** @type {(data: Data) => number[]} Empty if there are no operations. */
export function latencyEdges({ latencies }) {
  let [least, most] = [Infinity, -Infinity];
  for (const time of latencies.flat()) [least, most] = [Math.min(least, time), Math.max(most, time)];
  const powers = Array.from({ length: 19 }, (_, power) => LATENCY_STEPS.map((step) => step * 10 ** power));
  const edges = [0, ...powers.flat()];
  return edges.filter((_, at) => (edges[at + 1] ?? Infinity) > least && (edges[at - 1] ?? 0) <= most);
}

/** @type {(model: Model, edges: number[]) => Bars} Counts operations, if the profile has that count. */
export function latencyBars({ data, type, view }, edges) {
  const measure = data.types[data.countType] ?? type;
  const values = new Float64Array(edges.length - 1);
  sumLabelSets(data, measure, { ...view, latency: null }).forEach((sum, set) => {
    const [time] = data.latencies[set];
    if (sum && time !== undefined) values[edges.findLastIndex((edge) => edge <= time)] += sum;
  });
  return { values, name: measure.name, unit: measure.unit };
}

/** @type {(data: Data) => number[]} Empty if no value has a time. */
export function timeEdges({ types, slice, slices }) {
  return types.some(({ events }) => events) ? Array.from({ length: slices + 1 }, (_, at) => at * slice) : [];
}

/** @type {(model: Model) => Bars} */
export function timeBars({ data, type: { events, levels, name, unit }, view }) {
  const passing = passingSets(data, view);
  // Each bar first holds its difference from the one before.
  const values = new Float64Array(data.slices + 1);
  for (let at = 0; events && at < events.length; at += 4) {
    if (!passing[data.rows.labels[events[at]]]) continue;
    const first = events[at + 1], count = events[at + 2], each = events[at + 3] / count;
    values[first] += each;
    values[first + count] -= each;
  }
  for (let at = 0; at < levels.length; at += 3) {
    if (passing[data.rows.labels[levels[at]]]) values[Math.max(levels[at + 1] - 1, 0)] += levels[at + 2];
  }
  for (let at = 1; at < values.length; at++) values[at] += values[at - 1];
  return { values: values.subarray(0, -1).map(Math.round), name, unit };
}
