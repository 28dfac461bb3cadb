// Inside one run: its findings, a layer-by-step heat map of each collection, and its samples.

const inside = { run: 0, collection: "norms", finding: null };
const LEADING = ["norms", "gradients", "weights", "updates"];
const SHARES = ["dead_units", "activations_zeros", "norms_spread"];
const NOT_LAYERS = ["eval", "test", "optimizer", "losses_mean", "losses_max", "losses_max_step"];

function collectionsOf(run) {
  const names = new Set(tagsOf(run).filter((tag) => tag.includes("/")).map((tag) => tag.split("/")[0]));
  const others = [...names].filter((name) => !LEADING.includes(name) && !NOT_LAYERS.includes(name));
  return [...LEADING.filter((name) => names.has(name)), ...others.sort()];
}

// A collection's names from the input to the output.
function layersOf(run, collection) {
  const variables = run.order?.variables ?? [];
  const order = ["gradients", "weights", "updates"].includes(collection) ? variables
    : collection === "dead_units" ? variables.map((name) => name.replace(/\/[^/]*$/, ""))
    : run.order?.activations ?? [];
  const ranks = new Map(order.map((name, rank) => [name, rank]));
  return tagsOf(run).filter((tag) => tag.startsWith(`${collection}/`))
    .map((tag) => tag.slice(collection.length + 1)).filter((name) => name !== "global")
    .sort((a, b) => (ranks.get(a) ?? 1e9) - (ranks.get(b) ?? 1e9) || a.localeCompare(b));
}

const byStep = ({ steps, values }) => new Map(steps.map((step, i) => [step, values[i]]));

// `values` is [names][steps], with undefined where nothing was logged. Non-finite cells are red.
function drawHeatMap(id, names, steps, values, { scale, marked = [], onsets = [] }) {
  const coloured = (value) => (scale === "linear" ? value : value > 0 ? Math.log10(value) : NaN);
  const z = values.map((row) => row.map((v) => (Number.isFinite(coloured(v)) ? coloured(v) : null)));
  const sorted = Float64Array.from(z.flat().filter((v) => v !== null)).sort();
  const [low, high] = [0.02, 0.995].map((share) => sorted[Math.round(share * (sorted.length - 1))] ?? 0);
  const reach = Math.max(Math.abs(low), Math.abs(high), 0.05);
  const [zmin, zmax] = scale === "ratio" ? [-reach, reach] : [low, high > low ? high : low + 1];
  const ticks = [0, 0.25, 0.5, 0.75, 1].map((share) => zmin + share * (zmax - zmin));
  const tickText = (t) => shown(Number((scale === "linear" ? t : 10 ** t).toPrecision(2)));
  const cells = { type: "heatmap", x: [...steps.keys()], y: [...names.keys()], hoverongaps: false,
    hoverinfo: "text", text: values.map((row, r) =>
      row.map((value, c) => `${plain(names[r])}<br>step ${steps[c]}: ${shown(value ?? null)}`)) };
  const solid = (color, test) => ({ ...cells, showscale: false, colorscale: [[0, color], [1, color]],
    zmin: 0, zmax: 1, z: values.map((row) => row.map((v) => (v !== undefined && test(v) ? 1 : null))) });
  const height = Math.min(16 * names.length + 70, 1500), every = Math.ceil(names.length / 110);
  const labelled = [...names.keys()].filter((r) => r % every === 0 || marked.includes(names[r]));
  const columns = [...steps.keys()].filter((c) => c % Math.ceil(steps.length / 14) === 0);
  const columnOf = (step) => (steps.findIndex((s) => s >= step) + 1 || steps.length) - 1;
  $(id).style.height = `${Math.max(height, 170)}px`;
  Plotly.react($(id), [
    { ...cells, z, zmin, zmax,
      colorscale: scale === "ratio" ? [[0, "#2456c9"], [0.5, "#f7f7f7"], [1, "#d96f00"]] : "Viridis",
      colorbar: { thickness: 12, lenmode: "pixels", len: Math.min(Math.max(height - 60, 110), 240),
        y: 1, yanchor: "top", outlinewidth: 0, tickvals: ticks,
        ticktext: ticks.map((t) => (scale === "ratio" ? "×" : "") + tickText(t)) } },
    solid("#c9ced8", (value) => scale !== "linear" && value <= 0),
    solid("#e5202e", (value) => !Number.isFinite(value)),
  ], {
    font: { ...FONT, size: 11 }, height: Math.max(height, 170), margin: { l: 10, r: 10, t: 10, b: 40 },
    xaxis: { title: { text: "logged step" }, tickvals: columns, ticktext: columns.map((c) => steps[c]),
      showgrid: false, zeroline: false },
    yaxis: { autorange: "reversed", automargin: true, showgrid: false, zeroline: false, tickvals: labelled,
      ticktext: labelled.map((r) => (marked.includes(names[r])
        ? `<b><span style="color:#b42318">▶ ${plain(names[r])}</span></b>` : plain(names[r]))) },
    shapes: onsets.map((step) => onsetLine(columnOf(step) - 0.5)),
  }, PLOT_OPTIONS);
}

