// A chart of one tag: a line for each series, a band over seeds, and marks on its edges.

const EXAMPLES = "examples_seen";
const AXES = new Map([["step", "step"], [EXAMPLES, "examples seen"]]);
const CURVE_MARK_MEANINGS = {
  "triangle-up": "▲ is where a run leaves the chart at the top.",
  "triangle-down": "▼ is where a run leaves the chart at the bottom, or has no logarithm.",
  x: "✕ is where a run diverges.",
};

// From all rows. What a file has reduced cannot be smoothed, and has a mean only where the file holds the rows of all seeds.
function meanCurve(curves, smoothing) {
  let steps = unionOf(curves.map((curve) => curve.steps));
  if (curves.length > 1 && curves.some(isReduced)) steps = steps.filter((step) => curves.every((curve) => holdsRowsAt(curve, step, true)));
  return overSeeds(curves.map((curve) => atSteps(smoothed(curve, smoothing), steps)), steps);
}

// For chart `id`, each series with its `curves` and their `whole` band. `placeOf` gives a step's place on the x axis, and `stepAt` the reverse.
function bandsOf(id, series, tag, smoothing, axis) {
  const curves = series.map(({ runs }) =>
    runs.filter((run) => axis === "step" || curveOf(run, EXAMPLES)).map((run) => curveOf(run, tag)).filter(Boolean));
  const weight = curves.flat().some(isReduced) ? 0 : smoothing;
  const wholes = unlessChanged(`${id} bands`, curves.flatMap((own) => [weight, ...own]), () => curves.map((own) => meanCurve(own, weight)));
  return series.map((one, i) => {
    const examples = axis === EXAMPLES && one.runs.map((run) => curveOf(run, EXAMPLES)).filter(Boolean)
      .sort((a, b) => b.steps.at(-1) - a.steps.at(-1))[0];
    const placeOf = (step) => (examples ? interpolated(step, examples.steps, examples.values) : step);
    const stepAt = (place) => (examples ? interpolated(place, examples.values, examples.steps) : place);
    return { ...one, curves: curves[i], whole: wholes[i], smoothing: weight, placeOf, stepAt };
  });
}

// The bands with the points to draw within `xRange`, and the place `x` of each.
function inView(id, bands, xRange = [-Infinity, Infinity], { isLog, isLogX }) {
  const spans = bands.map((band) => xRange.map(band.stepAt));
  const points = unlessChanged(`${id} points`, [isLog, isLogX, ...spans.flat(), ...bands.map((band) => band.whole)],
    () => bands.map((band, i) => thinnedBand(band.whole, spans[i], { isLog, isLogX })));
  return bands.map((band, i) => ({ ...band, ...points[i], x: points[i].steps.map(band.placeOf), span: spans[i] }));
}

// One run that blew up must not flatten the others, so the axis fits those without findings.
function fitted(bands) {
  const sound = bands.filter(({ runs, curves }) => curves.length && runs.every((run) => !run.hasFailed && !run.findings.length));
  return sound.length && !chosenFinding() ? sound : bands;
}

// By the logged values, so that smoothing does not change the scale.
const wantsLog = (bands) => spansDecades(fitted(bands).flatMap((band) => band.curves).flatMap((curve) => nonZeroEnds(curve.values)), 2);

// In decades on a log axis. Other runs are shown whole unless that would more than double the range on their side.
function fittedRange(bands, isLog) {
  const ends = (some) => endsOf(some.flatMap(({ low, high }) => [...low, ...high])
    .map((value) => (isLog ? Math.log10(value) : value)).filter(Number.isFinite));
  const [low, high] = ends(fitted(bands)), [least, most] = ends(bands), span = high - low;
  const bottom = span > 0 && least < low - span ? low - 0.3 * span : least;
  const top = span > 0 && most > high + span ? high + 0.3 * span : most;
  return top > bottom ? [bottom - 0.05 * (top - bottom), top + 0.05 * (top - bottom)] : undefined;
}

