// What one line stands for: a run, or the seeds of one setting. As in figures/series.py.

// With `isJoined`, a setting's averaged seeds are one series, and its other runs stand alone.
function seriesOf(runs, isJoined) {
  const logged = runs.filter((run) => run.tags.size);
  const joined = isJoined ? averagedRuns(logged) : [];
  const means = [...Map.groupBy(joined, (run) => run.group)].map(([group, seeds]) =>
    ({ label: `${DATA.groups[group].label} (n=${seeds.length})`, runs: seeds, style: styleOf(seeds[0], true) }));
  const alone = logged.filter((run) => !joined.includes(run)).map((run) => {
    const style = styleOf(run), hasTwin = style.dash === "solid" && joined.some((other) => other.group === run.group);
    return { label: run.label + (run.status === "finished" ? "" : ` (${run.status})`), runs: [run],
      style: hasTwin ? { ...style, dash: "dot" } : style };
  });
  return [...means, ...alone];
}

function drawLegend(id, series) {
  fill(id, ...series.map(({ label, style }) => element("span", {}, swatch(style), label)));
}

const meanOf = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;

// The sample standard deviation, or 0 for one value.
function spreadOf(values) {
  const mean = values[0] + meanOf(values.map((value) => value - values[0])); // Exact if all are equal.
  return Math.sqrt(values.reduce((sum, value) => sum + (value - mean) ** 2, 0) / Math.max(values.length - 1, 1));
}

// TensorBoard's moving average, which is not biased towards zero at the start.
function smoothed(curve, weight) {
  if (!weight) return curve;
  const values = new Float64Array(curve.values);
  let total = 0, mass = 0;
  for (let row = 0; row < values.length; row++) {
    if (!Number.isFinite(values[row])) continue;
    total = weight * total + values[row];
    mass = weight * mass + 1;
    values[row] = total / mass;
  }
  return { steps: curve.steps, values };
}

// A curve at those of `all` steps that lie between its own first and last one, so that a mean does not jump between seeds
// that log at different steps. It is linear between its rows, and keeps the earlier value if one of the two is not finite.
function atSteps(curve, all) {
  if (curve.steps === all) return curve;
  const steps = all.subarray(firstRowFrom(all, curve.steps[0]), lastRowUpTo(all, curve.steps.at(-1)) + 1);
  const values = new Float64Array(steps.length);
  for (let i = 0, row = 0; i < steps.length; i++) {
    while (curve.steps[row + 1] <= steps[i]) row++;
    const share = (steps[i] - curve.steps[row]) / (curve.steps[row + 1] - curve.steps[row]);
    const between = curve.values[row] + share * (curve.values[row + 1] - curve.values[row]);
    values[i] = Number.isFinite(between) ? between : curve.values[row];
  }
  return { steps, values };
}

// Below positive values a band or a bar ends at the `least` of them, if it would otherwise pass zero.
const lowerEndOf = (mean, spread, least) => (mean <= spread && least > 0 ? least : mean - spread);

// The mean at each step that any seed has, and one standard deviation to either side of it. `steps` has those of all curves.
function overSeeds(curves, steps = unionOf(curves.map((curve) => curve.steps))) {
  if (curves.length === 1) return { steps: curves[0].steps, mean: curves[0].values, low: curves[0].values, high: curves[0].values };
  const [mean, squares, least, low, high] = Array.from({ length: 5 }, () => new Float64Array(steps.length));
  const counts = new Uint32Array(steps.length);
  const forEachValue = (visit) => curves.forEach((curve) => {
    for (let row = 0, i = 0; row < curve.steps.length; row++) {
      while (steps[i] < curve.steps[row]) i++;
      visit(curve.values[row], i);
    }
  });
  forEachValue((value, i) => {
    least[i] = counts[i] ? Math.min(least[i], value) : value;
    mean[i] += value;
    counts[i] += 1;
  });
  for (let i = 0; i < steps.length; i++) mean[i] /= counts[i];
  forEachValue((value, i) => {
    squares[i] += (value - mean[i]) ** 2;
  });
  for (let i = 0; i < steps.length; i++) {
    const spread = Math.sqrt(squares[i] / Math.max(counts[i] - 1, 1));
    low[i] = lowerEndOf(mean[i], spread, least[i]);
    high[i] = mean[i] + spread;
  }
  return { steps, mean, low, high, counts };
}

// The smallest and the largest of the finite values other than zero.
const nonZeroEnds = remembering((values) => {
  let low = Infinity, high = -Infinity;
  for (let row = 0; row < values.length; row++) {
    const value = values[row];
    if (!value || !Number.isFinite(value)) continue;
    if (value < low) low = value;
    if (value > high) high = value;
  }
  return [low, high];
});

function spansDecades(values, decades) {
  const [low, high] = nonZeroEnds(values);
  return low > 0 && high > 10 ** decades * low;
}
