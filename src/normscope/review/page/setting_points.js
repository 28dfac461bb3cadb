// A result against a setting: its points over seeds, and which of them a line joins. As in against_setting.py.

const MOST_SETTING_LINES = 10; // More lines than colours, with hardly a second point in any, are a search.

// Numbers by size, then texts, and then blanks.
function bySettingValue(a, b) {
  const kindOf = (value) => (value === null ? 2 : Number(typeof value === "string"));
  return kindOf(a) - kindOf(b) || (a < b ? -1 : Number(a > b));
}

const bySettingValues = (a, b) => a.map((value, place) => bySettingValue(value, b[place])).find(Boolean) ?? 0;

// Without a step it is the result of that name, or else the curve's last value. Null if the run has none.
function valueAgainstSetting(run, tag, step) {
  const result = cellOf(run, tag), curve = curveOf(run, tag);
  if (step === null && result !== null) return Number(result);
  if (!curve) return null;
  if (step === null) return curve.values.at(-1);
  return curve.steps[0] <= step && step <= run.step ? curve.values[lastRowUpTo(curve.steps, step)] : null;
}

// Of runs that differ only in what is averaged. `known` has their settings, of which a waiting job knows few.
function pointOf(runs, key, tag, step) {
  const known = runs.find((run) => run.tags.size) ?? runs[0], seeds = averagedRuns(runs);
  const point = { known, x: cellOf(known, key), averaged: [], unfinished: [], failed: [] };
  for (const run of runs) {
    const value = valueAgainstSetting(run, tag, step);
    if (run.hasFailed || (value !== null && !Number.isFinite(value))) point.failed.push({ run });
    else if (value !== null && seeds.includes(run) && (run.hasSucceeded || step !== null)) point.averaged.push({ run, value });
    else if (value !== null && !run.hasSucceeded) point.unfinished.push({ run, value });
  }
  const values = point.averaged.map(({ value }) => value);
  return { ...point, values, mean: values.length ? meanOf(values) : null, spread: values.length > 1 ? spreadOf(values) : null };
}

const runsOfPoint = (point) => [...point.averaged, ...point.unfinished, ...point.failed].map(({ run }) => run);

// `keys` are the x key, the second setting and the further ones. A group of seeds falls apart only if one of them is averaged.
function settingPointsOf(runs, keys, tag, step) {
  const placed = runs.filter((run) => cellOf(run, keys[0]) !== null);
  const groups = Map.groupBy(placed, (run) => JSON.stringify([run.group, ...keys.slice(0, 2).map((key) => cellOf(run, key))]));
  const points = [...groups.values()].map((own) => pointOf(own, keys[0], tag, step));
  return points.filter((point) => runsOfPoint(point).length).sort((a, b) => bySettingValue(a.x, b.x));
}

// Most points have a value of their own, with more digits than anyone types.
function areSampled(values) {
  const isDrawn = (value) => typeof value === "number" && !Number.isInteger(value) && !looksTyped(value);
  return unique(values.filter(isDrawn)).length > values.length / 2;
}

// Its numbers go one to one with the x values, as a layer's width does with the model's. Two keys that were sampled only seem to.
function isCoupled(points, key) {
  const values = points.map((point) => cellOf(point.known, key));
  if (!values.every(Number.isFinite) || areSampled(values)) return false;
  const pairs = unique(points.map((point, place) => JSON.stringify([point.x, values[place]]))).length;
  return pairs > 1 && pairs === unique(values).length && pairs === unique(points.map((point) => point.x)).length;
}

// With the coupled keys, which make no lines, and whether it is a scatter, in which at most one setting gives the colours.
function settingLinesOf(points, chosenKeys) {
  const coupled = chosenKeys.slice(1).filter((key) => isCoupled(points, key));
  const allKeys = chosenKeys.filter((key) => !coupled.includes(key));
  const settingsOf = (key) => points.map((point) => cellOf(point.known, key));
  const groupedBy = (keys) => [...Map.groupBy(points, (point) => JSON.stringify(keys.map((key) => cellOf(point.known, key))))];
  let keys = allKeys.slice(1).filter((key) => unique(settingsOf(key)).length > 1);
  const count = groupedBy(keys).length, isSearch = count > MOST_SETTING_LINES && points.length < 1.5 * count;
  const isScatter = isSearch || [allKeys[0], ...keys].some((key) => areSampled(settingsOf(key)));
  const hasFewValues = (key) => unique(settingsOf(key)).length <= MOST_SETTING_LINES && !areSampled(settingsOf(key));
  if (isScatter) keys = keys.filter(hasFewValues).slice(0, 1);
  // In a folder of several sweeps, most keys say again what an earlier one has said.
  keys = keys.filter((key, place) => groupedBy(keys.slice(0, place + 1)).length > groupedBy(keys.slice(0, place)).length);
  const found = groupedBy(keys).map(([text, own]) => ({ values: JSON.parse(text), points: own }))
    .sort((a, b) => bySettingValues(a.values, b.values));
  // Of all runs from the oldest, so that neither a filter nor a new run changes a line's colour.
  const colours = unique(oldestFirst().map((run) => cellOf(run, keys[0])).filter((value) => value !== null));
  const variants = unique(found.map(({ values }) => values.slice(1)).sort(bySettingValues).map((rest) => JSON.stringify(rest)));
  const labelOf = (run) => {
    const own = keys.filter((key) => cellOf(run, key) !== null).map((key) => briefSetting(run, key, allKeys));
    return keys.length && !own.length ? `no ${keys[0]}` : own.join(" ");
  };
  const lines = found.map(({ values: [first, ...rest], points: own }) => ({
    label: labelOf(own[0].known), points: own,
    colour: colours.includes(first) ? colours.indexOf(first) : colours.length, variant: variants.indexOf(JSON.stringify(rest)),
  }));
  return { lines, isScatter, coupled };
}
