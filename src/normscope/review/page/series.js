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
function smoothed({ steps, values }, weight) {
  let total = 0, mass = 0;
  return { steps, values: Array.from(values, (value) => {
    if (!Number.isFinite(value)) return value;
    [total, mass] = [weight * total + value, weight * mass + 1];
    return total / mass;
  }) };
}

// The mean at each step that any seed logged, and one standard deviation to either side of it.
// Below positive values the band ends at the smallest of them, if it would otherwise pass zero.
function overSeeds(curves) {
  if (curves.length === 1) {
    const mean = Array.from(curves[0].values);
    return { steps: curves[0].steps, mean, low: mean, high: mean };
  }
  const byStep = new Map();
  for (const { steps, values } of curves) {
    steps.forEach((step, i) => byStep.set(step, [...(byStep.get(step) ?? []), values[i]]));
  }
  const band = { steps: [...byStep.keys()].sort(ascending), mean: [], low: [], high: [], counts: [] };
  for (const values of band.steps.map((step) => byStep.get(step))) {
    const mean = meanOf(values), spread = spreadOf(values), least = Math.min(...values);
    band.mean.push(mean);
    band.low.push(mean <= spread && least > 0 ? least : mean - spread);
    band.high.push(mean + spread);
    band.counts.push(values.length);
  }
  return band;
}

function spansDecades(values, decades) {
  const [low, high] = endsOf(values.filter((value) => Number.isFinite(value) && value));
  return low > 0 && high > 10 ** decades * low;
}
