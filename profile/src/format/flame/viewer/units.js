// Values as text for people.

/** @type {[string, number, RegExp?][][]} The scales of time and of size. Each step has a symbol, a
 * factor, and a pattern for the units of sample types that are at that step. */
const SCALES = [
  [["ns", 1, /^(nanoseconds?|ns)$/], ["µs", 1e3, /^(microseconds?|us)$/],
    ["ms", 1e6, /^(milliseconds?|ms)$/], ["s", 1e9, /^(seconds?|s)$/]],
  [["B", 1, /^bytes?$/], ["KiB", 2 ** 10, /^kilobytes?$/], ["MiB", 2 ** 20, /^megabytes?$/],
    ["GiB", 2 ** 30], ["TiB", 2 ** 40], ["PiB", 2 ** 50]],
];

/** @type {(value: number, digits: number) => string} Rounds as Rust does: a tie goes to the even digit. */
function fixed(value, digits) {
  const halves = value * 2 ** (digits + 1);
  const isTie = Number.isInteger(halves) && halves % 2 !== 0;
  const towardsZero = Math.trunc(value * 10 ** digits);
  return (isTie && towardsZero % 2 === 0 ? towardsZero / 10 ** digits : value).toFixed(digits);
}

/** @type {(value: number) => string} */
function grouped(value) {
  return value.toFixed(0).replace(/\B(?=(\d{3})+$)/g, ",");
}

/** @type {(value: number, unit: string) => string} Must agree with `human_value` in text.rs. */
export function humanValue(value, unit) {
  value = Math.round(value);
  if (value === 0) return "0";
  const exponent = /^1e(-?\d+) count$/.exec(unit)?.[1];
  if (exponent) {
    const count = Number(`${BigInt(value)}e${exponent}`);
    const size = Math.abs(count);
    if (size < 1e-6 || size >= 1e15) return count.toExponential(3).replace(/\.?0*e\+?/, "e");
    return count.toLocaleString("en-US", size < 1 ? { maximumSignificantDigits: 4 } : {});
  }
  for (const steps of SCALES) {
    const own = steps.findIndex((step) => step[2]?.test(unit));
    if (own < 0) continue;
    const amount = value * steps[own][1];
    let step = own;
    while (step + 1 < steps.length && Math.abs(amount) / steps[step][1] >= 999.5) step++;
    const scaled = amount / steps[step][1];
    const isWhole = step === own || Math.abs(scaled) >= 99.95;
    return `${isWhole ? grouped(scaled) : fixed(scaled, Math.abs(scaled) < 9.995 ? 2 : 1)} ${steps[step][0]}`;
  }
  return grouped(value);
}

/** @type {(change: number, unit: string) => string} */
export function humanChange(change, unit) {
  return `${Math.round(change) > 0 ? "+" : ""}${humanValue(change, unit)}`;
}

/** @type {(nanoseconds: number) => string} A round time without trailing zeros, such as 1.5 ms. */
export function roundTime(nanoseconds) {
  const [symbol, factor] = SCALES[0].findLast((step) => step[1] <= nanoseconds) ?? ["s", 1];
  return `${Number((nanoseconds / factor).toPrecision(6))} ${symbol}`;
}

/** @type {(part: number, whole: number) => string} */
export function percent(part, whole) {
  return whole === 0 ? "-" : `${fixed((100 * part) / whole, 1)}%`;
}

/**
 * A value with its share, or else with its base value and the change.
 * @type {(sum: import("./weights.js").Sum, type: import("./data.js").SampleType, hasBase: boolean) => string}
 */
export function describeSum({ value, base }, { unit, whole }, hasBase) {
  if (!hasBase) return `${humanValue(value, unit)} (${percent(value, whole)})`;
  const ratio = base > 0 ? `, ${value > base ? "+" : ""}${percent(value - base, base)}` : "";
  return `${humanValue(base, unit)} → ${humanValue(value, unit)} (${humanChange(value - base, unit)}${ratio})`;
}
