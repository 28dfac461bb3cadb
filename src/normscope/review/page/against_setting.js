// The section that draws a result or a tag against a swept setting: its choosers, its chart and what it leaves out.

const SETTING_CHART = "against-chart";
const SETTING_MARKERS = { circle: "●", square: "■", diamond: "◆", cross: "✚", star: "★" };

// By default the x axis has the setting with the most values, and numbers before texts.
function chosenSettingKeys(runs) {
  const ofGroups = groupKeys().filter((key) => differsAmong(runs, key));
  const others = DATA.tables.runs.columns.filter(({ role, name }) => role === "setting" && differsAmong(runs, name));
  const all = unique([...ofGroups, ...others.map(({ name }) => name)]), options = (keys) => keys.map((key) => [key, key]);
  const countOf = (key) => {
    const values = unique(runs.map((run) => cellOf(run, key)));
    return values.length + values.every(Number.isFinite) / 2;
  };
  const choose = (id) => (key) => change({ [id]: key, ...cleared(zoomKeys(SETTING_CHART)) });
  const x = menu("against-x", options(all), ofGroups.toSorted((a, b) => countOf(b) - countOf(a))[0], choose("against-x"));
  const further = ofGroups.filter((key) => key !== x), offered = options(all.filter((key) => key !== x));
  const by = menu("against-by", further.length ? offered : [["", "nothing"], ...offered], further[0], choose("against-by"));
  $("against-by").parentElement.hidden = !offered.length;
  return unique([x, by, ...further].filter(Boolean));
}

// The results come first. A best value has no step, but its curve has.
function chosenSettingTag(runs, step) {
  const results = resultColumns(runs).map(({ name }) => (step === null ? name : name.replace(/^best /, "")));
  const all = unique([...results, ...DATA.tags]), resets = [...zoomKeys(SETTING_CHART), "against-log"];
  const found = namesMatching(textBox("against-search", resets), all);
  $("against-search").setCustomValidity(found.length ? "" : "No tag matches.");
  const options = (found.length ? found : all).map((tag) => [tag, tag]);
  return menu("against-tag", options, null, (value) => change({ "against-tag": value, ...cleared(resets) }));
}

function chosenSettingStep() {
  const typed = textBox("against-step", zoomKeys(SETTING_CHART)).trim(), isStep = /^\d+$/.test(typed);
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
  const isZoomed = Boolean(zoomOf(SETTING_CHART, "y")), heightOf = ({ mean }) => (isZoomed ? mean : Math.min(Math.max(mean, low), high));
  const isInside = (point) => heightOf(point) === point.mean;
  const described = ({ known }) => keys.filter((key) => cellOf(known, key) !== null).map((key) => plain(briefSetting(known, key, keys))).join("<br>");
  const lengths = (end) => points.map((point) => (point.spread !== null && isInside(point) ? Math.abs(errorBarOf(point)[end] - point.mean) : null));
  return { x: points.map((point) => point.place), y: points.map(heightOf), name: plain(line.label), showlegend: Boolean(line.label),
    meta: "means", mode: isScatter ? "markers" : "lines+markers", line: { color, dash, width: 1.5 },
    marker: { color, symbol, size: points.map((point) => (isInside(point) ? 8 : 0)), opacity: 1, line: { width: 0 } },
    error_y: { arrayminus: lengths(0), array: lengths(1), color, thickness: 1.2 }, customdata: points.map((point) => point.averaged[0].run.id),
    text: points.map((point) => `${described(point)}<br><b>${meanAndSpread(point.mean, point.spread)}</b>, n=${point.values.length}`),
    hovertemplate: "%{text}<extra></extra>" };
}

// One trace for each kind of mark, since every trace takes time to draw.
function runTraces(lines, [low, high]) {
  const marks = [];
  for (const line of lines) {
    const { color } = styleOfSettingLine(line);
    for (const point of line.points) {
      const add = (symbol, x, y, members) => members.length && marks.push({ symbol, x, y, color, id: members[0].run.id,
        text: members.map(({ run, value }) => plain(`${run.label} (${run.status})${value === undefined ? "" : `: ${shown(value)}`}`)).join("<br>") });
      const drawn = [...point.averaged, ...point.unfinished];
      if (point.spread !== null) point.averaged.forEach((seed) => add("circle", point.place, seed.value, [seed]));
      point.unfinished.forEach((seed) => add("hexagon-open", point.place, seed.value, [seed]));
      add("triangle-up", point.placeOfMarks, 1, drawn.filter(({ value }) => value > high));
      add("triangle-down", point.placeOfMarks, 0, drawn.filter(({ value }) => value < low));
      add("x", point.placeOfMarks, 1, point.failed);
    }
  }
  const styles = { circle: { size: 6, opacity: 0.35 }, "hexagon-open": { size: 9 } };
  return [...Map.groupBy(marks, (mark) => mark.symbol)].map(([symbol, own]) => ({
    x: own.map(({ x }) => x), y: own.map(({ y }) => y), customdata: own.map(({ id }) => id), text: own.map(({ text }) => text),
    mode: "markers", showlegend: false, hovertemplate: "%{text}<extra></extra>", ...(styles[symbol] ? {} : { yaxis: "y2", cliponaxis: false }),
    marker: { symbol, color: own.map(({ color }) => color), line: { width: symbol === "hexagon-open" ? 1.5 : 0 }, size: 10, ...styles[symbol] } }));
}

