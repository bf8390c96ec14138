// A view's state, written in the address so that it can be shared. Its defaults give each entry's type.

const KEPT = /%(3A|3D|2C)/g; // A spec's punctuation is safe after the #, and easier to read unescaped.

export function readState(defaults) {
  const given = new URLSearchParams(location.hash.slice(1));
  const state = structuredClone(defaults);
  for (const [key, usual] of Object.entries(defaults)) {
    if (!given.has(key)) continue;
    const text = given.get(key);
    if (Array.isArray(usual)) state[key] = given.getAll(key);
    else if (typeof usual === "boolean") state[key] = text === "true";
    else if (typeof usual === "number") state[key] = wholeNumber(text);
    else state[key] = text;
  }
  return state;
}

/** Read 5000, 5,000 or 5e3. Anything else stays text, for the engine to refuse. */
export function wholeNumber(text) {
  const value = Number(/^\s*\d{1,3}(,\d{3})+\s*$/.test(text) ? text.replaceAll(",", "") : text);
  return text.trim() && Number.isSafeInteger(value) ? value : text;
}

export function addressOf(view, state) {
  const pairs = Object.entries({ view, ...state }).flatMap(([key, value]) =>
    [value].flat().map((each) => [key, each]),
  );
  return `${location.origin}${location.pathname}#${new URLSearchParams(pairs).toString().replace(KEPT, decodeURIComponent)}`;
}

export const viewInAddress = () => new URLSearchParams(location.hash.slice(1)).get("view");

let cooling = false,
  waiting = null;

/** Replace the address. Browsers limit how often, so during a drag only some changes and the last go through. */
export function writeAddress(current) {
  waiting = current;
  if (cooling) return;
  history.replaceState(null, "", current());
  [cooling, waiting] = [true, null];
  setTimeout(() => {
    cooling = false;
    if (waiting) writeAddress(waiting);
  }, 320);
}
