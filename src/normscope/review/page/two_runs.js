// Two runs: the first step and layer at which their norms differ, from layer_comparison.py, and a map of their ratios.

// The cells without a ratio; see `ratioOf`.
const ONE_SIDED = [
  { color: "not-finite", words: "Red is not finite in one run.", test: Number.isNaN },
  { color: "muted", words: "Grey is zero in one run.", test: (ratio) => ratio <= 0 || ratio === Infinity },
];

const sharesLayers = (a, b) => DATA.leading.some((collection) =>
  a.layers.get(collection)?.some((name) => b.tags.has(`${collection}/${name}`)));
const peersOf = (run) => RUNS.filter((other) => other !== run && sharesLayers(run, other));

// The run that shares the most settings, and one that finished if there is a choice.
function nearestPeer(run) {
  const keys = chosenKeys();
  const distance = (other) => {
    const differing = keys.filter((key) => cellOf(run, key) !== cellOf(other, key));
    // Another seed changes every layer from the first step on, so it counts for more.
    return differing.length + (differing.includes("seed") ? 0.75 : 0) + (other.status === "finished" ? 0 : 0.5);
  };
  return peersOf(run).map((other) => [distance(other), other]).sort((a, b) => a[0] - b[0])[0]?.[1];
}

// How many times `b` is `a`. Two zeros are alike, and so are two non-finite values.
function ratioOf(a, b) {
  if (!Number.isFinite(a) || !Number.isFinite(b)) return Number.isFinite(a) || Number.isFinite(b) ? NaN : 1;
  return a === b ? 1 : b / a;
}

// Until the user has chosen a pair, it is the chosen run and its nearest peer.
function chosenPair() {
  const candidates = RUNS.filter((run) => RUNS.some((other) => other !== run && sharesLayers(run, other)));
  const preferred = candidates.includes(chosenRun()) ? chosenRun() : candidates[0];
  const choose = () => change({ first: $("first").value, second: $("second").value });
  const first = runWithId(menu("first", runOptions(candidates), preferred && nearestPeer(preferred).id, choose));
  const fallback = first && (first !== preferred && sharesLayers(first, preferred) ? preferred : nearestPeer(first));
  return [first, runWithId(menu("second", runOptions(first ? peersOf(first) : []), fallback?.id, choose))];
}

// Python compares them in the order of the table. Null if the file does not hold the pair.
function comparisonOf(pair, tolerance) {
  const [a, b] = pair.toSorted((x, y) => x.index - y.index);
  const answer = answerTo("two-runs", [[a], [b]]);
  if (!answer) return null;
  const [shared, last, differences] = answer;
  const [step, tag, valueA, valueB, atOnce, ever] = differences[DATA.tolerances.findIndex(([factor]) => factor === tolerance)] ?? [];
  return { shared, last, step, tag, atOnce, ever, values: a === pair[0] ? [valueA, valueB] : [valueB, valueA] };
}

function differenceInWords({ shared, last, step, tag, values, atOnce, ever }) {
  if (!shared) return ["They logged no step in common."];
  if (!tag) return [`They agree in every layer up to step ${last}, in ${counted(shared, "shared curve")}.`];
  const later = ever > atOnce ? `, and ${ever} by step ${last}` : "";
  return ["They first part ways at ", bold(`step ${step}`), ", in ", bold(tag), `: ${values.map((v) => shown(v)).join(" against ")}. `,
    bold(`${atOnce} of ${shared}`), ` shared curves part at that step${later}.`];
}

// At the steps that both have.
function ratioCurve(a, b) {
  const steps = new Float64Array(Math.min(a.steps.length, b.steps.length)), values = new Float64Array(steps.length);
  let count = 0;
  for (let i = 0, j = 0; i < a.steps.length; i++) {
    while (b.steps[j] < a.steps[i]) j++;
    if (b.steps[j] !== a.steps[i]) continue;
    steps[count] = a.steps[i];
    values[count++] = ratioOf(a.values[i], b.values[j]);
  }
  // Of two reduced curves, the one with more steps has the wider stretches.
  const [coarser] = [a, b].filter(isReduced).sort((x, y) => y.ends.at(-1) - x.ends.at(-1));
  const ends = coarser?.ends.slice(0, firstRowFrom(coarser.ends, steps[count - 1]) + 1);
  return count ? { steps: count === a.steps.length ? a.steps : steps.slice(0, count), values: values.subarray(0, count), ends } : undefined;
}

function drawTwoRuns() {
  const pair = chosenPair(), [first, second] = pair, sides = ["first", "second"];
  const tolerance = Number(menu("tolerance", DATA.tolerances.map(([factor, label]) => [String(factor), label]), "1.01"));
  if (!second) {
    fill("verdict", "This needs two runs with a layer in common that logged their norms.");
    fill("two-runs-tabs");
    fill("two-runs-hint");
    return clearPlot("two-runs-map");
  }
  tieZoomTo("two-runs-map", first.id, second.id);
  const tags = DATA.leading.flatMap((name) => tagsIn(name, layersOf(pair, name))), found = comparisonOf(pair, tolerance);
  const offered = DATA.leading.filter((name) => tagsIn(name, layersOf([first], name)).some((tag) => second.tags.has(tag)));
  if (!found && !EMBEDDED) {
    const likely = view["two-runs-collection"] ?? offered[0]; // It is fetched together with the answer, which decides.
    isLoaded(pair, tagsIn(likely, layersOf(pair, likely)));
    return false;
  }
  const collection = tabs("two-runs-tabs", "two-runs-collection", offered, found?.tag?.split("/")[0], { resets: ["two-runs-map-y"] });
  const names = layersOf(pair, collection), mapped = tagsIn(collection, names);
  if (!isLoaded(pair, mapped)) return false;
  const only = [tags.filter((tag) => !second.tags.has(tag)), tags.filter((tag) => !first.tags.has(tag))];
  fill("verdict", ...(found ? differenceInWords(found) : [NOT_IN_THE_FILE]),
    ...only.flatMap((own, side) => (own.length ? [` Only the ${sides[side]} has `, bold(someOf(own)), "."] : [])));
  const curves = mapped.map((tag) => pair.map((run) => curveOf(run, tag)));
  const { ratios, steps } = unlessChanged("ratios", curves.flat(), () => {
    const own = curves.map(([a, b]) => a && b && ratioCurve(withBoundsFor(b, a), withBoundsFor(a, b)));
    return { ratios: own, steps: mapStepsOf(own.filter(Boolean)) };
  });
  if (!steps.length) {
    fill("two-runs-hint");
    return clearPlot("two-runs-map");
  }
  const bands = [["only-first", "Green"], ["only-second", "Violet"]].map(([color, word], side) => ({
    color, label: `only in the ${sides[side]} run`, words: `${word} rows are only in the ${sides[side]} run.`,
    names: names.filter((name) => only[side].includes(`${collection}/${name}`)) }));
  const colours = drawHeatMap("two-runs-map", names, ratios, steps, {
    kinds: ONE_SIDED, scale: "ratio", label: "second run over first", name: `${collection}, ${second.label} over ${first.label}`, bands,
    marked: names.filter((name) => `${collection}/${name}` === found?.tag), onsets: found?.tag ? [found.step] : [] });
  return fill("two-runs-hint", `The map shows the second run over the first. ${colours}`, reducedNote(curves.flat(), "these curves",
    "The map can understate a difference, and miss one that stays within the noise. The sentence above it is from all rows."));
}
