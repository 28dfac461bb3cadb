// Two settings with several seeds: their layers as layer_comparison.py ranks them, by the difference over the noise between seeds.

// The seeds of the two chosen settings. The address names a setting by its first run.
// A file holds the rankings of whole settings, so there a setting that is drawn brings all of its seeds.
function chosenSettings() {
  const drawn = drawnRuns(), drawnGroups = new Set(drawn.map((run) => run.group));
  const candidates = EMBEDDED ? RUNS.filter((run) => drawnGroups.has(run.group)) : drawn;
  const usable = averagedRuns(candidates.filter((run) => run.layers.size));
  const groups = [...Map.groupBy(usable, (run) => run.group)].filter(([, seeds]) => seeds.length > 1)
    .map(([number, seeds]) => ({ ...DATA.groups[number], number, seeds, id: RUNS[DATA.groups[number].members[0]].id }));
  const choose = (key, some, fallback) => {
    const id = menu(key, some.map((group) => [group.id, `${group.label} (n=${group.seeds.length})`]), fallback?.id);
    return some.find((group) => group.id === id);
  };
  const a = choose("setting-a", groups.length > 1 ? groups : []), others = a ? groups.filter((group) => group !== a) : [];
  const nearest = others.toSorted((x, y) => settingsApart(a.number, x.number) - settingsApart(a.number, y.number))[0];
  return [a, choose("setting-b", others, nearest)];
}

// The tab asks for the window that ends at `until`. A file holds a few, and gives the one that reaches it.
function windowOf(a, b, until) {
  const sides = [a.seeds, b.seeds];
  if (!EMBEDDED) return answerTo("two-settings", sides, { until });
  const windows = heldAnswer("two-settings", sides), { tags } = EMBEDDED.answers["two-settings"];
  const found = windows?.findLast((one) => until && one.until >= until) ?? windows?.[0];
  return found && { ...found, tags: found.tags.map((number) => tags[number]) };
}

// Python compares them in the order of the table. What it could not compute is NaN.
function rankingOf(a, b) {
  const isSwapped = a.number > b.number, until = Number(view["depth-step"]) || null;
  const found = isSwapped ? windowOf(b, a, until) : windowOf(a, b, until);
  if (!found) return null;
  const values = floatsIn(found.values);
  const rows = found.tags.map((tag, row) => {
    const [first, second, ratio, noise, score] = values.subarray(5 * row, 5 * row + 5);
    return { tag, noise, score, means: isSwapped ? [second, first] : [first, second], ratio: isSwapped ? 1 / ratio : ratio };
  });
  return { ...found, rows };
}

function drawNoRanking(reason) {
  fill("ranking-verdict", reason);
  fill("ranking-table");
  fill("ranking-hint");
}

function whyNoRankingIsHeld() {
  if (averagedKeys().join() === DATA.over) return NOT_IN_THE_FILE;
  return `This file ranks only means over ${averagedInWords(DATA.over.split(","))}. `
    + `For means over ${averagedInWords()}, use normscope dashboard, or report --over ${averagedKeys().join()}.`;
}

function drawRanking() {
  const [a, b] = chosenSettings(), runs = b ? [...a.seeds, ...b.seeds] : [];
  const offered = collectionsOf(runs).filter((name) => DATA.leading.includes(name));
  const collection = tabs("ranking-tabs", "ranking-collection", offered.length > 1 ? ["all", ...offered] : offered);
  if (!collection) {
    return drawNoRanking("This needs two settings among the drawn runs, each with two or more seeds that finished or that all still run.");
  }
  const ranking = rankingOf(a, b);
  if (!ranking) return EMBEDDED ? drawNoRanking(whyNoRankingIsHeld()) : false;
  const rows = ranking.rows.filter(({ tag }) => collection === "all" || tag.startsWith(`${collection}/`));
  const tagsWhere = (test) => rows.filter(test).map((row) => row.tag);
  const only = [1, 0].map((other) => tagsWhere(({ means }) => Number.isNaN(means[other])));
  const withZeros = tagsWhere(({ means, score }) => Number.isNaN(score) && !means.includes(NaN));
  fill("ranking-verdict",
    ...[a, b].flatMap((own, side) => (only[side].length ? [`Only ${own.label} has `, bold(someOf(only[side])), ". "] : [])),
    ...(withZeros.length ? ["Zero in some runs, but not in all: ", bold(someOf(withZeros, 3)), ". "] : []),
    ...rankingInWords(ranking.counts[collection], rows.find((row) => !Number.isNaN(row.score)), b));
  drawRankingTable(rows, a, b);
  const drawn = drawnRuns(), idsOf = (some) => someOf(some.map((run) => run.id));
  const leftOut = drawn.filter((run) => [a.number, b.number].includes(run.group) && !runs.includes(run));
  const hidden = runs.filter((run) => !drawn.includes(run));
  return fill("ranking-hint", `Means over steps ${ranking.since} to ${ranking.until}, and their geometric mean over ${averagedInWords()}. `,
    `The step slider above moves that window${EMBEDDED ? ", among the few that this file holds" : ""}. `,
    "The noise is the pooled standard deviation within a setting, and at least 1%. Click a row for its curves.",
    leftOut.length ? ` Left out, since they did not finish: ${idsOf(leftOut)}.` : "",
    hidden.length ? ` This file ranks whole settings, so these count although they are not drawn: ${idsOf(hidden)}.` : "");
}

function rankingInWords([ranked, clear, byChance], top, second) {
  if (!clear) return [`None of the ${ranked} shared curves differs by ${DATA.clear} times the seed noise.`];
  const count = `Of ${ranked} shared curves, ${clear} differ by ${DATA.clear} times the seed noise or more. `
    + `Chance alone would give up to ${shown(byChance, 2)}`;
  if (clear <= byChance) return [`${count}, so it takes more seeds to tell.`];
  return [`${count}. `, bold(top.tag), ` differs most: it is ${shown(top.ratio, 3)} times as large with ${second.label}.`];
}

function drawRankingTable(rows, a, b) {
  const longest = Math.log1p(Math.max(endsOf(rows.map((row) => row.score))[1], 2 * DATA.clear));
  const number = (text) => element("td", { className: "metric" }, text);
  const heads = [a.label, b.label, "ratio", "seed noise", "difference over noise"].map((text) => element("th", { className: "metric" }, text));
  const lines = rows.map(({ tag, means, ratio, noise, score }) => {
    const bar = element("div", { className: score >= DATA.clear ? "clear" : "" });
    bar.style.width = `${(100 * Math.log1p(score || 0)) / longest}%`;
    const figures = Number.isNaN(score)
      ? ["", "", means.includes(NaN) ? "only in one" : "zero in some runs"]
      : [`×${shown(ratio, 3)}`, `${shown(100 * Math.expm1(noise), 2)}%`, score.toFixed(1)];
    const texts = [...means.map((mean) => (Number.isNaN(mean) ? "" : shown(mean, 3))), ...figures];
    return element("tr", choosable(() => showMeanCurves(tag)),
      element("td", {}, tag), ...texts.map(number), element("td", { className: "bar" }, bar));
  });
  fill("ranking-table", ...tableParts([element("th", {}, "curve"), ...heads, element("th", {})], lines));
}

function showMeanCurves(tag) {
  change({ "tag-right": tag, mean: "1", ...cleared(["search-right", "log-right", "chart-right-y"]) }, { isStep: true });
  showSection("curves");
}
