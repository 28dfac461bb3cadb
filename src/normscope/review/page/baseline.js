// Each drawn setting's difference from a baseline, over runs and over test examples. As in baseline.py.

const NO_BASELINE = "none";

// A baseline is a filter, or else this and the id of one of its runs, since a run's name can change when others appear.
const BY_ID = "id:";

const runsOfBaseline = (filter) => (filter.startsWith(BY_ID) ? RUNS.filter((run) => BY_ID + run.id === filter) : runsMatching(filter));

// One for each setting, and one for each value that several settings have. What was chosen stays, even if it is no longer drawn.
function baselineOptions(settings) {
  const known = settings.map((setting) => setting.known), keys = groupKeys().filter((key) => differsAmong(known, key));
  const byValue = (key) => [...Map.groupBy(known, (run) => cellOf(run, key))]
    .filter(([value, runs]) => value !== null && runs.length > 1)
    .map(([value, [run]]) => [`${key}="${String(value).replaceAll('"', "")}"`, `each with ${briefSetting(run, key, keys)}`]);
  const filter = view["baseline-filter"] ?? "", chosen = RUNS.filter((run) => BY_ID + run.id === filter);
  const byGroup = new Map([...known, ...chosen].map((run) => [run.group, [BY_ID + run.id, DATA.groups[run.group].label]]));
  const typed = textOptions([DATA.baseline, chosen.length ? "" : filter].filter(Boolean));
  return [...new Map([...typed, [NO_BASELINE, "none"], ...byGroup.values(), ...keys.flatMap(byValue)])];
}

// For each setting. Of several, it is the one that agrees in what tells those apart.
function baselinesOf(settings, filter) {
  const matched = new Set(runsOfBaseline(filter).map((run) => run.group));
  const chosen = settings.filter(({ known }) => matched.has(known.group));
  const keys = groupKeys().filter((key) => unique(chosen.map(({ known }) => valuesOf(known, [key]))).length > 1);
  return settings.map(({ known }) => chosen.find((one) => valuesOf(one.known, keys) === valuesOf(known, keys)));
}

// Seeds are independent. Any other averaged key, such as the fold, pairs the runs.
function overRuns(sides, result) {
  const runs = sides.flat(), keys = averagedKeys().filter((key) => !SEED_KEYS.includes(key) && differsAmong(runs, key));
  const units = sides.map((side) => Map.groupBy(side, (run) => valuesOf(run, keys)));
  const shared = [...units[0].keys()].filter((values) => units[1].has(values)), hasFolds = keys.includes(FOLD_KEY);
  const hasOtherFolds = hasFolds && unique(runs.map((run) => run.folds)).length > 1;  // The first of 5 is not the first of 10.
  if (keys.length && shared.length && !hasOtherFolds) {
    const folds = hasFolds && (runs[0].folds ?? unique(runs.map((run) => cellOf(run, FOLD_KEY))).length);
    return paired(...units.map((own) => shared.map((values) => meanOf(resultsOf(own.get(values), result)))), folds);
  }
  const found = welch(...sides.map((side) => resultsOf(side, result)));
  return hasFolds ? untested("too few", found.value) : found;
}

// Python's answers for pairs of a setting and its baseline. The tab has none until they have come.
function overExamples(pairs, result) {
  const read = ([method, value, low, high, p]) => ({ method, value: value === null ? null : Number(value), low, high, p });
  if (!result.startsWith("test/") || !pairs.length) return pairs.map(() => untested("no scores"));
  if (!EMBEDDED) {
    const sides = unique(pairs.flat()), options = { result, pairs: pairs.map((pair) => pair.map((one) => sides.indexOf(one))) };
    return answerTo("over-examples", sides.map((one) => one.averaged), options)?.map(read);
  }
  return pairs.map(([own, baseline]) => {
    const heldFor = (first, second) => heldAnswer("over-examples", [first.averaged, second.averaged])?.[result];
    const held = heldFor(own, baseline), swapped = heldFor(baseline, own);
    if (!swapped) return held ? read(held) : untested("not held");
    const found = read(swapped), negated = (value) => value && -value;
    return { ...found, value: negated(found.value), low: negated(found.high), high: negated(found.low) };
  });
}

const differenceColumns = (prefix, first) => [
  { name: `${prefix}difference`, ...first }, { name: `${prefix}low`, role: "spread" }, { name: `${prefix}high`, role: "spread" },
  { name: `${prefix}p`, role: "p", extra: true }, { name: `${prefix}p adjusted`, role: "p", heading: "p" },
  { name: `${prefix}method`, role: "run", extra: true },
];

