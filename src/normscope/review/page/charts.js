// What all charts share: a zoom that is part of the view, and pictures that are fit for print.

const FONT = { family: "system-ui, sans-serif", size: 12 };
const GRID = { zeroline: false, exponentformat: "e", minorloglabels: "complete" };
const MARKS = { "triangle-up": "leaves the chart", "triangle-down": "leaves the chart below", x: "diverges", "hexagon-open": "not finished" };
const EDGE_AXIS = { overlaying: "y", range: [0, 1], fixedrange: true, visible: false }; // For the marks.
const LONGEST_TITLE = 40; // Letters in one line beside a chart.
const WHOLE = "all"; // In place of a range: the user has undone the zoom on a finding.
const ROOM = { numbers: 40, title: 32, colourBar: 112, most: 300 }; // Pixels beside a chart.
const SAVED_WIDTH = 900, PRINT_SCALE = 3; // 2,700 pixels: 9 inches at 300 dpi.

const zoomKeys = (id) => [`${id}-x`, `${id}-y`];
const isZoomed = (id) => zoomKeys(id).some((key) => key in view);

function zoomOf(id, axis) {
  const ends = (view[`${id}-${axis}`] ?? "").split("~").map(Number);
  return ends.length === 2 && ends.every(Number.isFinite) ? ends : undefined;
}

// A zoom ends when its chart comes to show another `subject`, such as another run, whatever led to that.
function tieZoomTo(id, ...subject) {
  const key = `${id}-of`, text = subject.join(" ");
  if (isZoomed(id) && !(key in view)) record({ [key]: text });
  else if (key in view && (view[key] !== text || !isZoomed(id))) record(cleared([key, ...zoomKeys(id)]));
}

function resetZoom(chart) {
  chart.content = "reset"; // Draws again even if the view had no zoom.
  change({ [`${chart.id}-x`]: "finding" in view ? WHOLE : null, [`${chart.id}-y`]: null });
}

// What a chart has unless its layout says otherwise.
function themeTemplate() {
  const card = themeColour("card"), line = themeColour("line"), axis = { gridcolor: themeColour("grid"), linecolor: line, zerolinecolor: line };
  const modebar = { bgcolor: card, color: themeColour("faint"), activecolor: themeColour("ink") };
  return { layout: { paper_bgcolor: card, plot_bgcolor: card, font: { color: themeColour("ink") }, xaxis: axis, yaxis: axis, modebar } };
}

