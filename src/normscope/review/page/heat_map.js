// A map with a row for each layer and a column for each logged step.

const NOT_FINITE = { color: "#e5202e", words: "Red is not finite.", test: (value) => !Number.isFinite(value) };
const ZERO = { color: "#c9ced8", words: "Grey is zero.", test: (value) => Number.isFinite(value) && value <= 0 };
const DIVERGING = [[0, "#2456c9"], [0.5, "#f7f7f7"], [1, "#d96f00"]];

// A few extreme cells would take all the contrast, so the colours end before them, and the bar says so.
function colourScale(z, scale) {
  const sorted = Float64Array.from(z.flat().filter((value) => value !== null)).sort();
  const [least, most] = [sorted[0] ?? 0, sorted.at(-1) ?? 0];
  let [zmin, zmax] = [0.02, 0.995].map((share) => sorted[Math.round(share * (sorted.length - 1))] ?? 0);
  if (zmin === zmax) [zmin, zmax] = [least, most > least ? most : least + 1];
  const reach = Math.max(Math.abs(zmin), Math.abs(zmax), 0.05);
  if (scale === "ratio") [zmin, zmax] = [-reach, reach];
  const inWords = (end) => (scale === "ratio" ? "×" : "") + shown(scale === "linear" ? end : 10 ** end, 2);
  const tickvals = [0, 0.25, 0.5, 0.75, 1].map((share) => zmin + share * (zmax - zmin)), ticktext = tickvals.map(inWords);
  if (least < zmin) ticktext[0] = `≤ ${ticktext[0]}`;
  if (most > zmax) ticktext[4] = `≥ ${ticktext[4]}`;
  const isClipped = least < zmin || most > zmax;
  return { zmin, zmax, tickvals, ticktext, words: isClipped ? `Values run from ${inWords(least)} to ${inWords(most)}.` : "" };
}

// `values` is [names][steps], with undefined where nothing was logged. `scale` is linear, log or ratio.
// `bands` colour whole rows: each has `names`, a `color` and `words`. Returns what the colours mean.
function drawHeatMap(id, names, steps, values, { scale, label, marked = [], onsets = [], focus, bands = [], ...options }) {
  const z = values.map((row) => finiteOrNull(row.map((value) => (scale === "linear" ? value : Math.log10(value)))));
  const { zmin, zmax, tickvals, ticktext, words } = colourScale(z, scale), height = heightFor(names);
  const cells = { type: "heatmap", x: steps.map(String), y: names.map(plain), hoverongaps: false };
  const solid = (color, texts) => ({ ...cells, showscale: false, colorscale: [[0, color], [1, color]], zmin: 0, zmax: 1,
    z: texts.map((row) => row.map((text) => (text ? 1 : null))), text: texts, hovertemplate: "%{y}<br>step %{x}: %{text}<extra></extra>" });
  const has = (test) => (value) => value !== undefined && test(value);
  const special = [NOT_FINITE, ...(scale === "linear" ? [] : [ZERO])].filter(({ test }) => values.some((row) => row.some(has(test))));
  const filled = bands.filter((band) => band.names.length), columns = [...steps.keys()];
  const columnOf = (step) => (steps.findIndex((logged) => logged >= step) + 1 || steps.length) - 1;
  // The view keeps the zoom in steps, which stay the same when the columns do not.
  const edges = [steps[0] - 1, ...steps, steps.at(-1) + 1], places = [-0.5, ...columns, steps.length - 0.5];
  const range = (zoomOf(id, "x") ?? focus ?? [-Infinity, Infinity]).map((step) => interpolated(step, edges, places));
  if (range[0] === range[1]) range.splice(0, 2, places[0], places.at(-1));
  const ticks = steps.filter((step, column) => column % Math.ceil((range[1] - range[0]) / 12) === 0).map(String);
  plot(id, [
    { ...cells, z, zmin, zmax, colorscale: scale === "ratio" ? DIVERGING : "Viridis", customdata: values.map(finiteOrNull),
      hovertemplate: "%{y}<br>step %{x}: %{customdata:.4~g}<extra></extra>",
      colorbar: { title: { text: plain(label), side: "right" }, thickness: 12, lenmode: "pixels", len: 240, y: 1,
        yanchor: "top", outlinewidth: 0, tickvals, ticktext } },
    ...special.map(({ color, test }) => solid(color, values.map((row) => row.map((value) => (has(test)(value) ? String(value) : ""))))),
    ...filled.map((band) => solid(band.color, names.map((name) => steps.map(() => (band.names.includes(name) ? band.label : ""))))),
  ], {
    font: { ...FONT, size: 11 }, height, margin: { l: 10, r: 10, t: 24, b: 40 },
    xaxis: { type: "category", title: { text: "logged step" }, range, tickvals: ticks, ticktext: ticks, showgrid: false },
    yaxis: { ...layerAxis(id, names, marked), showgrid: false },
    shapes: onsets.map((step) => onsetLine(columnOf(step) - 0.5)),
  }, { ...options, storedX: (place) => interpolated(place, places, edges) });
  return [words, ...[...special, ...filled].map((kind) => kind.words)].filter(Boolean).join(" ");
}

const byStep = (curve) => new Map(curve?.steps.map((step, i) => [step, curve.values[i]]));