// `tests` has, for each setting, its difference over runs and that over examples.
function baselineTable(settings, baselines, result, tests) {
  const adjusted = [0, 1].map((family) => holm(tests.map((own) => own[family].p)));
  const columns = [{ name: "role", role: "run", extra: true }, { name: "result", role: "run", extra: true },
    { name: "mean", role: "metric", heading: result }, { name: "std", role: "spread" }, ...countColumns(),
    { name: "baseline", role: "run", extra: true }, ...differenceColumns("", { role: "difference", if_blank: "role" }),
    ...differenceColumns("examples ", { role: "interval", heading: "over examples" })];
  const rows = settings.map((setting, row) => {
    const baseline = baselines[row], role = baseline === setting ? "baseline" : baseline ? null : "no baseline";
    const cells = tests[row].flatMap(({ method, value, low, high, p }, family) => [value, low, high, p, adjusted[family][row], method || null]);
    return { runs: setting.runs, overRuns: { ...tests[row][0], isSignificant: (adjusted[0][row] ?? 1) < LEVEL },
      values: [role, result, ...meanCells(setting.averaged, result), ...countCells(setting.runs), baseline?.label ?? null, ...cells] };
  });
  const methods = DATA.methods.filter(([name]) => tests.flat().some(({ method }) => method === name)).map(([, sentence]) => sentence);
  if (unique(baselines.filter(Boolean)).length > 1) methods.unshift(DATA.severalBaselines);
  return { ...withSettings({ columns, rows }), caption: [DATA.baselineCaption, ...methods].join(" ") };
}

// A difference and its interval beside a line at zero. `ends` are those of the scale.
function intervalCell({ value, low, high, isSignificant }, [least, most], isHigherBetter) {
  const part = (className, from, to = from) => {
    const node = element("span", { className });
    Object.assign(node.style, { left: `${100 * (from - least) / (most - least || 1)}%`, width: `${100 * (to - from) / (most - least || 1)}%` });
    return node;
  };
  const mood = !isSignificant ? "" : value > 0 === isHigherBetter ? "better" : "worse";
  return element("td", { className: `range-bar ${mood}` }, element("div", {}, part("zero", 0),
    ...(low === null ? [] : [part("range", low, high)]), ...(Number.isFinite(value) ? [part("point", value)] : [])));
}

function drawBaselineTable(table, isHigherBetter) {
  const { columns, rows } = table, kept = columnsToRead(table), place = kept.findIndex((c) => columns[c].name === "difference") + 1;
  const ends = endsOf([0, ...rows.flatMap(({ overRuns: { value, low, high } }) => [value, low, high]).filter(Number.isFinite)]);
  const head = kept.map((c) => element("th", { className: columns[c].role }, ...breakable(headingOf(columns[c]))));
  const withBar = (cells, bar) => (place ? cells.toSpliced(place, 0, bar) : cells);
  const lines = rows.map((row) => {
    const cells = kept.map((c) => bodyCell(columns, row.values, c));
    return element("tr", {}, ...withBar(cells, intervalCell(row.overRuns, ends, isHigherBetter)));
  });
  fill("baseline-table", ...tableParts(withBar(head, element("th", {})), lines));
}

function drawNoBaseline(reason) {
  fill("baseline-table");
  fill("baseline-hint", reason);
  $("baseline-exports").hidden = true;
}

function drawBaseline() {
  const drawn = drawnRuns(), results = resultColumns(drawn);
  const settings = [...Map.groupBy(drawn, (run) => run.group)]
    .map(([group, runs]) => ({ ...DATA.groups[group], runs, averaged: countedRuns(runs) }));
  $("baseline").hidden = DATA.groups.length < 2;
  const filter = menu("baseline-filter", baselineOptions(settings), DATA.baseline || NO_BASELINE);
  const leading = DATA.results[0] ?? results.find(({ name, extra }) => !extra && name.startsWith("test/"))?.name;
  const result = menu("baseline-result", textOptions(results.map(({ name }) => name)), leading);
  if (filter === NO_BASELINE) return drawNoBaseline("Choose a baseline to see how far each drawn setting is from it, and how sure that is.");
  const baselines = baselinesOf(settings, filter);
  if (!baselines.some(Boolean)) return drawNoBaseline("The baseline is not among the drawn runs. Change the filter, or choose another.");
  if (!result) return drawNoBaseline("No drawn run has a result yet.");
  const having = (setting) => setting.averaged.filter((run) => cellOf(run, result) !== null);
  const pairs = settings.map((setting, row) => [setting, baselines[row]])
    .filter(([own, baseline]) => baseline && own !== baseline && having(own).length && having(baseline).length);
  if (!pairs.length) return drawNoBaseline(`This needs drawn runs that finished with ${result}, of the baseline and of another setting.`);
  const examples = overExamples(pairs, result);
  if (!examples) return false;
  const tests = new Map(pairs.map((pair, i) => [pair[0], [overRuns(pair.map(having), result), examples[i]]]));
  const table = baselineTable(settings, baselines, result, settings.map((setting) => tests.get(setting) ?? [untested(""), untested("")]));
  drawBaselineTable(table, results.find(({ name }) => name === result).higher_is_better);
  $("baseline-exports").hidden = false;
  offerExports("baseline", "baseline", () => table);
  return fill("baseline-hint", table.caption, ` A coloured bar has a p below ${LEVEL} over runs.`,
    examples.some(({ p }) => p !== null) ? " A test over examples takes these trained models as given, and says nothing about other seeds." : "",
    examples.some(({ method }) => method === "not held")
      ? ` This file holds tests over examples only for whole settings, with means over ${averagedInWords(DATA.over.split(","))}, `
        + "and for the leading results. For others, use normscope dashboard or report --baseline." : "");
}
