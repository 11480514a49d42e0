// Finds the functions that a search names.

/** @import { Data } from "./data.js" */

/** @typedef {{functions: Uint8Array | null, error: string}} Search `functions` is null without a search. */

/**
 * Text is found anywhere in a name, in any case. It is a pattern only if the user has said so.
 * @type {(data: Data, text: string, isPattern: boolean) => Search}
 */
export function findFunctions({ names, shortNames }, text, isPattern) {
  if (!text.trim()) return { functions: null, error: "" };
  const source = isPattern ? text : text.trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  /** @type {(name: string) => boolean} */
  let isMatch;
  try {
    const pattern = new RegExp(source, "i");
    // An engine may refuse a pattern only when it first runs it.
    pattern.test("");
    isMatch = (name) => name !== "" && pattern.test(name);
  } catch (error) {
    const why = String(error).split(": ").at(-1);
    return { functions: null, error: `Invalid pattern: ${why}` };
  }
  return { functions: Uint8Array.from(names, (name, id) => Number(isMatch(name) || isMatch(shortNames[id]))), error: "" };
}
