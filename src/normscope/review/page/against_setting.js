// The section that draws a result or a tag against a swept setting: its choosers, its chart and what it leaves out.

const SETTING_CHART = "against-chart";
const SETTING_MARKERS = { circle: "●", square: "■", diamond: "◆", cross: "✚", star: "★" };
const SETTING_MARK_MEANINGS = {
  circle: "A bar is the mean ± one standard deviation of the faint points, which are single runs.",
  "hexagon-open": "A hollow point is a run that has not finished, and is in no mean.",
  "triangle-up": "▲ is a value above the chart.",
  "triangle-down": "▼ is a value below the chart.",
  x: "✕ is a run that failed or diverged, and is in no mean.",
};

// By default the x axis has the setting with the most values, and numbers before texts.
function chosenSettingKeys(runs) {
  const ofGroups = groupKeys().filter((key) => differsAmong(runs, key));
  const others = DATA.tables.runs.columns.filter(({ role, name }) => role === "setting" && differsAmong(runs, name));
  const all = unique([...ofGroups, ...others.map(({ name }) => name)]);
  const countOf = (key) => {
    const values = unique(runs.map((run) => cellOf(run, key)));
    return values.length + values.every(Number.isFinite) / 2;
  };
  const x = menu("against-x", textOptions(all), ofGroups.toSorted((a, b) => countOf(b) - countOf(a))[0]);
  const placed = runs.filter((run) => cellOf(run, x) !== null), isSecond = (key) => key !== x && differsAmong(placed, key);
  const further = ofGroups.filter(isSecond), offered = textOptions(all.filter(isSecond));
  const by = menu("against-by", further.length ? offered : [["", "nothing"], ...offered], further[0]);
  $("against-by").parentElement.hidden = !offered.length;
  return unique([x, by, ...further].filter(Boolean));
}

// The results come first. A best value has no step, but its curve has.
function chosenSettingTag(runs, step) {
  const results = resultColumns(runs).map(({ name }) => (step === null ? name : name.replace(/^best /, "")));
  return tagMenu("against-tag", "against-search", unique([...results, ...DATA.tags]), null, ["against-log"]);
}

function chosenSettingStep() {
  const typed = textBox("against-step").trim(), isStep = /^\d+$/.test(typed);
  $("against-step").setCustomValidity(isStep || !typed ? "" : "A step is a whole number.");
  return isStep ? Number(typed) : null;
}

// A file that has reduced the curves may lack their rows at that step, and then gives the last earlier one that it holds.
function heldStepUpTo(curves, asked) {
  const isHeld = (step) => curves.every((curve) => holdsRowsAt(curve, step, false));
  if (asked === null || isHeld(asked)) return asked;
  return mapStepsOf(curves).findLast((step) => step <= asked && isHeld(step));
}

function styleOfSettingLine({ colour, variant }) {
  const turn = variant + Math.floor(colour / PALETTE_SIZE), symbols = Object.keys(SETTING_MARKERS);
  return { color: paletteColour(colour), dash: DASHES[turn % DASHES.length], symbol: symbols[turn % symbols.length] };
}

function settingLegendEntry(line, isScatter) {
  const style = styleOfSettingLine(line), key = element("span", { className: "marker" }, ...(isScatter ? [] : [swatch(style)]));
  key.style.color = style.color;
  key.dataset.symbol = SETTING_MARKERS[style.symbol];
  return element("span", {}, key, line.label);
}

