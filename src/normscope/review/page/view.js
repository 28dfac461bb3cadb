// All that the user has chosen, and all that the page has chosen for them. It lives in the address, and the page is drawn from it.

// In the tab, the address is TensorBoard's, which leaves keys with this prefix to the plugin.
const IS_IN_TAB = !EMBEDDED && parent !== window;
const IS_INLINE = EMBEDDED && parent !== window; // A notebook's frame has no address, and Back is the notebook's.
const HOST = IS_IN_TAB ? parent : window;
const PREFIX = IS_IN_TAB ? "p.normscope." : "";
const AUTOMATIC = "auto."; // In the address, before the key of a default.
let view = {}; // The user's choices, as texts by key. What is missing has its default.
let defaults = new Map(); // By key: the `value` that is shown, and the `best` one as it was after so many `changes`.
let changeCount = 0;

const isPageVisible = () => innerWidth > 0; // Behind another tab of TensorBoard, it has no width.

// The user's choice among the texts `values`, or else the default: `fallback`, or the first of them.
// New data never changes a default that has been shown. A change by the user does, if it leads to another default.
function choice(key, values, fallback) {
  if (values.includes(view[key])) return view[key];
  const best = values.includes(fallback) ? fallback : values[0], last = defaults.get(key);
  const isOverruled = last?.changes < changeCount && last.best !== best;
  const value = values.includes(last?.value) && !isOverruled ? last.value : best;
  if (value === undefined) defaults.delete(key);
  else defaults.set(key, { value, best, changes: changeCount });
  return value;
}

const viewWith = (changes) => Object.fromEntries(Object.entries({ ...view, ...changes }).filter(([, value]) => value !== null && value !== ""));

// A value of null returns a key to its default. With `isStep`, Back returns to the view before.
function change(changes, options) {
  notePlace();
  record(changes, options);
  changeCount++;
  draw();
}

// As `change`, for what needs no drawing.
function record(changes, { isStep = false } = {}) {
  if (isStep) writeAddress(); // With the place to which Back returns.
  view = viewWith(changes);
  for (const key of Object.keys(changes)) defaults.delete(key);
  writeAddress(isStep);
}

// Without an address, a file shows what its command asked for.
const addressParts = () => (HOST.location.hash.slice(1) || String(new URLSearchParams(EMBEDDED?.view))).split("&").filter(Boolean);

function readAddress() {
  const own = addressParts().filter((part) => part.startsWith(PREFIX) && part.includes("="));
  [view, defaults] = [{}, new Map()];
  for (const [key, value] of new URLSearchParams(own.map((part) => part.slice(PREFIX.length)).join("&"))) {
    if (key.startsWith(AUTOMATIC)) defaults.set(key.slice(AUTOMATIC.length), { value });
    else view[key] = value;
  }
}

function addressOf(choices) {
  const others = IS_IN_TAB ? addressParts().filter((part) => !part.startsWith(PREFIX)) : [];
  const entries = [...Object.entries(choices), ...[...defaults].map(([key, { value }]) => [AUTOMATIC + key, value])];
  const own = entries.map(([key, value]) => `${PREFIX}${key}=${encodeURIComponent(value)}`);
  return new URL(`#${[...others, ...own].join("&")}`, HOST.location.href).href;
}

function writeAddress(isStep = false) {
  if (IS_INLINE || addressOf(view) === HOST.location.href) return;
  HOST.history[isStep ? "pushState" : "replaceState"](HOST.history.state, "", addressOf(view));
}