function settingAxisOf(key, kind, values, isScatter) {
  const placeOf = (value, shift) => placeOnSettingAxis(kind, values, value, shift);
  const hasOwnTicks = kind === "categories" || (!isScatter && values.length <= MOST_SETTING_TICKS);
  const ticks = hasOwnTicks ? { tickvals: values.map((value) => placeOf(value)), ticktext: values.map((value) => plain(shownSetting(value))) } : {};
  const ends = kind === "categories" ? [-0.5, values.length - 0.5] : [placeOf(values[0], -0.08), placeOf(values.at(-1), 0.08)];
  const range = zoomOf(SETTING_CHART, "x") ?? (ends[0] === ends[1] ? undefined : kind === "log" ? ends.map(Math.log10) : ends);
  return { ...GRID, ...ticks, title: { text: plain(key) }, type: kind === "log" ? "log" : "linear", automargin: true, range };
}

function drawSettingChart(keys, title, points, { lines, isScatter }) {
  const values = unique(points.map((point) => point.x)), kind = kindOfSettingAxis(values, isScatter);
  lines.forEach((line, rank) => {
    // The lines' marks would hide each other. Among categories, their points can move too.
    const aside = isScatter ? 0 : Math.min(0.025, 0.1 / lines.length) * (rank - (lines.length - 1) / 2);
    for (const point of line.points) {
      point.placeOfMarks = placeOnSettingAxis(kind, values, point.x, aside);
      point.place = kind === "categories" ? point.placeOfMarks : point.x;
    }
  });
  const isLog = checkBox("against-log", wantsLogValues(points), [`${SETTING_CHART}-y`]) && ordinaryValuesOf(points).some((value) => value > 0);
  const range = zoomOf(SETTING_CHART, "y") ?? valueRangeOf(points, isLog);
  const limits = isLog ? range.map((end) => 10 ** end) : range, marks = runTraces(lines, limits);
  const remark = points.some((point) => point.spread !== null) ? ", mean ± standard deviation" : "";
  plot(SETTING_CHART, [...marks, ...lines.map((line) => meansTrace(line, keys, limits, isScatter))], {
    height: 360, margin: { l: 60, r: 10, t: 30, b: 40 }, xaxis: settingAxisOf(keys[0], kind, values, isScatter),
    yaxis: { ...GRID, title: { text: plain(title), font: { size: title.length > 40 ? 10 : 12 } }, automargin: true, type: isLog ? "log" : "linear", range },
    yaxis2: { overlaying: "y", range: [0, 1], fixedrange: true, visible: false },
  }, { name: `${title} against ${keys[0]}, ${DATA.title}${remark}`, onClick: (point) => chooseRun(point.customdata) });
  return marks.map((trace) => trace.marker.symbol);
}

function drawAgainstSetting() {
  $("against-setting").hidden = !groupKeys().length && !view["against-x"];
  if ($("against-setting").hidden) return true;
  const runs = drawnRuns(), keys = chosenSettingKeys(runs), asked = chosenSettingStep(), tag = chosenSettingTag(runs, asked);
  if (!isLoaded(runs.filter((run) => asked !== null || cellOf(run, tag) === null), [tag])) return false; // A result is in the table.
  const curves = runs.map((run) => curveOf(run, tag)).filter(Boolean), step = heldStepUpTo(curves, asked);
  const points = keys.length ? settingPointsOf(runs, keys, tag, step) : [], title = step === null ? tag : `${tag} at step ${step}`;
  if (!points.flatMap(drawnValuesOf).length) {
    fill("against-legend");
    fill("against-hint", keys.length ? `No drawn run that did not fail has a value of ${title ?? "any tag"}.` : "The drawn runs differ in no setting.");
    return clearPlot(SETTING_CHART);
  }
  const found = settingLinesOf(points, keys), symbols = drawSettingChart(keys, title, points, found);
  const meanings = { circle: "A bar is the mean ± one standard deviation of the faint points, which are single runs. ",
    "hexagon-open": "A hollow point is a run that has not finished, and is in no mean. ", "triangle-up": "▲ is a value above the chart. ",
    "triangle-down": "▼ is a value below the chart. ", x: "✕ is a run that failed or diverged, and is in no mean. " };
  const placed = new Set(points.flatMap(runsOfPoint)), leftOut = runs.filter((run) => !placed.has(run)).map((run) => run.id);
  fill("against-legend", ...found.lines.filter((line) => line.label).map((line) => settingLegendEntry(line, found.isScatter)));
  return fill("against-hint", ...Object.keys(meanings).filter((symbol) => symbols.includes(symbol)).map((symbol) => meanings[symbol]),
    found.isScatter ? "The points differ in sampled or in many settings, so no line joins them. " : "",
    found.coupled.length ? `Also changing along the x axis: ${someOf(found.coupled)}. ` : "",
    step === asked ? "" : reducedNote(curves, tag, `So this is step ${step}, and not ${asked}.`),
    leftOut.length ? `Left out, with no value or a repeated seed: ${someOf(leftOut)}. ` : "", "Click a point to look inside its run.");
}