// A line to a huge mean would rise straight up from its neighbour, so it ends on the edge.
function meansTrace(line, keys, [low, high], isScatter) {
  const { color, dash, symbol } = styleOfSettingLine(line), points = line.points.filter((point) => point.averaged.length);
  const heightOf = ({ mean }) => (zoomOf(SETTING_CHART, "y") ? mean : Math.min(Math.max(mean, low), high));
  const isInside = (point) => heightOf(point) === point.mean;
  const barLengths = (end) => points.map((point) =>
    (point.spread !== null && isInside(point) ? Math.abs(errorBarOf(point)[end] - point.mean) : null));
  const described = ({ known, mean, spread, values }) => {
    const settings = keys.filter((key) => cellOf(known, key) !== null).map((key) => plain(briefSetting(known, key, keys)));
    return `${settings.join("<br>")}<br><b>${meanAndSpread(mean, spread)}</b>, n=${values.length}`;
  };
  return {
    x: points.map((point) => point.place), y: points.map(heightOf), name: plain(line.label), showlegend: Boolean(line.label),
    meta: "means", mode: isScatter ? "markers" : "lines+markers", line: { color, dash, width: 1.5 },
    marker: { color, symbol, size: points.map((point) => (isInside(point) ? 8 : 0)), opacity: 1, line: { width: 0 } },
    error_y: { arrayminus: barLengths(0), array: barLengths(1), color, thickness: 1.2 },
    customdata: points.map((point) => point.averaged[0].run.id),
    text: points.map(described), hovertemplate: "%{text}<extra></extra>",
  };
}

// Each has a `symbol`, a place, and the `members` that it stands for. On an edge, y is 0 or 1.
function marksOfPoint({ place, placeOfMarks, spread, averaged, unfinished, failed }, [low, high]) {
  const single = (symbol) => (seed) => ({ symbol, x: place, y: seed.value, members: [seed] });
  const onEdge = (symbol, y, members) => (members.length ? [{ symbol, x: placeOfMarks, y, members }] : []);
  const drawn = [...averaged, ...unfinished];
  return [
    ...(spread === null ? [] : averaged.map(single("circle"))),
    ...unfinished.map(single("hexagon-open")),
    ...onEdge("triangle-up", 1, drawn.filter(({ value }) => value > high)),
    ...onEdge("triangle-down", 0, drawn.filter(({ value }) => value < low)),
    ...onEdge("x", 1, failed),
  ];
}

// One trace for each kind of mark, since every trace takes time to draw.
function runTraces(lines, limits) {
  const marks = lines.flatMap((line) => line.points.flatMap((point) => marksOfPoint(point, limits))
    .map((mark) => ({ ...mark, color: styleOfSettingLine(line).color })));
  const described = ({ run, value }) => plain(`${run.label} (${run.status})${value === undefined ? "" : `: ${shown(value)}`}`);
  const inChart = { circle: { size: 6, opacity: 0.35 }, "hexagon-open": { size: 9, line: { width: 1.5 } } };
  return [...Map.groupBy(marks, (mark) => mark.symbol)].map(([symbol, own]) => ({
    x: own.map(({ x }) => x), y: own.map(({ y }) => y), mode: "markers", showlegend: false,
    customdata: own.map(({ members }) => members[0].run.id),
    text: own.map(({ members }) => members.map(described).join("<br>")), hovertemplate: "%{text}<extra></extra>",
    marker: { symbol, color: own.map(({ color }) => color), line: { width: 0 }, size: 10, ...inChart[symbol] },
    ...(inChart[symbol] ? {} : { yaxis: "y2", cliponaxis: false }),
  }));
}

function settingAxisOf(key, kind, values, isScatter) {
  const placeOf = (value, shift) => placeOnSettingAxis(kind, values, value, shift);
  const hasOwnTicks = kind === "categories" || (!isScatter && values.length <= MOST_SETTING_TICKS);
  const ticks = { tickvals: values.map((value) => placeOf(value)), ticktext: values.map((value) => plain(shownSetting(value))) };
  const ends = kind === "categories" ? [-0.5, values.length - 0.5] : [placeOf(values[0], -0.08), placeOf(values.at(-1), 0.08)];
  const isLog = kind === "log", range = onAxis(zoomOf(SETTING_CHART, "x") ?? (ends[0] === ends[1] ? undefined : ends), isLog);
  return { ...GRID, ...(hasOwnTicks && ticks), title: { text: plain(key) }, type: isLog ? "log" : "linear", automargin: true, range };
}

