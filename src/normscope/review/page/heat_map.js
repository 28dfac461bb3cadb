// A map with a row for each layer and a column for each logged step. With too many steps in view, a column stands for several.

const NOT_FINITE = { color: "not-finite", words: "Red is not finite.", test: (value) => !Number.isFinite(value) };
const ZERO = { color: "muted", words: "Grey is zero.", test: (value) => Number.isFinite(value) && value <= 0 };
const divergingColours = () => [[0, themeColour("below")], [0.5, themeColour("level")], [1, themeColour("above")]];
const oneColour = (color) => ({ showscale: false, colorscale: [0, 1].map((end) => [end, themeColour(color)]), zmin: 0, zmax: 1 });
const colourBar = (label) => ({ title: { text: plain(label), side: "right" }, thickness: 12, lenmode: "pixels", len: 240, y: 1,
  yanchor: "top", outlinewidth: 0 });

// A few extreme cells would take all the contrast, so the colours end before them, and the bar says so.
function colourScale(z, [least, most], scale) {
  const sorted = Float64Array.from(z.flat().filter((value) => value !== null)).sort();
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

// The columns for `steps` from index `start` to before `stop`, with the last step of each in `ends`.
// `values` and `shownSteps` are [curves][columns], with undefined where nothing was logged. `z` is what the colours follow.
function columnsOf(curves, steps, start, stop, isLog) {
  const count = Math.min(stop - start, MOST_COLUMNS), size = (stop - start) / count;
  const ends = Array.from({ length: count }, (_, column) => steps[start + Math.round((column + 1) * size) - 1]);
  const rows = curves.map((curve) => (curve ? shownRows(curve, [steps[start - 1] ?? -Infinity, ...ends], isLog) : ends.map(() => -1)));
  const [values, shownSteps] = ["values", "steps"].map((key) => rows.map((own, i) => own.map((row) => curves[i]?.[key][row])));
  const z = values.map((row) => finiteOrNull(isLog ? row.map(Math.log10) : row));
  return { start, size, ends, values, shownSteps, z };
}

// What does not change with a zoom. The colours are those of the whole run.
function wholeMap(curves, steps, scale) {
  const isLog = scale !== "linear", columns = columnsOf(curves, steps, 0, steps.length, isLog);
  const extremes = curves.filter(Boolean).flatMap(({ values }) => {
    const { least, greatest } = tellingRows(values, 0, values.length, isLog);
    return least < 0 ? [] : [values[least], values[greatest]].map((value) => (isLog ? Math.log10(value) : value));
  });
  // The view keeps the zoom in steps, which stay the same when the columns do not. A step's place is its index.
  const edges = [steps[0] - 1, ...steps, steps.at(-1) + 1], places = [-0.5, ...steps.keys(), steps.length - 0.5];
  return { columns, colours: colourScale(columns.z, extremes.length ? endsOf(extremes) : [0, 0], scale), edges, places };
}

// Each of `names` has one of `curves`, or undefined. `scale` is linear, log or ratio.
// `bands` colour whole rows: each has `names`, a `color` of the theme and `words`. `kinds` are the cells that have a colour of their own.
// Returns what the colours mean.
function drawHeatMap(id, names, curves, steps, { scale, label, marked = [], onsets = [], focus, bands = [], kinds, ...options }) {
  const whole = unlessChanged(`${id} whole`, [scale, ...curves], () => wholeMap(curves, steps, scale)), { edges, places } = whole;
  const inSight = (zoomOf(id, "x") ?? focus ?? [-Infinity, Infinity]).map((step) => interpolated(step, edges, places));
  if (inSight[0] >= inSight[1]) inSight.splice(0, 2, places[0], places.at(-1));
  const first = Math.floor(inSight[0] + 0.5), stop = Math.ceil(inSight[1] + 0.5);
  const { start, size, ends, values, shownSteps, z } = steps.length <= MOST_COLUMNS || stop - first === steps.length ? whole.columns
    : unlessChanged(`${id} columns`, [whole, first, stop], () => columnsOf(curves, steps, first, stop, scale !== "linear"));
  const range = inSight.map((place) => (place + 0.5 - start) / size - 0.5);
  const stepAt = (x) => interpolated((x + 0.5) * size + start - 0.5, places, edges);
  const { zmin, zmax, tickvals, ticktext, words } = whole.colours, height = heightFor(names);
  const isMerged = size > 1 || curves.some(isReduced);
  const cells = { type: "heatmap", x: ends.map(String), y: names.map(plain), hoverongaps: false, hovertext: isMerged ? shownSteps : undefined };
  const where = `%{y}<br>step ${isMerged ? "%{hovertext}" : "%{x}"}`;
  const solid = (color, texts) => ({ ...cells, ...oneColour(color),
    z: texts.map((row) => row.map((text) => (text ? 1 : null))), text: texts, hovertemplate: `${where}: %{text}<extra></extra>` });
  const has = (test) => (value) => value !== undefined && test(value);
  kinds ??= scale === "linear" ? [NOT_FINITE] : [NOT_FINITE, ZERO];
  const special = kinds.filter(({ test }) => values.some((row) => row.some(has(test))));
  const filled = bands.filter((band) => band.names.length);
  const ticks = ends.filter((step, column) => column % Math.ceil((range[1] - range[0]) / 12) === 0).map(String);
  const onsetColumns = onsets.map((step) => firstRowFrom(ends, Math.min(step, steps.at(-1))))
    .filter((column, i) => column < ends.length && onsets[i] > (steps[start - 1] ?? -Infinity));
  plot(id, [
    { ...cells, z, zmin, zmax, colorscale: scale === "ratio" ? divergingColours() : "Viridis", customdata: values.map(finiteOrNull),
      hovertemplate: `${where}: %{customdata:.4~g}<extra></extra>`,
      colorbar: { ...colourBar(label), tickvals, ticktext } },
    ...special.map(({ color, test }) => solid(color, values.map((row) => row.map((value) => (has(test)(value) ? String(value) : ""))))),
    ...filled.map((band) => solid(band.color, names.map((name) => ends.map(() => (band.names.includes(name) ? band.label : ""))))),
  ], {
    font: { ...FONT, size: 11 }, height, margin: { l: 10, r: 10, t: 24, b: 40 },
    xaxis: { type: "category", title: { text: "logged step" }, range, tickvals: ticks, ticktext: ticks, showgrid: false },
    yaxis: { ...layerAxis(id, names, marked), showgrid: false },
    shapes: onsetColumns.map((column) => onsetLine(column - 0.5)),
  }, { ...options, storedX: stepAt });
  const merging = size > 1 && "A column stands for several logged steps, and shows the most unusual of their values. Zoom in to see each one.";
  return [words, ...[...special, ...filled].map((kind) => kind.words), merging].filter(Boolean).join(" ");
}
