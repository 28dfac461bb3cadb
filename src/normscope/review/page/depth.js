// A collection against depth, for all drawn runs at one step. Layers that only some runs have are kept.

// The last logged value up to `step`, unless the curve ended before it.
function valueAt(curve, step) {
  if (!curve || step < curve.steps[0] || step > curve.steps.at(-1)) return undefined;
  return curve.values[curve.steps.findLastIndex((logged) => logged <= step)];
}

// By default, the last step that all finished runs have reached, or else all that did not fail.
function chosenStep(curvesByRun) {
  const stepsOf = (curves) => unique(curves.map((curve) => curve.steps)).flat();
  const steps = unique([...curvesByRun.values()].flatMap(stepsOf)).sort(ascending);
  const sound = [...curvesByRun].filter(([run, curves]) => !run.hasFailed && curves.length);
  const finished = sound.filter(([run]) => run.status === "finished");
  const ends = (finished.length ? finished : sound).map(([, curves]) => endsOf(stepsOf(curves))[1]);
  const asked = Number(view["depth-step"] ?? endsOf(ends)[0]);
  const place = Math.max(steps.findLastIndex((step) => step <= asked), 0), slider = $("depth-step");
  Object.assign(slider, { max: steps.length - 1, value: place, oninput: () => change({ "depth-step": steps[slider.value] }) });
  fill("depth-step-value", String(steps[place] ?? ""));
  return steps[place];
}

function drawDepth() {
  const drawn = drawnRuns(), id = "depth-chart";
  const collection = tabs("depth-tabs", "depth-collection", collectionsOf(drawn).filter((name) => name !== "losses"), "norms",
    { leading: DATA.leading, resets: [...zoomKeys(id), "depth-log"] });
  const runs = drawn.filter((run) => run.layers.has(collection)), all = layersOf(runs, collection);
  const hasBiases = checkBox("depth-biases", false, [`${id}-y`]) || all.every(isOffset);
  $("depth-biases").parentElement.hidden = !all.some(isOffset);
  const names = all.filter((name) => hasBiases || !isOffset(name)), tags = tagsIn(collection, names);
  const isJoined = checkBox("depth-mean", hasSeeds(RUNS));
  if (!isLoaded(runs, tags)) return false;
  const step = chosenStep(new Map(runs.map((run) => [run, tags.map((tag) => curveOf(run, tag)).filter(Boolean)])));
  const profiles = new Map(runs.map((run) => {
    const values = tags.map((tag) => valueAt(curveOf(run, tag), step));
    const rows = [...values.keys()].filter((row) => values[row] !== undefined);
    return [run, { steps: rows, values: rows.map((row) => values[row]) }];
  }));
  const absent = runs.filter((run) => !profiles.get(run).steps.length);
  const bands = seriesOf(runs.filter((run) => !absent.includes(run)), isJoined)
    .map((one) => ({ ...one, ...overSeeds(one.runs.map((run) => profiles.get(run))) }));
  const isWide = !DATA.linear.includes(collection) && spansDecades(bands.flatMap((band) => band.mean), 1);
  const isLog = checkBox("depth-log", isWide, [`${id}-x`]);
  drawLegend("depth-legend", bands);
  const nonFinite = bands.filter((band) => !band.mean.every(Number.isFinite)).map((band) => band.label);
  const zeros = isLog ? unique(bands.flatMap((band) => band.steps.filter((row, i) => band.mean[i] === 0))).map((row) => names[row]) : [];
  fill("depth-hint", bands.length ? "A point is a layer, and a band one standard deviation over seeds. " : "No drawn run has logged its layers. ",
    absent.length ? `No values at step ${step}: ${someOf(absent.map((run) => run.label))}. ` : "",
    zeros.length ? `Zero, which a log scale cannot show: ${someOf(zeros)}. ` : "",
    nonFinite.length ? `Not finite in some layers: ${someOf(nonFinite)}.` : "");
  if (!bands.length) return clearPlot(id);
  const placesOf = (band) => band.steps.map((row) => plain(names[row]));
  const lines = bands.map((band) => ({
    x: finiteOrNull(band.mean).map((value) => (isLog && value === 0 ? null : value)), y: placesOf(band), name: plain(band.label), meta: band.runs[0].id, showlegend: true,
    mode: "lines+markers", line: { ...band.style, width: 1.5 }, marker: { size: 6 },
    hovertemplate: `${plain(band.label)}<br>%{y}: %{x:.4~g}<extra></extra>`,
  }));
  const areas = bands.filter((band) => band.counts).map((band) => bandTrace(placesOf(band), band, band.style.color, true));
  return plot(id, [...areas, ...lines], {
    font: { ...FONT, size: 11 }, height: heightFor(names), margin: { l: 10, r: 10, t: 24, b: 40 },
    xaxis: { ...GRID, title: { text: `${plain(meaningOf(collection))} at step ${step}` }, type: isLog ? "log" : "linear", range: zoomOf(id, "x") },
    yaxis: { ...layerAxis(id, names), gridcolor: GRID.gridcolor },
  }, { name: `${collection} against depth at step ${step}, ${DATA.title}` });
}
