/**
 * Finds entries by function, key or address.
 *
 * @import {Life} from "./data.js"
 */

/**
 * Compares two addresses as text, since parsing every address of a long run is slow.
 *
 * @param {string} a @param {string} b
 */
function isBelow(a, b) {
  return a.length === b.length ? a < b : a.length < b.length;
}

/** @param {Life} entry @param {string} address */
function hasAddress(entry, address) {
  if (address === entry.key || address === entry.address || address === entry.image) return true;
  return entry.code?.some(([start, end]) => !isBelow(address, start) && isBelow(address, end)) ?? false;
}

/**
 * The indices of the entries that match. Whole names and addresses come before parts of names.
 *
 * @param {Life[]} entries @param {string} query
 */
export function search(entries, query) {
  const text = query.trim().toLowerCase();
  // Debuggers pad an address with zeros, and perf prints it without `0x`.
  const digits = /^(?:0x)?0*([0-9a-f]{1,16})$/.exec(text)?.[1];
  const address = digits && `0x${digits}`;
  const [whole, partial] = /** @type {number[][]} */ ([[], []]);
  entries.forEach((entry, index) => {
    const names = (entry.functions?.length ? entry.functions : [entry.name]).map((name) => name.toLowerCase());
    if (names.includes(text) || entry.name.toLowerCase() === text || (address && hasAddress(entry, address))) {
      whole.push(index);
    } else if (names.some((name) => name.includes(text))) {
      partial.push(index);
    }
  });
  return whole.concat(partial);
}
