// Each of these shows a control's value, which it returns, and lets the control change the view.
// A `fallback` may depend on the data; see `choice`.
// `resets` are the keys that lose their meaning with a change, such as a zoom on another scale.

const cleared = (keys) => Object.fromEntries(keys.map((key) => [key, null]));

function checkBox(id, fallback, resets = []) {
  $(id).onchange = () => change({ [id]: $(id).checked ? "1" : "0", ...cleared(resets) });
  const value = fallback === undefined ? view[id] : choice(id, ["0", "1"], fallback ? "1" : "0");
  return ($(id).checked = value === "1");
}

function textBox(id, resets = []) {
  $(id).oninput = () => change({ [id]: $(id).value, ...cleared(resets) });
  if ($(id).value !== (view[id] ?? "")) $(id).value = view[id] ?? ""; // Setting it moves the cursor.
  return $(id).value;
}

// `options` are pairs of a value and its label.
function menu(id, options, fallback, onChange = (value) => change({ [id]: value })) {
  const current = choice(id, options.map(([value]) => value), fallback);
  showMenu(id, options, current, onChange);
  return current;
}

const runOptions = (runs) => runs.map(({ id, label }) => [id, label]);
const textOptions = (texts) => texts.map((text) => [text, text]);

// The search box narrows the menu. If it leaves the chosen tag out, the first match is taken.
function tagMenu(id, searchId, tags, fallback, resets) {
  const found = namesMatching(textBox(searchId, resets), tags);
  $(searchId).setCustomValidity(found.length ? "" : "No tag matches.");
  return menu(id, textOptions(found.length ? found : tags), fallback, (tag) => change({ [id]: tag, ...cleared(resets) }));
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
  const current = choice(key, names, fallback);
  const choose = (name) => change({ [key]: name, ...cleared(resets) });
  const buttons = names.filter((name) => leading.includes(name)).map((name) =>
    element("button", { ariaPressed: String(name === current), onclick: () => choose(name) }, labelOf(name)));
  const others = names.filter((name) => !leading.includes(name));
  const more = element("select",
    { ariaLabel: "More collections", className: others.includes(current) ? "chosen" : "", onchange: (event) => choose(event.target.value) },
    new Option("more…", ""), ...others.map((name) => new Option(name, name, name === current, name === current)));
  fill(id, ...buttons, ...(others.length ? [more] : []));
  return current;
}
