// Two charts, each with one tag of all drawn runs.

const SAME_PACE = 1.05; // As a factor. A fold's last batch may be smaller than another's.
const MANY_RUNS = 12; // With more, seeds are joined unless the user says otherwise.
const NOISE_SCALE = "gradient_noise/global";

function chosenTag(side, fallback) {
  const tags = DATA.tags.filter((tag) => tag !== EXAMPLES);
  return tagMenu(`tag-${side}`, `search-${side}`, tags, fallback, [`chart-${side}-y`, `log-${side}`]);
}

// A mean may jump where one of its seeds ends.
function fewerSeedsNote(bands) {
  const firstEnds = new Map();
  for (const { label, curves } of bands) {
    const [first, last] = endsOf(curves.map((curve) => curve.steps.at(-1)));
    if (first < last && !firstEnds.has(label)) firstEnds.set(label, first);
  }
  const uneven = [...firstEnds].map(([label, step]) => `${label} after step ${step}`);
  return uneven.length ? `Some seeds end early, and the mean goes on with the others: ${someOf(uneven, 3)}. ` : "";
}

// A mean is taken at each step, so it has a place among the examples only if its runs have then seen equally many.
function keepPace(runs) {
  const curves = runs.map((run) => curveOf(run, EXAMPLES)).filter(Boolean);
  const [step] = endsOf(curves.map((curve) => curve.steps.at(-1)));
  const [least, most] = endsOf(curves.map((curve) => interpolated(step, curve.steps, curve.values)));
  return most <= SAME_PACE * least;
}

function drawCurves() {
  const runs = drawnRuns(), monitor = RUNS.map((run) => run.monitor).find((tag) => DATA.tags.includes(tag));
  const tags = { left: chosenTag("left", "losses/total"), right: chosenTag("right", monitor ?? "gradients/global") };
  $("show-noise").hidden = !DATA.tags.includes(NOISE_SCALE) || Object.values(tags).includes(NOISE_SCALE);
  $("show-noise").onclick = () => change({ "tag-right": NOISE_SCALE, ...cleared(["search-right", "log-right", "chart-right-y"]) }, { isStep: true });
  const yZooms = ["chart-left-y", "chart-right-y"]; // A mean or a smoothed curve may lie outside them.
  const isJoined = checkBox("mean", RUNS.length > MANY_RUNS && hasSeeds(RUNS), yZooms), isLogX = checkBox("log-x");
  fill("mean-over", averagedInWords());
  const axes = [...AXES].filter(([name]) => name === "step" || DATA.tags.includes(name));
  const axis = menu("axis", axes, "step", (name) => change({ axis: name, "chart-left-x": null, "chart-right-x": null }));
  $("smoothing").value = view.smoothing ?? 0; // The control holds it to its range.
  $("smoothing").oninput = () => change({ smoothing: $("smoothing").value, ...cleared(yZooms) });
  const smoothing = Number($("smoothing").value);
  fill("smoothing-value", String(smoothing));
  if (!isLoaded(runs, [tags.left, tags.right, axis])) return false;
  const joined = seriesOf(runs, isJoined), apart = axis === "step" ? [] : joined.filter((one) => !keepPace(one.runs));
  const series = joined.flatMap((one) => (apart.includes(one) ? seriesOf(one.runs, false) : [one]));
  const drawn = [];
  for (const [side, tag] of Object.entries(tags)) {
    const id = `chart-${side}`;
    if (!tag) {
      clearPlot(id);
      continue;
    }
    const bands = bandsOf(id, series, tag, smoothing, axis), isLog = checkBox(`log-${side}`, wantsLog(bands), [`${id}-y`]);
    const onsets = chosenRun().findings.filter((finding) => finding.tag === tag || finding === chosenFinding())
      .filter((finding) => !finding.whole_run).map((finding) => finding.step);
    drawCurveChart(id, tag, bands, { isLog, isLogX, axis, onsets });
    drawn.push({ tag, bands, curves: bands.flatMap((band) => band.curves) });
  }
  const reduced = drawn.filter(({ curves }) => curves.some(isReduced));
  const notes = [fewerSeedsNote(drawn.flatMap(({ bands }) => bands)), reducedNote(reduced.flatMap(({ curves }) => curves),
    unique(reduced.map(({ tag }) => tag)).join(" and "), "Such a curve is drawn without smoothing, and its mean over seeds can miss a spike.")];
  drawLegend("legend", series);
  const unplaced = axis === "step" ? [] : runs.filter((run) => run.tags.size && !run.tags.has(axis));
  return fill("curves-hint", curveMarksInWords(["chart-left", "chart-right"]), ...notes,
    apart.length ? `No mean, since their runs see different numbers of examples in a step: ${someOf(apart.map((one) => one.label), 3)}. ` : "",
    unplaced.length ? `Left out, since they did not log the examples: ${someOf(unplaced.map((run) => run.id))}.` : "");
}
