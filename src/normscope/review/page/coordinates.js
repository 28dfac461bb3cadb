// The coordinate check, from coordinate_check.py: each layer against the model's size, and beside that its slope.

const CHECK_CHARTS = ["check-values", "check-slopes"];
const CHECK_HEIGHT = 380, MOST_CHECK_LABELS = 22;
const TREND_COLOURS = { rises: "series-3", falls: "series-0", unclear: "series-1", steady: "series-8" };

// One for each choice of the other settings, or undefined until they have come. A file has checked all of its runs.
function chosenChecks(key, collection) {
  const drawn = drawnRuns(), asked = view["check-step"] ?? "";
  if (!drawn.length) return [];
  if (!EMBEDDED && !answers.has("coordinates") && isAnythingWanted()) return undefined; // The rest of the page comes first.
  const options = { key, collection, step: Number.parseInt(asked) || null, over: averagedKeys() };
  const answer = EMBEDDED ? EMBEDDED.answers.coordinates : answerTo("coordinates", [drawn], options);
  if (!answer) return undefined;
  const steps = unique([...answer.steps, ...(!EMBEDDED && options.step ? [options.step] : [])]).sort(ascending);
  const step = steps.includes(options.step) ? String(options.step) : "";
  showMenu("check-step", [["", "an early step"], ...steps.map((one) => [String(one), `step ${one}`])], step,
    (value) => change({ "check-step": value }));
  return answer.checks[`${key} ${collection} ${step}`]
    .map((check) => ({ ...check, runs: check.runs.map((index) => (EMBEDDED ? RUNS : drawn)[index]) }))
    .filter((check) => check.runs.some((run) => drawn.includes(run)));
}

function drawCoordinates() {
  $("coordinates").hidden = !DATA.check.keys.length;
  if ($("coordinates").hidden) return true;
  const key = menu("check-x", textOptions(DATA.check.keys));
  const collection = tabs("check-tabs", "check-collection", DATA.check.collections.filter((name) => collectionsOf(RUNS).includes(name)));
  const checks = chosenChecks(key, collection);
  if (!checks) return false;
  const label = choice("check-setting", checks.map((one) => one.label)), check = checks.find((one) => one.label === label);
  const verdictOf = (one) => [bold(one.label && `${one.label}: `), one.verdict];
  const button = (one) => element("button",
    { ariaPressed: String(one === check), onclick: () => change({ "check-setting": one.label }) }, ...verdictOf(one));
  const lacking = [`This needs two drawn runs that differ only in ${key}, and have logged ${collection} at the same step.`];
  fill("check-verdicts", ...(checks.length > 1 ? checks.map(button) : [element("p", {}, ...(check ? verdictOf(check) : lacking))]));
  if (!check?.layers.length) {
    fill("check-hint");
    return CHECK_CHARTS.forEach(clearPlot);
  }
  drawCheckCharts(check, key, collection, decadesOfChecks(checks));
  const drawn = drawnRuns(), hidden = check.runs.filter((run) => !drawn.includes(run)).map((run) => run.id);
  const unchecked = drawn.filter((run) => !checks.some(({ runs }) => runs.includes(run))).map((run) => `run ${run.id} (${run.status})`);
  return fill("check-hint", checks.length > 1 ? "Click a verdict to draw its runs. " : "",
    "A point is the geometric mean of the runs of one size. ", DATA.check.reading,
    unchecked.length ? ` In no check, for lack of values at two sizes with their other settings: ${someOf(unchecked)}.` : "",
    hidden.length ? ` This file has checked all of its runs, so these count although they are not drawn: ${someOf(hidden)}.` : "",
    EMBEDDED && averagedKeys().join() !== DATA.over ? ` This file has checked only means over ${averagedInWords(DATA.over.split(","))}.` : "");
}

// The same for all checks, and at least one decade, since a narrow axis would make steady layers look steep.
function decadesOfChecks(checks) {
  const [low, high] = endsOf(checks.flatMap(({ layers }) => layers.flatMap(({ means }) => means.filter(Boolean)))).map(Math.log10);
  const margin = Math.max(0.05 * (high - low), (1 - (high - low)) / 2);
  return [low - margin, high + margin];
}

function drawCheckCharts({ label, step, sizes, layers }, key, collection, decades) {
  const [values, slopes] = CHECK_CHARTS, names = layers.map(({ name }) => name), isCrowded = layers.length > MOST_CHECK_LABELS;
  // With more layers than colours, a colour tells the trend.
  const colours = layers.map(({ trend }, row) => (layers.length > PALETTE_SIZE ? themeColour(TREND_COLOURS[trend]) : paletteColour(row)));
  const texts = layers.map(({ name, slope, low, high, trend }) => `${plain(name)}<br>slope ${differenceAndInterval(slope, low, high)}, ${trend}`);
  const title = `${meaningOf(collection)} at step ${step}`, name = [`${collection} at step ${step} against ${key}`, label, DATA.title].filter(Boolean).join(", ");
  const frame = { height: CHECK_HEIGHT, margin: { l: 10, r: 10, t: 24, b: 40 } };
  for (const id of CHECK_CHARTS) tieZoomTo(id, key, collection, step, label);
  const lines = layers.map(({ means, trend }, row) => ({
    x: sizes, y: means, name: plain(names[row]), showlegend: layers.length <= PALETTE_SIZE, mode: "lines+markers", connectgaps: true,
    line: { color: colours[row], width: isCrowded ? 1 : 1.5 }, marker: { size: isCrowded ? 3 : 6 }, opacity: isCrowded && trend === "steady" ? 0.4 : 1,
    hovertemplate: `${texts[row]}<br>%{y:.4~g} at %{x}<extra></extra>`,
  }));
  const range = onAxis(zoomOf(values, "y"), true) ?? decades, span = range[1] - range[0];
  const ticks = span >= 1 && span < 3 ? { dtick: "D2" } : {}; // 1, 2 and 5, where every digit would crowd.
  plot(values, lines.toSorted((a, b) => a.opacity - b.opacity), {
    ...frame, yaxis: { ...valueAxis(title, true, range), ...ticks },
    xaxis: { ...GRID, title: { text: plain(key) }, type: "log", tickvals: sizes, ticktext: sizes.map(shownSetting), range: onAxis(zoomOf(values, "x"), true) },
  }, { name });
  const margin = Math.max(0.5, layers.length / 50), shownRows = zoomOf(slopes, "y") ?? [layers.length - 1 + margin, -margin];
  plot(slopes, [...Map.groupBy(layers.keys(), (row) => colours[row])].map(([color, rows]) => ({
    x: rows.map((row) => layers[row].slope), y: rows.map((row) => plain(names[row])), mode: "markers", showlegend: false,
    marker: { color, size: isCrowded ? 4 : 8 }, text: rows.map((row) => texts[row]), hovertemplate: "%{text}<extra></extra>",
    error_x: { array: rows.map((row) => (layers[row].high ?? layers[row].slope) - layers[row].slope), color, thickness: 1, width: 0 },
  })), {
    ...frame, font: { ...FONT, size: 11 }, yaxis: { ...layerAxis(slopes, names, [], MOST_CHECK_LABELS), range: shownRows },
    xaxis: { ...GRID, title: { text: "slope" }, zeroline: true, zerolinecolor: themeColour("faint"), range: zoomOf(slopes, "x") },
    shapes: [{ type: "rect", x0: -DATA.check.steady, x1: DATA.check.steady, yref: "paper", y0: 0, y1: 1, layer: "below",
      fillcolor: themeColour("grid"), line: { width: 0 } }],
  }, { name: `slopes of ${name}` });
}
