// The table of runs or of settings over their seeds. Its filter and its ticks choose the runs that are drawn.

const TABLES = { runs: runsTable, seeds: seedsTable };

function sortedTable(table) {
  const { columns, rows } = table, column = columns.findIndex((c) => headingOf(c) === view.sort);
  if (column < 0) return table;
  const sortKey = ({ values }) => {
    const value = columns[column].role === "metric" && values[column] !== null ? Number(values[column]) : values[column];
    return value === "" || Number.isNaN(value) ? null : value;
  };
  rows.sort((first, second) => {
    const a = sortKey(first), b = sortKey(second);
    if (a === null || b === null) return (a === null) - (b === null); // Last, in either direction.
    const order = typeof a === "number" && typeof b === "number" ? a - b : String(a).localeCompare(String(b), "en", { numeric: true });
    return view.order === "descending" ? -order : order;
  });
  return table;
}

function tickBox(runs, label) {
  const unticked = untickedIds(), ids = runs.map((run) => run.id), isTicked = ids.some((id) => !unticked.has(id));
  const onclick = (event) => {
    event.stopPropagation();
    const others = [...untickedIds()].filter((id) => !ids.includes(id));
    change({ unticked: [...others, ...(isTicked ? ids : [])].join("\n") });
  };
  return element("input", { type: "checkbox", ariaLabel: label, defaultChecked: isTicked, onclick });
}

const breakable = (name) => name.split(/(?<=[/.])/).flatMap((word) => [word, element("wbr", {})]);

// The first click puts the best run first.
function headerCell(column) {
  const name = headingOf(column), order = view.sort === name ? view.order ?? "ascending" : null;
  const isDescending = order ? order === "ascending" : column.higher_is_better;
  const onclick = () => change({ sort: name, order: isDescending ? "descending" : "ascending" });
  return element("th", { className: column.role, ariaSort: order }, element("button", { onclick }, ...breakable(name)));
}

function bodyCell(columns, values, column) {
  const { role } = columns[column], value = values[column];
  const text = typeof value === "number" ? numberText(columns, values, column) : wordsOf(columns, values, column);
  return element("td", { className: role, title: String(value ?? "") }, role === "status" && value ? statusBadge(value) : text);
}

// The usual keys, any one key, or one key beside the usual ones.
function drawOverMenu() {
  const keys = tellingKeys(), usual = DATA.usuallyOver.split(",");
  const choices = [DATA.usuallyOver, DATA.over, averagedKeys().join(), ...keys,
    ...keys.filter((key) => !usual.includes(key) && keys.some((other) => usual.includes(other))).map((key) => [...usual, key].join())];
  const byLabel = new Map(choices.toReversed().map((choice) => [averagedInWords(choice.split(",")), choice]));
  byLabel.set(averagedInWords(), averagedKeys().join());
  showMenu("over", [...byLabel].toReversed().map(([label, choice]) => [choice, label]), averagedKeys().join(), (over) => change({ over }));
}

function tableHint(name, passing, rows) {
  if (name === "runs") {
    return `${passing.length} of ${counted(RUNS.length, "run")}. Only settings that differ among them are shown. `
      + "Click a heading to sort, or a row to look inside that run.";
  }
  const finished = ticked(passing).filter((run) => run.hasSucceeded), averaged = countedRuns(finished);
  const repeats = finished.filter((run) => !averaged.includes(run)).map((run) => run.id);
  return `${rows.length} of ${counted(DATA.groups.length, "setting")}. Mean ± standard deviation over the n finished runs that pass the filter `
    + "and are ticked. The others are counted, not averaged."
    + (repeats.length ? ` Not averaged, since a newer run has the same settings and seed: ${someOf(repeats)}.` : "");
}

function drawTable() {
  const labelOf = (key) => (key === "runs" ? "Each run" : `Over ${averagedInWords()}`);
  const name = tabs("table-tabs", "table", Object.keys(TABLES), "runs", { labelOf });
  drawOverMenu();
  fill("filter-fault", filterFault(textBox("filter")));
  const passing = RUNS.filter((run) => run.passes), table = sortedTable(TABLES[name](passing)), { columns, rows } = table, chosen = chosenRun();
  const kept = columnsToRead(table, checkBox("all-columns")).filter((c) => columns[c].role !== "note");
  const head = element("tr", {}, element("th", {}, tickBox(passing, "Draw all")), ...kept.map((column) => headerCell(columns[column])));
  const bodies = rows.map(({ runs, values }) => {
    const note = element("td", { className: "note", colSpan: kept.length + 1 }, element("div", {}, runs[0].note));
    const body = element("tbody", { className: runs.includes(chosen) ? "chosen" : "", onclick: () => chooseRun(runs[0].id) },
      element("tr", {}, element("td", {}, tickBox(runs, "Draw"), " ", swatch(styleOf(runs[0], name === "seeds"))),
        ...kept.map((column) => bodyCell(columns, values, column))),
      ...(name === "runs" && runs[0].note ? [element("tr", {}, note)] : []));
    body.dataset.runs = runs.map((run) => run.id).join("\n"); // `fill` must see it when they change.
    return body;
  });
  fill("table", ...(rows.length ? [element("thead", {}, head), ...bodies] : []));
  fill("table-hint", tableHint(name, passing, rows));
  offerExports("export", name, () => sortedTable(TABLES[name](drawnRuns())));
}