// Plotly draws a chart a second time if it has to widen a margin, so the usual labels get their room beforehand.
function marginFor(traces, { margin, yaxis, font = FONT }) {
  const ruler = Object.assign(new OffscreenCanvas(1, 1).getContext("2d"), { font: `${font.size}px ${font.family}` });
  const widthOf = (label) => ruler.measureText(String(label).replace(/<.*?>/g, "").replace(/&#\d+;/g, "%")).width;
  const labels = yaxis?.ticktext ? endsOf(yaxis.ticktext.map(widthOf))[1] : ROOM.numbers;
  const left = yaxis?.automargin && labels < ROOM.most ? Math.ceil(labels) + ROOM.title : 0;
  const right = traces.some((trace) => trace.colorbar) ? ROOM.colourBar : 0;
  return { ...margin, l: Math.max(margin?.l ?? 0, left), r: Math.max(margin?.r ?? 0, right) };
}

// It is made once, since Plotly builds a chart anew when it gets other functions.
let chartConfig;

function newChartConfig() {
  const button = (title, icon, click) => ({ name: title, title, icon: Plotly.Icons[icon], click });
  return {
    responsive: true, displaylogo: false, showSendToCloud: false, doubleClick: false, showTips: false,
    modeBarButtons: [["zoom2d", "pan2d", button("Reset axes", "home", resetZoom),
      button("Save as PNG", "camera", (chart) => savePicture(chart, "png")),
      button("Save as SVG", "disk", (chart) => savePicture(chart, "svg"))]],
  };
}

// The view keeps a zoom in values, so that it means the same on either scale. Plotly wants decades on a log axis.
function onAxis(ends, isLog) {
  if (!ends || !isLog) return ends;
  return ends.every((end) => end > 0) ? ends.map(Math.log10) : undefined;
}

// A long tag is broken after slashes, since the chart's height would cut it off.
function valueAxis(tag, isLog, range) {
  const lines = tag.match(new RegExp(`.{1,${LONGEST_TITLE}}(/|$)|.{1,${LONGEST_TITLE}}`, "gsu")) ?? [];
  const title = { text: lines.map(plain).join("<br>"), font: { size: lines.length > 1 ? 11 : 12 }, standoff: 6 };
  return { ...GRID, title, automargin: true, type: isLog ? "log" : "linear", range };
}

// `name` titles a saved picture and its file. `storedX` turns a place on the x axis into what the view keeps.
function plot(id, traces, layout, { name, onClick, storedX = (x) => x }) {
  const chart = $(id);
  Object.assign(chart, { pictureName: name, onClick, storedX, hidden: false });
  chart.style.height = `${layout.height}px`;
  if (!window.Plotly) return; // The page is drawn again when it has come.
  const template = themeTemplate(), content = JSON.stringify([traces, layout, template]), isNew = !chart.content;
  if (chart.content === content) return;
  chart.content = content;
  chartConfig ??= newChartConfig();
  const dragmode = chart.layout?.dragmode ?? "zoom", margin = marginFor(traces, layout);
  Plotly.react(chart, traces, { template, font: FONT, showlegend: false, hovermode: "closest", dragmode, ...layout, margin }, chartConfig);
  if (!isNew) return;
  chart.on("plotly_doubleclick", () => resetZoom(chart));
  chart.on("plotly_click", (event) => chart.onClick?.(event.points[0]));
  chart.on("plotly_relayout", (event) => {
    const zoomed = ["x", "y"].filter((axis) => Object.keys(event).some((key) => key.startsWith(`${axis}axis.range`)));
    const stored = (axis) => chart.layout[`${axis}axis`].range
      .map((end) => (chart.layout[`${axis}axis`].type === "log" ? 10 ** end : end))
      .map((end) => Number((axis === "x" ? chart.storedX(end) : end).toPrecision(8))).join("~");
    if (zoomed.length) change(Object.fromEntries(zoomed.map((axis) => [`${id}-${axis}`, stored(axis)])));
  });
}

function clearPlot(id) {
  window.Plotly?.purge($(id));
  Object.assign($(id), { content: null, hidden: true });
}

// For a hint: the `meanings` of the `symbols` that are drawn.
function marksInWords(meanings, symbols) {
  return Object.keys(meanings).filter((symbol) => symbols.includes(symbol)).map((symbol) => `${meanings[symbol]} `).join("");
}

// Entries of a legend for a chart's marks and its dashed line.
function keysFor(chart) {
  const key = (name, style) => ({ x: [null], y: [null], name, showlegend: true, ...style });
  const marks = Object.entries(MARKS).filter(([symbol]) => chart.data.some((trace) => trace.marker?.symbol === symbol));
  const meaning = chart.id === "two-runs-map" ? "the runs part" : "the finding begins";
  return [...marks.map(([symbol, name]) => key(name, { mode: "markers", marker: { symbol, color: themeColour("faint"), size: 10 } })),
    ...(chart.layout.shapes ?? []).filter(({ type }) => type === "line").slice(0, 1).map(({ line }) => key(meaning, { mode: "lines", line }))];
}

// On the page, the controls and the legend beside a chart say what it is. The picture must do so itself.
async function savePicture(chart, format) {
  const data = inLightColours([...chart.data, ...keysFor(chart)]), entries = data.filter((trace) => trace.showlegend).length;
  const top = 50, below = 60, height = Math.max(chart.clientHeight, 440) + 20 * entries; // A resize takes it out of the layout.
  const layout = { ...inLightColours(chart.layout), showlegend: entries > 0, margin: { l: 80, r: 30, t: top, b: below + 20 * entries },
    title: { text: plain(chart.pictureName), font: { size: 14 } },
    legend: { x: 0, y: -below / (height - top - below - 20 * entries), yanchor: "top", maxheight: height } };
  const size = { width: SAVED_WIDTH, height, scale: format === "png" ? PRINT_SCALE : 1 };
  download(await Plotly.toImage({ data, layout }, { format, ...size }), `${chart.pictureName.slice(0, 120)}.${format}`);
}

const finiteOrNull = (values) => Array.from(values, (value) => (Number.isFinite(value) ? value : null));

const drawableOrNull = (values, isLog) => finiteOrNull(values).map((value) => (isLog && value <= 0 ? null : value));

// The area from `band.low` to `band.high`. With `isUpright`, `places` lie along the y axis.
function bandTrace(places, band, color, isUpright = false) {
  const kept = [...places.keys()].filter((i) => Number.isFinite(band.low[i] + band.high[i]));
  const along = [...kept, ...kept.toReversed()].map((i) => places[i]);
  const across = [...kept.map((i) => band.high[i]), ...kept.toReversed().map((i) => band.low[i])];
  return { x: isUpright ? across : along, y: isUpright ? along : across, fill: "toself", fillcolor: `${color}30`,
    mode: "lines", line: { width: 0 }, hoverinfo: "skip", showlegend: false };
}

function onsetLine(x) {
  return { type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line: { color: themeColour("bad"), width: 1.5, dash: "dash" } };
}

// Layers from the top down. A marked one is red, and a long list names only some.
function layerAxis(id, names, marked = [], most = 110) {
  const [last, first] = zoomOf(id, "y") ?? [names.length - 0.5, -0.5];
  const every = Math.max(Math.ceil((last - first) / most), 1);
  const named = names.filter((name, row) => row % every === 0 || marked.includes(name));
  const inRed = (name) => `<b><span style="color:${themeColour("bad")}">▶ ${plain(name)}</span></b>`;
  return { type: "category", categoryorder: "array", categoryarray: names.map(plain), range: [last, first],
    automargin: true, zeroline: false, title: { text: "layer, from the input at the top", standoff: 8 }, tickvals: named.map(plain),
    ticktext: named.map((name) => (marked.includes(name) ? inRed(name) : plain(name))) };
}

const heightFor = (names) => Math.min(Math.max(15 * names.length + 60, 300), 1500);
