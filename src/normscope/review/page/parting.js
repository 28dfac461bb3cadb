// Two runs of one architecture: the first step and layer at which their norms differ.

// Runs have one architecture if they logged the same variables, or else the same activations.
const ARCHITECTURES = RUNS.map((run) => LEADING.slice().reverse()
  .map((collection) => layersOf(run, collection).sort().join("\n")).find(Boolean) ?? "");

const peersOf = (index) => [...RUNS.keys()].filter((other) =>
  other !== index && ARCHITECTURES[index] && ARCHITECTURES[other] === ARCHITECTURES[index]);

// The run that shares the most settings, and one that finished if there is a choice.
function nearestPeer(index) {
  const { columns, rows } = DATA.tables.runs;
  const distance = (other) => (RUNS[other].status !== "finished") / 2 + columns.reduce((sum, column, c) =>
    sum + (column.role === "setting" && !column.extra && rows[index][c] !== rows[other][c])
      * (column.name === "seed" ? 1.75 : 1), 0);
  return peersOf(index).sort((a, b) => distance(a) - distance(b))[0];
}

// How many times `b` is `a`. Two zeros are alike, and so are two non-finite values.
function ratioOf(a, b) {
  if (!Number.isFinite(a) || !Number.isFinite(b)) return Number.isFinite(a) || Number.isFinite(b) ? NaN : 1;
  return a === b ? 1 : b / a;
}

function pairedCurves(first, second, collection) {
  return layersOf(first, collection).flatMap((name) => {
    const [a, b] = [first, second].map((run) => curvesOf(run).get(`${collection}/${name}`));
    return a && b ? [{ name, a: byStep(a), b: byStep(b) }] : [];
  });
}

// Within a step, causes come before effects: activations forwards, gradients backwards, the update.
function firstParting(first, second, tolerance) {
  let found = null, last = null;
  for (const collection of ["norms", "gradients", "updates", "weights"]) {
    const pairs = pairedCurves(first, second, collection);
    for (const { name, a, b } of collection === "gradients" ? pairs.reverse() : pairs) {
      for (const step of [...a.keys()].filter((step) => b.has(step))) {
        last = Math.max(last, step);
        const ratio = ratioOf(a.get(step), b.get(step));
        if (!(ratio <= tolerance && ratio >= 1 / tolerance) && (!found || step < found.step)) {
          found = { step, collection, name, values: [a.get(step), b.get(step)] };
        }
      }
    }
  }
  return { found, last };
}

function choosePair(index) {
  const candidates = [...RUNS.keys()].filter((i) => peersOf(i).length);
  const second = candidates.includes(index) ? index : candidates[0];
  const first = second === undefined ? undefined : nearestPeer(second);
  fillRunSelect("first", candidates, first);
  fillRunSelect("second", first === undefined ? [] : peersOf(first), second);
  drawParting();
}

function drawParting(collection = null) {
  const [first, second] = ["first", "second"].map((id) => RUNS[$(id).value]);
  if (!first || !second) {
    $("verdict").textContent = "This needs two runs of one architecture that logged their norms.";
    return clearPlot("parting-map");
  }
  const { found, last } = firstParting(first, second, Number($("tolerance").value));
  $("verdict").replaceChildren(...(found
    ? ["They first part ways at ", element("b", {}, `step ${found.step}`), ", in ",
      element("b", {}, `${found.collection}/${found.name}`),
      `: ${found.values.map(shown).join(" against ")}. The map shows the second run over the first.`]
    : [last === null ? "They logged no step in common." : `They agree in every layer up to step ${last}.`]));
  const offered = LEADING.filter((name) => pairedCurves(first, second, name).length);
  collection ??= found?.collection ?? offered[0];
  fillTabs("parting-tabs", offered, collection, drawParting);
  const pairs = pairedCurves(first, second, collection);
  const steps = [...(pairs[0]?.a.keys() ?? [])].filter((step) => pairs[0].b.has(step));
  if (!steps.length) return clearPlot("parting-map");
  const ratios = pairs.map(({ a, b }) => steps.map((step) => ratioOf(a.get(step), b.get(step))));
  drawHeatMap("parting-map", pairs.map((pair) => pair.name), steps, ratios, { scale: "ratio",
    marked: found?.collection === collection ? [found.name] : [], onsets: found ? [found.step] : [] });
}