function clearPlot(id) {
  Plotly.purge($(id));
  $(id).style.height = "0";
}

function drawLayers() {
  const run = RUNS[inside.run], collections = collectionsOf(run);
  const collection = collections.includes(inside.collection) ? inside.collection : collections[0];
  fillTabs("collection-tabs", collections, collection, (name) => {
    inside.collection = name;
    drawLayers();
  });
  const words = $("layer-filter").value.toLowerCase().split(/\s+/);
  const names = layersOf(run, collection).filter((n) => words.every((w) => n.toLowerCase().includes(w)));
  $("heat-hint").textContent = names.length
    ? "From the input at the top to the output. Grey is zero and red is not finite. Click a row to draw its curve."
    : "Nothing was logged for this choice.";
  if (!names.length) return clearPlot("heat-map");
  const curves = names.map((name) => byStep(curvesOf(run).get(`${collection}/${name}`)));
  const steps = [...new Set(curves.flatMap((curve) => [...curve.keys()]))].sort((a, b) => a - b);
  const isRelative = $("relative").checked;
  const values = curves.map((curve) => {
    const base = isRelative ? [...curve.values()].find((v) => v && Number.isFinite(v)) ?? 1 : 1;
    return steps.map((step) => (curve.has(step) ? curve.get(step) / base : undefined));
  });
  const isLinear = SHARES.includes(collection) || values.some((row) => row.some((v) => v < 0));
  const within = (name, place) => `${name}/`.startsWith(`${place}/`);
  drawHeatMap("heat-map", names, steps, values, {
    scale: isRelative ? "ratio" : isLinear ? "linear" : "log",
    marked: names.filter((name) => run.findings.some((f) =>
      within(name, f.where) || within(f.where, name) || f.tag === `${collection}/${name}`)),
    onsets: run.findings.map((finding) => finding.step),
  });
  $("heat-map").removeAllListeners("plotly_click");
  $("heat-map").on("plotly_click", (event) => {
    showTag("right", `${collection}/${names[event.points[0].y]}`);
    drawCurves();
    $("curves").scrollIntoView({ behavior: "smooth" });
  });
}

function drawSamples() {
  const { title = "", items = [] } = RUNS[inside.run].samples ?? {};
  $("samples-title").textContent = title;
  $("samples").replaceChildren(...items.map(({ png, fields }) => element("figure", {},
    png && element("img", { src: `data:image/png;base64,${png}`, alt: "A sample prediction" }),
    element("figcaption", {}, ...Object.entries(fields).map(([name, value]) =>
      element("div", {}, element("b", {}, `${name}: `), shown(value)))))));
}
