// The tables of the runs that pass the filter: each run, and each setting over its seeds. As in report.py.
// A table has `columns`, and `rows` with their `runs` and `values`. Its columns follow from its rows.

const MOST_LEADING = 6; // Results.
const KEYS_OF_A_ROW = 3; // That name a row of means. Further ones follow its results.
const COUNTS = ["n", "failed", "unfinished", "repeated"];

// The leading results of these runs come first, and the others are extra.
function resultColumns(runs) {
  const all = DATA.tables.runs.columns.filter(({ name, role }) => role === "metric" && runs.some((run) => cellOf(run, name) !== null));
  const wanted = DATA.results.length ? DATA.results : unique(runs.flatMap((run) => run.results));
  const leading = wanted.flatMap((name) => all.filter((column) => column.name === name)).slice(0, DATA.results.length || MOST_LEADING);
  return unique([...leading, ...all]).map((column) => ({ ...column, extra: !leading.includes(column) }));
}

// What tells these runs apart. A single one shows what it has of the settings that tell all apart.
const settingColumns = (runs) => DATA.tables.runs.columns.filter(({ name, role }) =>
  role === "setting" && (runs.length > 1 ? differsAmong(runs, name) : runs.some((run) => cellOf(run, name) !== null)));

function runsTable(runs) {
  const having = (...roles) => DATA.tables.runs.columns.filter(({ role }) => roles.includes(role));
  const columns = [...having("run", "status"), ...resultColumns(runs), ...settingColumns(runs), ...having("count", "note")];
  return { columns, rows: runs.map((run) => ({ runs: [run], values: columns.map(({ name }) => cellOf(run, name)) })) };
}

function ticked(runs) {
  const unticked = untickedIds();
  return runs.filter((run) => !unticked.has(run.id));
}

const resultsOf = (runs, name) => runs.map((run) => cellOf(run, name)).filter((value) => value !== null).map(Number);

// With the sample standard deviation.
function meanCells(runs, name) {
  const values = resultsOf(runs, name), hasSpread = values.length > 1 && values.every(Number.isFinite);
  return [values.length ? meanOf(values) : null, hasSpread ? spreadOf(values) : null];
}

// Of the runs that are averaged, that failed, that are unfinished and that are repeats.
function countCells(runs) {
  const finished = runs.filter((run) => run.hasSucceeded).length, failed = runs.filter((run) => run.hasFailed).length;
  const averaged = countedRuns(runs).length;
  return [averaged, failed, runs.length - finished - failed, finished - averaged];
}

const meanColumns = (result) => [
  { ...result, name: `${result.name} mean`, heading: result.name },
  { name: `${result.name} std`, role: "spread", extra: result.extra },
];
const countColumns = () => COUNTS.map((name) => ({ name, role: "count" }));

function seedsTable(passing) {
  const results = resultColumns(passing);
  const rows = [...Map.groupBy(passing, (run) => run.group).values()].map((runs) => {
    const averaged = countedRuns(ticked(runs));
    return { runs, values: [...results.flatMap(({ name }) => meanCells(averaged, name)), ...countCells(ticked(runs))] };
  });
  return withSettings({ columns: [...results.flatMap(meanColumns), ...countColumns()], rows });
}

// Adds the settings of the group that each row is about.
function withSettings({ columns, rows }) {
  const knownOf = ({ runs }) => DATA.groups[runs[0].group].known, ignored = [...DATA.incidental, ...averagedKeys()];
  const isShared = (key) => rows.every(({ runs }) => unique(runs.filter((run) => run.name).map((run) => valuesOf(run, [key]))).length < 2);
  const settings = settingColumns(unique(rows.map(knownOf))).filter(({ name, extra }) => !ignored.includes(name) && (!extra || isShared(name)));
  const chosen = settings.filter(({ extra }) => !extra);
  const kindsBy = (count) => unique(rows.map((row) => valuesOf(knownOf(row), chosen.slice(0, count).map(({ name }) => name)))).length;
  const telling = chosen.length > KEYS_OF_A_ROW ? chosen.filter((_, place) => kindsBy(place + 1) > kindsBy(place)) : chosen;
  const leading = telling.slice(0, KEYS_OF_A_ROW), rest = settings.filter((column) => !leading.includes(column));
  const cells = (row, some) => some.map(({ name }) => cellOf(knownOf(row), name));
  return { columns: [...leading, ...columns, ...rest],
    rows: rows.map((row) => ({ ...row, values: [...cells(row, leading), ...row.values, ...cells(row, rest)] })) };
}
