// Inside one run: its verdict, a layer-by-step map of each collection, and one row's curve.

// By default, the run most in need of a look.
function chosenRun() {
  const drawn = drawnRuns(), candidates = failedFirst().filter((run) => !drawn.length || drawn.includes(run));
  const neediest = candidates.find((run) => run.findings.length) ?? candidates.find((run) => !run.hasFailed && run.tags.size) ?? candidates[0];
  return runWithId(choice("run", RUNS.map((run) => run.id), neediest.id));
}

function chooseRun(id, { scroll = true } = {}) {
  const isAlike = runWithId(id).layout === chosenRun().layout;
  change({ run: id, finding: null, "chart-row-y": null, ...(!isAlike && { "heat-map-y": null }) }, { isStep: true });
  if (scroll) showSection("inside");
}

function drawInside() {
  const run = chosenRun();
  showMenu("run", RUNS.map(({ id, label }) => [id, label]), run.id, (id) => chooseRun(id, { scroll: false }));
  fill("run-status", statusBadge(run.status, run.status === "running" ? `running, at step ${run.step}` : run.status),
    ...(run.tags.size && !run.findings.length ? [statusBadge("finished", "no findings")] : []));
  drawVerdict(run);
  const finding = chosenFinding() ?? run.findings[0], collections = collectionsOf([run]);
  const ofFinding = DATA.leading.find((name) => finding?.tag?.startsWith(`${name}/`));
  const collection = tabs("collection-tabs", "collection", collections, ofFinding,
    { leading: DATA.leading, resets: ["heat-map-y", "chart-row-y", "row"] });
  const names = namesMatching(textBox("layer-filter", ["heat-map-y"]), layersOf([run], collection));
  const isRelative = checkBox("relative"), tags = tagsIn(collection, names);
  const row = [view.row, finding?.tag].find((tag) => run.tags.has(tag) && (tags.includes(tag) || chosenFinding()))
    ?? ["losses/total", tags[0]].find((tag) => run.tags.has(tag));
  if (!isLoaded([run], [...tags, row, "losses/total"])) return false;
  const onsets = finding && !finding.whole_run ? [finding.step] : [];
  if (row) {
    const series = [{ label: run.label, runs: [run], style: { color: PALETTE[0], dash: "solid" } }];
    const bands = bandsOf(series, row, 0, "step");
    drawCurveChart("chart-row", row, bands, { isLog: wantsLog(bands), axis: "step", onsets });
  } else clearPlot("chart-row");
  if (names.length) return drawLayerMap(run, collection, names, { isRelative, onsets, finding });
  fill("heat-hint", collections.length ? "No layer matches the filter." : "This run has logged no layers.");
  return clearPlot("heat-map");
}

function drawLayerMap(run, collection, names, { isRelative, onsets, finding }) {
  const curves = tagsIn(collection, names).map((tag) => byStep(curveOf(run, tag)));
  const steps = unique(curves.flatMap((curve) => [...curve.keys()])).sort(ascending);
  const values = curves.map((curve) => {
    const base = isRelative ? [...curve.values()].find((value) => value && Number.isFinite(value)) ?? 1 : 1;
    return steps.map((step) => (curve.has(step) ? curve.get(step) / base : undefined));
  });
  const isSigned = values.some((row) => row.some((value) => value < 0));
  const scale = isSigned ? "linear" : isRelative ? "ratio" : DATA.linear.includes(collection) ? "linear" : "log";
  const within = (name, place) => `${name}/`.startsWith(`${place}/`);
  const colours = drawHeatMap("heat-map", names, steps, values, {
    scale, onsets, focus: focusFor("heat-map"), name: `${collection} in ${run.label}`,
    label: meaningOf(collection) + (isRelative ? ", over its first value" : ""),
    marked: names.filter((name) => finding && (within(name, finding.where) || finding.tag === `${collection}/${name}`)),
    onClick: (point) => change({ row: `${collection}/${names[point.pointIndex[0]]}`, "chart-row-y": null }),
  });
  fill("heat-hint", `Click a row for its curve. ${colours}`, onsets.length ? " The dashed line is where the finding begins." : "");
}
