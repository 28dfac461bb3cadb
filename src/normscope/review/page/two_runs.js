// Two runs: the first step and layer at which their norms differ, how many follow, and what only one has.

const TOLERANCES = [["1", "nothing"], ["1.01", "1%"], ["1.1", "10%"], ["2", "2 times"], ["10", "10 times"]];
// Within a step, causes come before effects: activations forwards, gradients backwards, the update.
const CAUSAL_ORDER = ["norms", "gradients", "updates", "weights"];

const sharesLayers = (a, b) => CAUSAL_ORDER.some((collection) =>
  a.layers.get(collection)?.some((name) => b.tags.has(`${collection}/${name}`)));
const peersOf = (run) => RUNS.filter((other) => other !== run && sharesLayers(run, other));

// The run that shares the most settings, and one that finished if there is a choice.
function nearestPeer(run) {
  const { columns, rows } = DATA.tables.runs;
  const distance = (other) => (other.status !== "finished") / 2 + columns.reduce((sum, column, c) =>
    sum + (column.role === "setting" && !column.extra && rows[run.index][c] !== rows[other.index][c])
      * (column.name === "seed" ? 1.75 : 1), 0);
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
  const options = (runs) => runs.map((run) => [run.id, run.label]);
  const choose = () => change({ first: $("first").value, second: $("second").value, "two-runs-map-y": null });
  const first = runWithId(menu("first", options(candidates), preferred && nearestPeer(preferred).id, choose));
  const fallback = first && (first !== preferred && sharesLayers(first, preferred) ? preferred : nearestPeer(first));
  return [first, runWithId(menu("second", options(first ? peersOf(first) : []), fallback?.id, choose))];
}

// Each curve that both runs have, with its ratio at the steps that both logged, and where it first parts.
function sharedCurves(first, second, tolerance) {
  return CAUSAL_ORDER.flatMap((collection) => {
    const names = layersOf([first], collection).filter((name) => second.tags.has(`${collection}/${name}`));
    return (collection === "gradients" ? names.reverse() : names).map((name) => {
      const tag = `${collection}/${name}`, [a, b] = [first, second].map((run) => byStep(curveOf(run, tag)));
      const ratios = new Map([...a.keys()].filter((step) => b.has(step)).map((step) => [step, ratioOf(a.get(step), b.get(step))]));
      const step = [...ratios].find(([, ratio]) => !(ratio <= tolerance && ratio >= 1 / tolerance))?.[0];
      return { collection, name, tag, ratios, step, values: [a.get(step), b.get(step)] };
    });
  }).filter((curve) => curve.ratios.size);
}

function differenceInWords(shared, found) {
  if (!shared.length) return ["They logged no step in common."];
  const last = endsOf(shared.map((curve) => [...curve.ratios.keys()].at(-1)))[1];
  if (!found) return [`They agree in every layer up to step ${last}, in ${counted(shared.length, "shared curve")}.`];
  const parted = shared.filter((curve) => curve.step !== undefined), atOnce = parted.filter((curve) => curve.step === found.step);
  const later = parted.length > atOnce.length ? `, and ${parted.length} by step ${last}` : "";
  return ["They first part ways at ", bold(`step ${found.step}`), ", in ", bold(found.tag), `: ${found.values.map((v) => shown(v)).join(" against ")}. `,
    bold(`${atOnce.length} of ${shared.length}`), ` shared curves part at that step${later}.`];
}

function drawTwoRuns() {
  const [first, second] = chosenPair(), tolerance = Number(menu("tolerance", TOLERANCES, "1.01"));
  if (!second) {
    fill("verdict", "This needs two runs with a layer in common that logged their norms.");
    fill("two-runs-tabs");
    fill("two-runs-hint");
    return clearPlot("two-runs-map");
  }
  const pair = [first, second], tags = CAUSAL_ORDER.flatMap((name) => tagsIn(name, layersOf(pair, name)));
  if (!isLoaded(pair, tags)) return false;
  const shared = sharedCurves(first, second, tolerance);
  const [found] = shared.filter((curve) => curve.step !== undefined).sort((a, b) => a.step - b.step);
  const only = [tags.filter((tag) => !second.tags.has(tag)), tags.filter((tag) => !first.tags.has(tag))], sides = ["first", "second"];
  fill("verdict", ...differenceInWords(shared, found),
    ...only.flatMap((own, side) => (own.length ? [` Only the ${sides[side]} has `, bold(someOf(own)), "."] : [])));
  const offered = DATA.leading.filter((name) => shared.some((curve) => curve.collection === name));
  const collection = tabs("two-runs-tabs", "two-runs-collection", offered, found?.collection, { resets: ["two-runs-map-y"] });
  const ratios = new Map(shared.filter((curve) => curve.collection === collection).map((curve) => [curve.name, curve.ratios]));
  if (!ratios.size) {
    fill("two-runs-hint");
    return clearPlot("two-runs-map");
  }
  const names = layersOf(pair, collection), steps = unique([...ratios.values()].flatMap((own) => [...own.keys()])).sort(ascending);
  const bands = [["#cfe8d5", "Green"], ["#e3d3f2", "Violet"]].map(([color, word], side) => ({
    color, label: `only in the ${sides[side]} run`, words: `${word} rows are only in the ${sides[side]} run.`,
    names: names.filter((name) => only[side].includes(`${collection}/${name}`)) }));
  const colours = drawHeatMap("two-runs-map", names, steps, names.map((name) => steps.map((step) => ratios.get(name)?.get(step))), {
    scale: "ratio", label: "second run over first", name: `${collection}, ${second.label} over ${first.label}`, bands,
    marked: found?.collection === collection ? [found.name] : [], onsets: found ? [found.step] : [] });
  return fill("two-runs-hint", `The map shows the second run over the first. ${colours}`);
}
