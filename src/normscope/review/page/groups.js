// Which runs are the seeds of one setting, and what both are called among the runs that pass the filter. As in report.py.

const KEYS_OF_A_RUN = 4; // That its label has, if as many were swept.
const SEED_KEYS = ["seed", "settings.seed"], FOLD_KEY = "data.fold";
let groupedFor = {};

// A run's value in a column of the table of runs. It is null if there is none.
const cellOf = (run, name) => DATA.tables.runs.rows[run.index][DATA.columnNumbers.get(name)] ?? null;
const differsAmong = (runs, key) => runs.some((run) => cellOf(run, key) !== cellOf(runs[0], key));
// To compare runs by. What followed from a run's data, as from its fold's size, is blank.
const valuesOf = (run, keys) => JSON.stringify(keys.map((key) => (run.fitted.includes(key) ? "" : String(cellOf(run, key)))));

const chosenKeys = () => DATA.tables.runs.columns.filter(({ role, extra }) => role === "setting" && !extra).map(({ name }) => name);
const tellingKeys = () => chosenKeys().filter((key) => !DATA.incidental.includes(key));
const averagedKeys = () => (view.over ?? DATA.over).split(",");
const groupKeys = () => tellingKeys().filter((key) => !averagedKeys().includes(key));

// What the means are over, such as "seeds and folds".
function averagedInWords(keys = averagedKeys()) {
  const differing = keys.filter((key) => DATA.columnNumbers.has(key));
  const nounOf = (key) => (SEED_KEYS.includes(key) ? "seeds" : key === FOLD_KEY ? "folds" : key);
  return unique((differing.length ? differing : keys.slice(0, 1)).map(nounOf)).join(" and ");
}

// Sets `DATA.groups`, and each run's `group`, `label` and `passes`.
function regroup() {
  const choices = JSON.stringify([view.filter, view.over, view["all-columns"]]);
  if (groupedFor.data === DATA && groupedFor.choices === choices) return;
  groupedFor = { data: DATA, choices };
  DATA.columnNumbers = new Map(DATA.tables.runs.columns.map(({ name }, number) => [name, number]));
  const passing = new Set(runsMatching(view.filter ?? "")), keys = groupKeys();
  for (const run of RUNS) run.passes = passing.has(run);
  DATA.groups = [...Map.groupBy(RUNS, (run) => valuesOf(run, keys)).values()].map((runs, group) => {
    for (const run of runs) run.group = group;
    const known = runs.find((run) => run.name) ?? runs[0]; // A waiting job knows few of its settings.
    return { members: runs.map((run) => run.index), known, passes: runs.some((run) => run.passes) };
  });
  // What is hidden or alone keeps the label that it has among all.
  const scopes = (all) => [all, ...[all.filter((one) => one.passes)].filter((some) => some.length > 1 && some.length < all.length)];
  for (const runs of scopes(RUNS)) {
    labelsOf(runs, tellingKeys(), KEYS_OF_A_RUN, chosenKeys().filter((key) => DATA.incidental.includes(key))).forEach((label, i) => {
      runs[i].label = cellOf(runs[i], "run") + (label && `: ${label}`);
    });
  }
  for (const groups of scopes(DATA.groups)) {
    labelsOf(groups.map((group) => group.known), keys).forEach((label, i) => {
      groups[i].label = label || groups[i].known.name || cellOf(groups[i].known, "run");
    });
  }
  giveColours();
}

const settingsApart = (a, b) => groupKeys().filter((key) => cellOf(DATA.groups[a].known, key) !== cellOf(DATA.groups[b].known, key)).length;

// A seed that was run twice is no second sample, so only its newest run counts.
function once(runs) {
  const keys = averagedKeys(), replicateOf = (run) => (run.hasSeed ? `${run.group} ${valuesOf(run, keys)}` : run.index);
  const newest = new Set(new Map(runs.toSorted((a, b) => a.created.localeCompare(b.created)).map((run) => [replicateOf(run), run])).values());
  return runs.filter((run) => newest.has(run));
}

// Those whose results are averaged.
const countedRuns = (runs) => once(runs.filter((run) => run.hasSucceeded));

// Of each setting, the seeds that finished. Until one has, all that did not fail.
function averagedRuns(runs) {
  const complete = new Set(runs.filter((run) => run.hasSucceeded).map((run) => run.group));
  return once(runs.filter((run) => (complete.has(run.group) ? run.hasSucceeded : !run.hasFailed)));
}

const hasSeeds = (runs) => unique(runs.map((run) => run.group)).length < runs.length;
