// A collection against depth, for all drawn runs at one step. Layers that only some runs have are kept.

// The last logged value up to `step`, unless the curve ended before it.
function valueAt(curve, step) {
  if (!curve || step < curve.steps[0] || step > curve.steps.at(-1)) return undefined;
  return curve.values[lastRowUpTo(curve.steps, step)];
}

// The `steps` to choose from, the `step` up to the one `asked` for, and for each run the `values` of those `rows` of `tags` that it has.
// By default, it is the last step that all finished runs have reached, or else all that did not fail. As in page_data/depth.py.
function heldProfiles(runs, tags, asked) {
  isLoaded(runs, tags);
  const curves = runs.map((run) => tags.map((tag) => curveOf(run, tag))), all = curves.flat().filter(Boolean);
  const steps = unlessChanged("depth steps", all, () => {
    const byEnds = Map.groupBy(all.filter(isReduced), (curve) => curve.ends);
    const reduced = [...byEnds].map(([ends, [curve]]) => ({ ...curve, steps: ends }));
    return mapStepsOf(all).filter((step) => reduced.every((curve) => holdsRowsAt(curve, step, false)));
  });
  const ends = runs.map((run, i) => ({ run, end: endsOf(curves[i].map((curve) => curve?.steps.at(-1)))[1] }))
    .filter(({ run, end }) => !run.hasFailed && Number.isFinite(end));
  const finished = ends.filter(({ run }) => run.status === "finished");
  const [commonEnd] = endsOf((finished.length ? finished : ends).map(({ end }) => end));
  const step = steps[Math.max(lastRowUpTo(steps, asked ?? commonEnd), 0)];
  const profiles = curves.map((own) => {
    const values = own.map((curve) => valueAt(curve, step)), rows = [...values.keys()].filter((row) => values[row] !== undefined);
    return { rows, values: rows.map((row) => values[row]) };
  });
  return { steps, step, profiles, note: reducedNote(all, "these curves", "The slider offers only the steps that it holds of all runs.") };
}

// The same from Python, or undefined until it has come.
function askedProfiles(runs, tags, asked) {
  const answer = answerTo("depth", [runs], { tags, step: asked });
  return answer && { steps: stepsIn(answer.steps), step: answer.step, note: "",
    profiles: answer.profiles.map(({ rows, values }) => ({ rows, values: floatsIn(values) })) };
}

function drawStepSlider(steps, step) {
  const slider = $("depth-step");
  slider.max = steps.length - 1;
  slider.value = lastRowUpTo(steps, step);
  slider.oninput = () => change({ "depth-step": steps[slider.value] });
  fill("depth-step-value", String(step ?? ""));
}

function drawDepth() {
  const drawn = drawnRuns(), id = "depth-chart";
  const collection = tabs("depth-tabs", "depth-collection", collectionsOf(drawn).filter((name) => name !== "losses"), "norms",
    { leading: DATA.leading, resets: [...zoomKeys(id), "depth-log"] });
  const runs = drawn.filter((run) => run.layers.has(collection)), all = layersOf(runs, collection);
  const hasBiases = checkBox("depth-biases", false, [`${id}-y`]) || all.every(isOffset);
  $("depth-biases").parentElement.hidden = !all.some(isOffset);
  const names = all.filter((name) => hasBiases || !isOffset(name)), tags = tagsIn(collection, names);
  const isJoined = checkBox("depth-mean", hasSeeds(RUNS), [`${id}-x`]);
  fill("depth-mean-over", averagedInWords());
  const asked = Number.isFinite(Number(view["depth-step"])) ? Number(view["depth-step"]) : null;
  const found = (EMBEDDED || !runs.length ? heldProfiles : askedProfiles)(runs, tags, asked);
  if (found?.profiles.length !== runs.length) return false; // A run may have gone since the overview.
  const { step } = found, profiles = new Map(found.profiles.map(({ rows, values }, i) => [runs[i], { steps: rows, values }]));
  drawStepSlider(found.steps, step);
  const absent = runs.filter((run) => !profiles.get(run).steps.length);
  const bands = seriesOf(runs.filter((run) => !absent.includes(run)), isJoined)
    .map((one) => ({ ...one, ...overSeeds(one.runs.map((run) => profiles.get(run))) }))
    .map((band) => ({ ...band, steps: [...band.steps], mean: [...band.mean] }));
  const isWide = !DATA.linear.includes(collection) && spansDecades(bands.flatMap((band) => band.mean), 1);
  const isLog = checkBox("depth-log", isWide, [`${id}-x`]);
  drawLegend("depth-legend", bands);
  const nonFinite = bands.filter((band) => !band.mean.every(Number.isFinite)).map((band) => band.label);
  const zeros = isLog ? unique(bands.flatMap((band) => band.steps.filter((row, i) => band.mean[i] <= 0))).map((row) => names[row]) : [];
  const meaning = `A point is a layer, and a band one standard deviation over ${averagedInWords()}. `;
  fill("depth-hint", bands.length ? meaning : "No drawn run has logged its layers. ",
    absent.length ? `No values at step ${step}: ${someOf(absent.map((run) => run.label))}. ` : "",
    zeros.length ? `Zero or less, which a log scale cannot show: ${someOf(zeros)}. ` : "",
    nonFinite.length ? `Not finite in some layers: ${someOf(nonFinite)}.` : "", found.note);
  return bands.length ? drawDepthChart(id, bands, names, { collection, step, isLog }) : clearPlot(id);
}

// A band's `steps` are indices into `names`.
function drawDepthChart(id, bands, names, { collection, step, isLog }) {
  const placesOf = (band) => band.steps.map((row) => plain(names[row]));
  const lines = bands.map((band) => ({
    x: drawableOrNull(band.mean, isLog), y: placesOf(band), name: plain(band.label), meta: band.runs[0].id, showlegend: true,
    mode: "lines+markers", line: { ...band.style, width: 1.5 }, marker: { size: 6 },
    hovertemplate: `${plain(band.label)}<br>%{y}: %{x:.4~g}<extra></extra>`,
  }));
  const areas = bands.filter((band) => band.counts).map((band) => bandTrace(placesOf(band), band, band.style.color, true));
  const title = { text: `${plain(meaningOf(collection))} at step ${step}` };
  const remark = areas.length ? `, mean ± standard deviation over ${averagedInWords()}` : "";
  plot(id, [...areas, ...lines], {
    font: { ...FONT, size: 11 }, height: heightFor(names), margin: { l: 10, r: 10, t: 24, b: 40 },
    xaxis: { ...GRID, title, type: isLog ? "log" : "linear", range: onAxis(zoomOf(id, "x"), isLog) },
    yaxis: layerAxis(id, names),
  }, { name: `${collection} against depth at step ${step}, ${DATA.title}${remark}` });
}
