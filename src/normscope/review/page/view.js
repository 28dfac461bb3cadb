// All that the user has chosen. It lives in the address, and the page and its controls are drawn from it.

// In the tab, the address is TensorBoard's, which leaves keys with this prefix to the plugin.
const IS_IN_TAB = !EMBEDDED && parent !== window;
const IS_INLINE = EMBEDDED && parent !== window; // A notebook's frame has no address, and Back is the notebook's.
const HOST = IS_IN_TAB ? parent : window;
const PREFIX = IS_IN_TAB ? "p.normscope." : "";
let view = {}; // Texts by key. What is missing has its default.

const addressParts = () => HOST.location.hash.slice(1).split("&").filter(Boolean);

function readAddress() {
  const own = addressParts().filter((part) => part.startsWith(PREFIX) && part.includes("="));
  view = Object.fromEntries(new URLSearchParams(own.map((part) => part.slice(PREFIX.length)).join("&")));
}

// A value of null returns a key to its default. With `isStep`, Back returns to the view before.
function change(changes, { isStep = false } = {}) {
  view = Object.fromEntries(Object.entries({ ...view, ...changes }).filter(([, value]) => value !== null && value !== ""));
  if (!IS_INLINE) writeAddress(isStep);
  draw();
}

function writeAddress(isStep) {
  const others = IS_IN_TAB ? addressParts().filter((part) => !part.startsWith(PREFIX)) : [];
  const own = Object.entries(view).map(([key, value]) => `${PREFIX}${key}=${encodeURIComponent(value)}`);
  const address = new URL(`#${[...others, ...own].join("&")}`, HOST.location.href);
  HOST.history[isStep ? "pushState" : "replaceState"](HOST.history.state, "", address);
}

// Each of these shows a control's value, which it returns, and lets the control change the view.
// `resets` are the keys that lose their meaning with a change, such as a zoom on another scale.

const cleared = (keys) => Object.fromEntries(keys.map((key) => [key, null]));

function checkBox(id, fallback = false, resets = []) {
  $(id).onchange = () => change({ [id]: $(id).checked ? "1" : "0", ...cleared(resets) });
  return ($(id).checked = id in view ? view[id] === "1" : fallback);
}

function textBox(id, resets = []) {
  $(id).oninput = () => change({ [id]: $(id).value, ...cleared(resets) });
  if ($(id).value !== (view[id] ?? "")) $(id).value = view[id] ?? ""; // Setting it moves the cursor.
  return $(id).value;
}

// `options` are pairs of a value and its label.
function menu(id, options, fallback, onChange = (value) => change({ [id]: value })) {
  const values = options.map(([value]) => value);
  const current = [view[id], fallback, values[0]].find((value) => values.includes(value));
  showMenu(id, options, current, onChange);
  return current;
}

// A menu for a choice that is kept elsewhere.
function showMenu(id, options, current, onChange) {
  fill(id, ...options.map(([value, label]) => new Option(label, value)));
  $(id).onchange = () => onChange($(id).value);
  $(id).hidden = !options.length;
  $(id).value = current ?? "";
}

// Names that are not among `leading` go into a menu after the tabs.
function tabs(id, key, names, fallback, { resets = [], leading = names, labelOf = (name) => name } = {}) {
  const current = [view[key], fallback, names[0]].find((name) => names.includes(name));
  const choose = (name) => change({ [key]: name, ...cleared(resets) });
  const buttons = names.filter((name) => leading.includes(name)).map((name) =>
    element("button", { ariaPressed: String(name === current), onclick: () => choose(name) }, labelOf(name)));
  const others = names.filter((name) => !leading.includes(name));
  const more = element("select",
    { ariaLabel: "More collections", className: others.includes(current) ? "chosen" : "", onchange: () => choose(more.value) },
    new Option("more…", ""), ...others.map((name) => new Option(name, name, name === current, name === current)));
  fill(id, ...buttons, ...(others.length ? [more] : []));
  return current;
}

function showSection(id) {
  scrollBy(0, $(id).getBoundingClientRect().top); // `scrollIntoView` would also scroll a notebook around the page.
}
