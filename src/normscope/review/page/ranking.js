// Two settings with several seeds: their layers, ranked by the difference over the noise between seeds.

const LEAST_NOISE = 0.01; // A normalised layer hardly varies, and a difference of 0.1% is still none.
const CLEAR = 4; // Standard deviations.

// The logarithm of a curve's mean size over the steps in `window`. That of zero is -Infinity.
function levelOf(run, tag, [first, last]) {
  const curve = curveOf(run, tag);
  const values = curve?.values.filter((value, i) => curve.steps[i] >= first && curve.steps[i] <= last && Number.isFinite(value));
  return values?.length ? Math.log(meanOf(Array.from(values, Math.abs))) : undefined;
}

// `a` and `b` are the levels of each setting's seeds. The noise is their pooled standard deviation.
function compared(a, b) {
  const squares = (levels) => (levels.length - 1) * spreadOf(levels) ** 2;
  const noise = Math.max(Math.sqrt((squares(a) + squares(b)) / (a.length + b.length - 2)), LEAST_NOISE);
  const difference = meanOf(b) - meanOf(a);
  const chance = chanceBeyond(CLEAR / Math.sqrt(1 / a.length + 1 / b.length), a.length + b.length - 2);
  return { ratio: Math.exp(difference), noise, score: Math.abs(difference) / noise, chance };
}

// Both tails of Student's t, by the finite series that it has for whole degrees of freedom.
function chanceBeyond(t, freedom) {
  const angle = Math.atan(t / Math.sqrt(freedom)), isOdd = freedom % 2 === 1;
  let sum = 0, term = isOdd ? Math.cos(angle) : 1;
  for (let power = Number(isOdd); power < freedom - 1; power += 2) {
    sum += term;
    term *= (Math.cos(angle) ** 2 * (power + 1)) / (power + 2);
  }
  return 1 - (isOdd ? (2 / Math.PI) * (angle + Math.sin(angle) * sum) : Math.sin(angle) * sum);
}

const settingsApart = (a, b) => DATA.tables.seeds.columns.filter((column, c) =>
  column.role === "setting" && !column.extra && DATA.tables.seeds.rows[a][c] !== DATA.tables.seeds.rows[b][c]).length;

// The seeds of the two chosen settings. The address names a setting by its first run.
function chosenSettings() {
  const usable = averagedRuns(drawnRuns().filter((run) => run.layers.size));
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

function drawRanking() {
  const [a, b] = chosenSettings(), runs = b ? [...a.seeds, ...b.seeds] : [];
  const offered = collectionsOf(runs).filter((name) => DATA.leading.includes(name));
  const collection = tabs("ranking-tabs", "ranking-collection", offered.length > 1 ? ["all", ...offered] : offered);
  if (!collection) {
    fill("ranking-verdict", "This needs two settings among the drawn runs, each with two or more seeds that finished or that all still run.");
    fill("ranking-table");
    return fill("ranking-hint");
  }
  const tags = (collection === "all" ? offered : [collection]).flatMap((name) => tagsIn(name, layersOf(runs, name)));
  if (!isLoaded(runs, tags)) return false;
  const reached = runs.map((run) => endsOf(tags.map((tag) => curveOf(run, tag)?.steps.at(-1)))[1]).filter(Number.isFinite);
  const last = Math.min(...reached, Number(view["depth-step"]) || Infinity), window = [Math.ceil(last / 2), last];
  const rows = tags.map((tag) => {
    const levels = [a, b].map(({ seeds }) => seeds.map((run) => levelOf(run, tag, window)).filter((level) => level !== undefined));
    return { tag, levels, ...(levels.every((own) => own.length > 1 && own.every(Number.isFinite)) && compared(...levels)) };
  });
  const ranked = rows.filter((row) => "score" in row).sort((x, y) => y.score - x.score);
  const only = [a, b].map((own, side) => rows.filter(({ levels }) => levels[side].length && !levels[1 - side].length));
  const withZeros = rows.filter(({ levels }) => levels.every((own) => own.length) && unique(levels.flat().map(Number.isFinite)).length > 1);
  fill("ranking-verdict",
    ...[a, b].flatMap((own, side) => (only[side].length
      ? [`Only ${own.label} has `, bold(someOf(only[side].map((row) => row.tag))), ". "] : [])),
    ...(withZeros.length ? ["Zero in some runs, but not in all: ", bold(someOf(withZeros.map((row) => row.tag), 3)), ". "] : []),
    ...rankingInWords(ranked, b));
  drawRankingTable([...only.flat(), ...withZeros, ...ranked], a, b);
  const leftOut = drawnRuns().filter((run) => [a.number, b.number].includes(run.group) && !runs.includes(run));
  return fill("ranking-hint", `Means over steps ${window[0]} to ${last}, and their geometric mean over the seeds. The step slider above moves that window. `,
    "The noise is the pooled standard deviation between seeds, and at least 1%. Click a row for its curves.",
    leftOut.length ? ` Left out, since they did not finish: ${someOf(leftOut.map((run) => run.id))}.` : "");
}

function rankingInWords(ranked, second) {
  const clear = ranked.filter((row) => row.score >= CLEAR);
  if (!clear.length) return [`None of the ${ranked.length} shared curves differs by ${CLEAR} times the seed noise.`];
  const byChance = ranked.length * meanOf(ranked.map((row) => row.chance));
  const count = `Of ${ranked.length} shared curves, ${clear.length} differ by ${CLEAR} times the seed noise or more. `
    + `Chance alone would give up to ${shown(byChance, 2)}`;
  if (clear.length <= byChance) return [`${count}, so it takes more seeds to tell.`];
  return [`${count}. `, bold(clear[0].tag), ` differs most: it is ${shown(clear[0].ratio, 3)} times as large with ${second.label}.`];
}

function drawRankingTable(rows, a, b) {
  const longest = Math.log1p(Math.max(endsOf(rows.map((row) => row.score))[1], 2 * CLEAR));
  const number = (text) => element("td", { className: "metric" }, text);
  const heads = [a.label, b.label, "ratio", "seed noise", "difference over noise"].map((text) => element("th", { className: "metric" }, text));
  const lines = rows.map(({ tag, levels, ratio, noise, score }) => {
    const bar = element("div", { className: score >= CLEAR ? "clear" : "" });
    bar.style.width = `${(100 * Math.log1p(score ?? 0)) / longest}%`;
    const means = levels.map((own) => (own.length ? Math.exp(meanOf(own)) : null));
    const figures = score === undefined ? ["", "", means.includes(null) ? "only in one" : "zero in some runs"] : [`×${shown(ratio, 3)}`, `${shown(100 * Math.expm1(noise), 2)}%`, score.toFixed(1)];
    const onclick = () => {
      change({ "tag-right": tag, mean: "1", ...cleared(["search-right", "log-right", "chart-right-y"]) }, { isStep: true });
      showSection("curves");
    };
    return element("tr", { onclick }, element("td", {}, tag), ...means.map((mean) => number(shown(mean, 3))),
      ...figures.map(number), element("td", { className: "bar" }, bar));
  });
  fill("ranking-table", element("thead", {}, element("tr", {}, element("th", {}, "curve"), ...heads, element("th", {}))), element("tbody", {}, ...lines));
}
