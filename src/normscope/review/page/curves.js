// Two charts, each with one tag of all drawn runs.

const EXAMPLES = "examples_seen";
const AXES = new Map([["step", "step"], [EXAMPLES, "examples seen"]]);
const MANY_RUNS = 12; // With more, seeds are joined unless the user says otherwise.

// Each series with its mean and band, and the place `x` of each step.
function bandsOf(series, tag, smoothing, axis) {
  return series.map((one) => {
    const runs = one.runs.filter((run) => curveOf(run, tag) && (axis === "step" || curveOf(run, EXAMPLES)));
    const band = overSeeds(runs.map((run) => smoothed(curveOf(run, tag), smoothing)));
    const examples = axis === EXAMPLES && one.runs.map((run) => curveOf(run, EXAMPLES)).filter(Boolean)
      .sort((a, b) => b.steps.at(-1) - a.steps.at(-1))[0];
    const placeOf = (step) => (examples ? interpolated(step, examples.steps, examples.values) : step);
    return { ...one, ...band, placeOf, x: band.steps.map(placeOf) };
  });
}

// One run that blew up must not flatten the others, so the axis fits those without findings.
function fitted(bands) {
  const sound = bands.filter(({ runs, x }) => x.length && runs.every((run) => !run.hasFailed && !run.findings.length));
  return sound.length && !chosenFinding() ? sound : bands;
}

const wantsLog = (bands) => spansDecades(fitted(bands).flatMap((band) => band.mean), 2);

// For the points within `xRange`, in decades on a log axis.
function fittedRange(bands, isLog, xRange = [-Infinity, Infinity]) {
  const ends = (some) => endsOf(some.flatMap(({ x, low, high }) => [low, high].flatMap((values) =>
    values.filter((value, i) => (x[i + 1] ?? x[i]) >= xRange[0] && (x[i - 1] ?? x[i]) <= xRange[1])))
    .map((value) => (isLog ? Math.log10(value) : value)).filter(Number.isFinite));
  const [low, high] = ends(fitted(bands)), [least, most] = ends(bands), span = high - low;
  if (span > 0 && most > high + span) return [Math.max(least, low - span) - 0.05 * span, high + 0.3 * span];
  return most > least ? [least - 0.05 * (most - least), most + 0.05 * (most - least)] : undefined;
}

// On the top edge: a triangle where a curve leaves the chart, and a cross where its run diverged.
function marksOf(band, top) {
  const [run] = band.runs, name = plain(band.label), marks = [];
  const mark = (x, symbol, text) => marks.push({ x: [x], y: [1], yaxis: "y2", meta: run.id, mode: "markers", showlegend: false,
    cliponaxis: false, marker: { color: band.style.color, symbol, size: 10 }, hovertemplate: `${name}<br>${text}<extra></extra>` });
  const above = band.mean.findIndex((value) => Number.isFinite(value) && value > top);
  const bad = band.mean.findIndex((value) => !Number.isFinite(value));
  const peak = endsOf(band.mean.filter(Number.isFinite))[1];
  if (above >= 0) mark(band.x[above], "triangle-up", `leaves the chart at step ${band.steps[above]}, and reaches ${shown(peak)}`);
  if (bad >= 0) mark(band.x[bad], "x", `${band.mean[bad]} at step ${band.steps[bad]}`);
  else if (run.status === "diverged") mark(band.placeOf(run.step), "x", `diverged at step ${run.step}`);
  return marks;
}