function drawSettingChart(keys, title, points, { lines, isScatter }) {
  const values = unique(points.map((point) => point.x)), kind = kindOfSettingAxis(values, isScatter);
  tieZoomTo(SETTING_CHART, title, keys[0], kind);
  lines.forEach((line, rank) => {
    // The lines' marks would hide each other. Among categories, their points can move too.
    const aside = isScatter ? 0 : Math.min(0.025, 0.1 / lines.length) * (rank - (lines.length - 1) / 2);
    for (const point of line.points) {
      point.placeOfMarks = placeOnSettingAxis(kind, values, point.x, aside);
      point.place = kind === "categories" ? point.placeOfMarks : point.x;
    }
  });
  const hasLogarithms = ordinaryValuesOf(points).some((value) => value > 0);
  const isLog = checkBox("against-log", wantsLogValues(points), [`${SETTING_CHART}-y`]) && hasLogarithms;
  const range = onAxis(zoomOf(SETTING_CHART, "y"), isLog) ?? valueRangeOf(points, isLog);
  const limits = isLog ? range.map((end) => 10 ** end) : range, marks = runTraces(lines, limits);
  const remark = points.some((point) => point.spread !== null) ? `, mean ± standard deviation over ${averagedInWords()}` : "";
  plot(SETTING_CHART, [...marks, ...lines.map((line) => meansTrace(line, keys, limits, isScatter))], {
    height: 360, margin: { l: 60, r: 10, t: 30, b: 40 }, xaxis: settingAxisOf(keys[0], kind, values, isScatter),
    yaxis: valueAxis(title, isLog, range), yaxis2: EDGE_AXIS,
  }, { name: `${title} against ${keys[0]}, ${DATA.title}${remark}`, onClick: (point) => chooseRun(point.customdata) });
  return marks.map((trace) => trace.marker.symbol);
}

function drawAgainstSetting() {
  $("against-setting").hidden = !groupKeys().length && !view["against-x"];
  if ($("against-setting").hidden) return true;
  const runs = drawnRuns(), keys = chosenSettingKeys(runs);
  const asked = chosenSettingStep(), tag = chosenSettingTag(runs, asked);
  if (!isLoaded(runs.filter((run) => asked !== null || cellOf(run, tag) === null), [tag])) return false; // A result is in the table.
  const curves = runs.map((run) => curveOf(run, tag)).filter(Boolean), step = heldStepUpTo(curves, asked);
  const points = keys.length ? settingPointsOf(runs, keys, tag, step) : [], title = step === null ? tag : `${tag} at step ${step}`;
  if (!points.flatMap(drawnValuesOf).length) {
    fill("against-legend");
    const lacking = `No drawn run that did not fail has a value of ${title ?? "any tag"}.`;
    fill("against-hint", keys.length ? lacking : "The drawn runs differ in no setting.");
    return clearPlot(SETTING_CHART);
  }
  const found = settingLinesOf(points, keys), symbols = drawSettingChart(keys, title, points, found);
  const placed = new Set(points.flatMap(runsOfPoint)), leftOut = runs.filter((run) => !placed.has(run)).map((run) => run.id);
  fill("against-legend", ...found.lines.filter((line) => line.label).map((line) => settingLegendEntry(line, found.isScatter)));
  return fill("against-hint", marksInWords(SETTING_MARK_MEANINGS, symbols),
    found.isScatter ? "The points differ in sampled or in many settings, so no line joins them. " : "",
    found.coupled.length ? `Also changing along the x axis: ${someOf(found.coupled)}. ` : "",
    step === asked ? "" : reducedNote(curves, tag, `So this is step ${step}, and not ${asked}.`),
    leftOut.length ? `Left out, with no value or a repeated seed: ${someOf(leftOut)}. ` : "", "Click a point to look inside its run.");
}
