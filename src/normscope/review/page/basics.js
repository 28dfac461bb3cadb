// The few helpers that every part of the page uses.

const $ = (id) => document.getElementById(id);
const EMBEDDED = $("data") && JSON.parse($("data").textContent); // The data of a report file. The tab has none.

// Children that are strings become text nodes, so nothing that a user wrote is ever parsed.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), tag === "button" && { type: "button" }, properties);
  node.append(...children);
  return node;
}

const bold = (text) => element("b", {}, text);

// The content of a table, from the cells of its heading and its rows.
const tableParts = (headings, rows) => [element("thead", {}, element("tr", {}, ...headings)), element("tbody", {}, ...rows)];

// The properties of a row that a click or Enter chooses.
const choosable = (choose) => ({ tabIndex: 0, onclick: choose, onkeydown: (event) => { if (event.key === "Enter") choose(); } });

// Plotly reads a subset of HTML, and its own templates, in labels.
const plain = (text) => String(text).replace(/[&<>%]/g, (c) => `&#${c.charCodeAt(0)};`);

function shown(value, digits = 4) {
  if (typeof value !== "number") return String(value ?? "");
  const size = Math.abs(value);
  if (Number.isFinite(value) && size !== 0 && (size >= 1e6 || size < 1e-4)) {
    return value.toExponential(digits > 4 ? digits - 1 : Math.min(digits - 1, 2)).replace(/\.?0+e/, "e");
  }
  return Number.isInteger(value) ? String(value) : String(Number(value.toPrecision(digits)));
}

// A typed value such as 0.99999 keeps its digits. A sampled one is rounded.
const looksTyped = (value) => typeof value === "number" && Number(value.toPrecision(8)) === value;
const shownSetting = (value) => shown(value, looksTyped(value) ? 8 : 4);

const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

function someOf(names, limit = 6) {
  const rest = names.length > limit ? ` and ${names.length - limit} more` : "";
  return names.slice(0, limit).join(", ") + rest;
}

const NOT_IN_THE_FILE = "With so many runs, this file holds only the pairs that differ in the fewest settings. "
  + "Make a report of fewer runs, or use normscope dashboard.";

const FAILURES = ["diverged", "failed", "killed", "unreadable"];
const SUCCESSES = ["finished", "stopped", "confirmed", "improved", "kept"]; // Of a run, a repair and a trial.

function statusBadge(status, text = status) {
  const mood = SUCCESSES.includes(status) ? "good" : FAILURES.includes(status) ? "bad" : "";
  return element("span", { className: `badge ${mood}` }, text);
}

function download(href, name) {
  element("a", { href, download: name.replace(/[^\p{L}\p{N}.=+-]+/gu, "_").replace(/^\.+/, "") }).click();
}

const unique = (values) => [...new Set(values)];
const ascending = (a, b) => a - b;

// The smallest and the largest. `Math.min(...values)` overflows the stack on a long list.
function endsOf(values) {
  let low = Infinity, high = -Infinity;
  for (const value of values) {
    if (value < low) low = value;
    if (value > high) high = value;
  }
  return [low, high];
}