// A triangle where a curve first leaves the chart at the top or the bottom, and a cross where its run diverged.
function marksOf(band, [bottom, top], isLog) {
  const [run] = band.runs, { steps, mean } = band.whole, marks = [];
  const mark = (step, symbol, text) => marks.push({
    x: [band.placeOf(step)], y: [symbol === "triangle-down" ? 0 : 1], yaxis: "y2", meta: run.id, mode: "markers", showlegend: false,
    cliponaxis: false, marker: { color: band.style.color, symbol, size: 10 }, hovertemplate: `${plain(band.label)}<br>${text}<extra></extra>` });
  // The points have the extremes, so they tell whether to search all rows in view.
  const firstRow = (test) => {
    if (!band.mean.some(test)) return -1;
    const start = firstRowFrom(steps, band.span[0]), found = mean.subarray(start, lastRowUpTo(steps, band.span[1]) + 1).findIndex(test);
    return found < 0 ? -1 : start + found;
  };
  const at = (row) => `${band.curves.some(isReduced) ? "by" : "at"} step ${steps[row]}`;
  const [least, peak] = endsOf(band.mean.filter(Number.isFinite));
  const above = firstRow((value) => Number.isFinite(value) && value > top);
  const below = firstRow((value) => Number.isFinite(value) && (value < bottom || (isLog && value <= 0)));
  const bad = firstRow((value) => !Number.isFinite(value));
  if (above >= 0) mark(steps[above], "triangle-up", `leaves the chart ${at(above)}, and reaches ${shown(peak)}`);
  if (below >= 0) {
    mark(steps[below], "triangle-down", isLog && mean[below] <= 0 ? `${shown(mean[below])} ${at(below)}, which a log scale cannot show`
      : `leaves the chart ${at(below)}, and falls to ${shown(least)}`);
  }
  if (bad >= 0) mark(steps[bad], "x", `${mean[bad]} ${at(bad)}`);
  else if (run.status === "diverged") mark(run.step, "x", `diverged at step ${run.step}`);
  return marks;
}

// The part of the x axis to show, or undefined for all of it.
function xRangeOf(id, bands, placeOf, isLogX) {
  const focus = placeOf && focusFor(id);
  const showsAnything = focus && bands.some(({ whole }) => firstRowFrom(whole.steps, focus[0]) <= lastRowUpTo(whole.steps, focus[1]));
  const range = zoomOf(id, "x") ?? (showsAnything ? focus.map(placeOf) : undefined);
  if (!range || !isLogX || range[0] > 0) return range;
  return range[1] > 1 ? [1, range[1]] : undefined;
}

function drawCurveChart(id, tag, wholeBands, { isLog, isLogX = false, axis, onsets }) {
  const chosen = chosenRun(), placeOf = wholeBands.find((band) => band.runs.includes(chosen))?.placeOf;
  const xRange = xRangeOf(id, wholeBands, placeOf, isLogX), bands = inView(id, wholeBands, xRange, { isLog, isLogX });
  const range = onAxis(zoomOf(id, "y"), isLog) ?? fittedRange(bands, isLog);
  const edges = range?.map((end) => (isLog ? 10 ** end : end)) ?? [-Infinity, Infinity];
  const drawn = bands.filter((band) => band.x.length);
  const lines = drawn.map(({ x, mean, counts, label, runs, style }) => ({
    x, y: drawableOrNull(mean, isLog), customdata: counts,
    name: plain(label), meta: runs[0].id, showlegend: true, mode: x.length < 12 ? "lines+markers" : "lines", marker: { size: 5 },
    line: { ...style, width: drawn.length > 1 && runs.includes(chosen) ? 2.4 : 1.5 },
    hovertemplate: `${plain(label)}<br>${AXES.get(axis)} %{x:,}: %{y:.4~g}${counts ? ", n=%{customdata}" : ""}<extra></extra>`,
  }));
  const areas = drawn.filter((band) => band.counts).map((band) => bandTrace(band.x, band, band.style.color));
  const remarks = [
    areas.length && `mean ± standard deviation over ${averagedInWords()}`,
    bands[0]?.smoothing && `smoothed by ${bands[0].smoothing}`,
    bands.some((band) => band.curves.some(isReduced)) && "some of the rows",
  ].filter(Boolean);
  const onClick = (point) => point.data.meta && chooseRun(point.data.meta, { scroll: false });
  plot(id, [...areas, ...lines, ...bands.flatMap((band) => marksOf(band, edges, isLog))], {
    height: 320, margin: { l: 60, r: 10, t: 30, b: 40 },
    xaxis: { ...GRID, title: { text: AXES.get(axis) }, type: isLogX ? "log" : "linear", range: onAxis(xRange, isLogX),
      exponentformat: "SI", dtick: isLogX && spansDecades(lines.flatMap((line) => line.x), 3) ? 1 : undefined }, // Or the labels collide.
    yaxis: valueAxis(tag, isLog, range), yaxis2: EDGE_AXIS,
    shapes: placeOf ? onsets.map((step) => ({ ...onsetLine(placeOf(step)), layer: "below" })) : [],
  }, { name: [tag, DATA.title, ...remarks].join(", "), onClick });
}

function curveMarksInWords(ids) {
  return marksInWords(CURVE_MARK_MEANINGS, ids.flatMap((id) => $(id).data ?? []).map((trace) => trace.marker?.symbol));
}
