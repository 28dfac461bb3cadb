// Inside one run: its verdict, a layer-by-step map of each collection, and one row's curve.

const RUN_CHARTS = ["heat-map", "chart-row"];

// By default, the run most in need of a look.
function chosenRun() {
  const drawn = drawnRuns(), candidates = failedFirst().filter((run) => !drawn.length || drawn.includes(run));
  const neediest = candidates.find((run) => run.findings.length) ?? candidates.find((run) => !run.hasFailed && run.tags.size) ?? candidates[0];
  return runWithId(choice("run", RUNS.map((run) => run.id), neediest.id));
}

function chooseRun(id, { scroll = true } = {}) {
  change({ run: id, finding: null }, { isStep: true });
  if (scroll) showSection("inside");
}

const showRunMenu = (id) => showMenu(id, runOptions(RUNS), chosenRun().id, (run) => chooseRun(run, { scroll: false }));

function drawInside() {
  const run = chosenRun();
  for (const id of RUN_CHARTS) tieZoomTo(id, run.id);
  showRunMenu("run");
  fill("run-status", statusBadge(run.status, run.status === "running" ? `running, at step ${run.step}` : run.status),
    ...(run.tags.size && !run.findings.length ? [statusBadge("finished", "no findings")] : []));
  drawVerdict(run);
  const finding = chosenFinding() ?? run.findings[0], collections = collectionsOf([run]);
  const collection = tabs("collection-tabs", "collection", collections, collectionOfFinding(run, finding),
    { leading: DATA.leading, resets: ["heat-map-y", "chart-row-y", "row"] });
  const names = namesMatching(textBox("layer-filter", ["heat-map-y"]), layersOf([run], collection));
  const isRelative = checkBox("relative"), tags = tagsIn(collection, names);
  const ofFault = finding?.fault ? tagsIn(finding.fault.collection, finding.fault.names) : [];
  const telling = [view.row, ofFault[0], finding?.tag].filter((tag) => tags.includes(tag) || chosenFinding());
  const row = choice("row", [...telling, "losses/total", ...tags].filter((tag) => run.tags.has(tag)));
  if (!isLoaded([run], [...tags, row, "losses/total"])) return false;
  const onsets = finding && !finding.whole_run ? [finding.step] : [];
  if (row) {
    const series = [{ label: run.label, runs: [run], style: { color: paletteColour(0), dash: "solid" } }];
    const bands = bandsOf("chart-row", series, row, 0, "step");
    drawCurveChart("chart-row", row, bands, { isLog: wantsLog(bands), axis: "step", onsets });
  } else clearPlot("chart-row");
  if (names.length) return drawLayerMap(run, collection, names, { isRelative, onsets, finding, row });
  fill("heat-hint", collections.length ? "No layer matches the filter." : "This run has logged no layers.");
  return clearPlot("heat-map");
}

// Over its first value that is finite and not zero.
function relativeCurve(curve) {
  const base = curve.values.find((value) => value && Number.isFinite(value)) ?? 1;
  return { ...curve, values: curve.values.map((value) => value / base) };
}

function drawLayerMap(run, collection, names, { isRelative, onsets, finding, row }) {
  const logged = tagsIn(collection, names).map((tag) => curveOf(run, tag));
  const curves = isRelative ? unlessChanged("relative curves", logged, () => logged.map((curve) => curve && relativeCurve(curve))) : logged;
  const steps = unlessChanged("heat-map steps", logged, () => mapStepsOf(logged.filter(Boolean)));
  if (!steps.length) return clearPlot("heat-map");
  const isSigned = curves.some((curve) => curve && nonZeroEnds(curve.values)[0] < 0);
  const scale = isSigned ? "linear" : isRelative ? "ratio" : DATA.linear.includes(collection) ? "linear" : "log";
  const colours = drawHeatMap("heat-map", names, curves, steps, {
    scale, onsets, marked: namesOfFinding(finding, collection, names), focus: focusFor("heat-map"), name: `${collection} in ${run.label}`,
    label: meaningOf(collection) + (isRelative ? ", over its first value" : ""),
    onClick: (point) => change({ row: `${collection}/${names[point.pointIndex[0]]}`, "chart-row-y": null }),
  });
  const isStandIn = finding?.fault?.collection === collection && finding.fault.is_stand_in;
  return fill("heat-hint", `Click a row for its curve. ${colours} `, onsets.length ? "The dashed line is where the finding begins. " : "",
    isStandIn ? `${finding.where} has no row of its own, so the first row that the non-finite value reached is marked. ` : "",
    curveMarksInWords(["chart-row"]),
    reducedNote([...logged, curveOf(run, row)], "these curves",
      "A column shows the most unusual value of its stretch, and a zoom adds no rows."));
}