function drawCurveChart(id, tag, bands, { isLog, axis, onsets, smoothing = 0 }) {
  const chosen = chosenRun(), placeOf = bands.find((band) => band.runs.includes(chosen))?.placeOf;
  const focus = placeOf && focusFor(id)?.map(placeOf);
  const showsAnything = focus && bands.some(({ x }) => x.some((place) => place >= focus[0] && place <= focus[1]));
  const xRange = zoomOf(id, "x") ?? (showsAnything ? focus : undefined);
  const range = zoomOf(id, "y") ?? fittedRange(bands, isLog, xRange);
  const top = !range || zoomOf(id, "y") ? Infinity : isLog ? 10 ** range[1] : range[1];
  const drawn = bands.filter((band) => band.x.length);
  const lines = drawn.map(({ x, mean, counts, label, runs, style }) => ({
    x, y: finiteOrNull(mean), customdata: counts, name: plain(label), meta: runs[0].id, showlegend: true,
    mode: x.length < 12 ? "lines+markers" : "lines", marker: { size: 5 },
    line: { ...style, width: drawn.length > 1 && runs.includes(chosen) ? 2.4 : 1.5 },
    hovertemplate: `${plain(label)}<br>${AXES.get(axis)} %{x:,}: %{y:.4~g}${counts ? ", n=%{customdata}" : ""}<extra></extra>`,
  }));
  const areas = drawn.filter((band) => band.counts).map((band) => bandTrace(band.x, band, band.style.color));
  const remarks = [areas.length && "mean ± standard deviation over seeds", smoothing && `smoothed by ${smoothing}`].filter(Boolean);
  plot(id, [...areas, ...lines, ...bands.flatMap((band) => marksOf(band, top))], {
    height: 320, margin: { l: 60, r: 10, t: 30, b: 40 },
    xaxis: { ...GRID, title: { text: AXES.get(axis) }, range: xRange, exponentformat: "SI" },
    yaxis: { ...GRID, title: { text: plain(tag), font: { size: tag.length > 36 ? 10 : 12 } }, automargin: true, type: isLog ? "log" : "linear", range },
    yaxis2: { overlaying: "y", range: [0, 1], fixedrange: true, visible: false },
    shapes: placeOf ? onsets.map((step) => onsetLine(placeOf(step))) : [],
  }, { name: [tag, DATA.title, ...remarks].join(", "), onClick: (point) => point.data.meta && chooseRun(point.data.meta, { scroll: false }) });
}

// The search narrows the menu. If it leaves the tag out, the first match is drawn.
function chosenTag(side, fallback) {
  const chart = `chart-${side}`, all = DATA.tags.filter((tag) => tag !== EXAMPLES);
  const found = namesMatching(textBox(`search-${side}`, [`${chart}-y`, `log-${side}`]), all);
  $(`search-${side}`).setCustomValidity(found.length ? "" : "No tag matches.");
  return menu(`tag-${side}`, (found.length ? found : all).map((tag) => [tag, tag]), fallback,
    (tag) => change({ [`tag-${side}`]: tag, [`${chart}-y`]: null, [`log-${side}`]: null }));
}

function drawCurves() {
  const runs = drawnRuns(), monitor = RUNS.map((run) => run.monitor).find((tag) => DATA.tags.includes(tag));
  const tags = { left: chosenTag("left", "losses/total"), right: chosenTag("right", monitor ?? "gradients/global") };
  const series = seriesOf(runs, checkBox("mean", RUNS.length > MANY_RUNS && hasSeeds(RUNS)));
  const axes = [...AXES].filter(([name]) => name === "step" || DATA.tags.includes(name));
  const axis = menu("axis", axes, "step", (name) => change({ axis: name, "chart-left-x": null, "chart-right-x": null }));
  $("smoothing").value = view.smoothing ?? 0; // The control holds it to its range.
  $("smoothing").oninput = () => change({ smoothing: $("smoothing").value });
  const smoothing = Number($("smoothing").value);
  fill("smoothing-value", String(smoothing));
  if (!isLoaded(runs, [tags.left, tags.right, axis])) return false;
  let isMarked = false;
  for (const [side, tag] of Object.entries(tags)) {
    const id = `chart-${side}`;
    if (!tag) {
      clearPlot(id);
      continue;
    }
    const bands = bandsOf(series, tag, smoothing, axis), isLog = checkBox(`log-${side}`, wantsLog(bands), [`${id}-y`]);
    const onsets = chosenRun().findings.filter((finding) => finding.tag === tag || finding === chosenFinding())
      .filter((finding) => !finding.whole_run).map((finding) => finding.step);
    drawCurveChart(id, tag, bands, { isLog, axis, onsets, smoothing });
    isMarked ||= $(id).data.some((trace) => trace.yaxis === "y2");
  }
  drawLegend("legend", series);
  const unplaced = axis === "step" ? [] : runs.filter((run) => run.tags.size && !run.tags.has(axis));
  return fill("curves-hint", isMarked ? "On the top edge, ▲ is where a run leaves the chart, and ✕ where it diverges. " : "",
    unplaced.length ? `Left out, since they did not log the examples: ${someOf(unplaced.map((run) => run.id))}.` : "");
}
