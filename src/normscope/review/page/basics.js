// The data, and the few helpers that every part of the page uses.

const DATA = JSON.parse(document.getElementById("data").textContent);
const RUNS = DATA.runs;
const FAILURES = ["diverged", "failed", "killed", "unreadable"];
const PALETTE = ["#2456c9", "#e07b00", "#17915a", "#c7304f", "#7d4fd1", "#0f9bb0", "#8a6240",
  "#d45fb5", "#6b7685", "#93a000"];
const DASHES = ["solid", "dash", "dot"];
const FONT = { family: "system-ui, sans-serif", size: 12, color: "#1c2330" };
const PLOT_OPTIONS = { responsive: true, displaylogo: false, showSendToCloud: false,
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]] };

const $ = (id) => document.getElementById(id);

// Children that are strings become text nodes, so nothing that a user wrote is ever parsed.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// Plotly reads a subset of HTML, and its own templates, in labels.
const plain = (text) => String(text).replace(/[&<>%]/g, (c) => `&#${c.charCodeAt(0)};`);

function shown(value) {
  if (typeof value !== "number") return value === null ? "" : String(value);
  const size = Math.abs(value);
  if (Number.isFinite(value) && size !== 0 && (size >= 1e6 || size < 1e-4)) {
    return value.toExponential(2).replace(/\.?0+e/, "e");
  }
  return Number.isInteger(value) ? String(value) : String(Number(value.toPrecision(4)));
}

function statusBadge(status, text = status) {
  const mood = status === "finished" ? "good" : FAILURES.includes(status) ? "bad" : "";
  return element("span", { className: `badge ${mood}` }, text);
}

function fillTabs(id, names, current, choose) {
  $(id).replaceChildren(...names.map((name) =>
    element("button", { ariaPressed: String(name === current), onclick: () => choose(name) }, name)));
}

function fillRunSelect(id, indices, current) {
  $(id).replaceChildren(...indices.map((i) => new Option(RUNS[i].label, i, false, i === current)));
}

// A map from each of a run's tags to {steps, values}, unpacked when first asked for.
function curvesOf(run) {
  if (run.curves) return run.curves;
  run.curves = new Map();
  for (const { steps, tags, values } of run.blocks) {
    const text = atob(values), bytes = new Uint8Array(text.length);
    for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
    const numbers = new Float32Array(bytes.buffer);
    tags.forEach((tag, row) => run.curves.set(DATA.tags[tag],
      { steps, values: numbers.subarray(row * steps.length, (row + 1) * steps.length) }));
  }
  return run.curves;
}

const tagsOf = (run) => run.blocks.flatMap((block) => block.tags.map((tag) => DATA.tags[tag]));

// Seeds of one setting share a colour, unless there is only one setting.
const STYLES = [];
DATA.tables.seeds.members.forEach((members, group, groups) => members.forEach((index, rank) => {
  STYLES[index] = groups.length === 1
    ? { color: PALETTE[rank % PALETTE.length], dash: "solid" }
    : { color: PALETTE[group % PALETTE.length], dash: DASHES[rank % DASHES.length] };
}));

function swatch(index) {
  const node = element("span", { className: "swatch" });
  node.style.borderTopColor = STYLES[index].color;
  node.style.borderTopStyle = { solid: "solid", dash: "dashed", dot: "dotted" }[STYLES[index].dash];
  return node;
}
