// The table of runs or of settings over their seeds. Its filter and its ticks choose the runs that are drawn.

const TABLE_LABELS = { runs: "Each run", seeds: "Over seeds" };

// A setting's row, from those of its runs that pass the filter and are ticked. As in report.py.
function seedsRow(group, passing) {
  const unticked = untickedIds(), runs = passing.filter((run) => !unticked.has(run.id));
  const { columns, rows } = DATA.tables.runs, finished = runs.filter((run) => SUCCESSES.includes(run.status));
  const failed = runs.filter((run) => run.hasFailed).length;
  const counts = { n: finished.length, failed, unfinished: runs.length - finished.length - failed };
  return DATA.tables.seeds.columns.map(({ name, role }, column) => {
    if (role === "setting") return DATA.tables.seeds.rows[group][column];
    if (role === "count") return counts[name];
    const source = columns.findIndex((c) => c.role === "metric" && c.name === name.replace(/ (mean|std)$/, ""));
    const values = finished.map((run) => rows[run.index][source]).filter((value) => value !== null).map(Number);
    if (role === "metric") return values.length ? meanOf(values) : null;
    return values.length > 1 && values.every(Number.isFinite) ? spreadOf(values) : null;
  });
}

// Filtered and sorted. Each row has its `number` in the whole table, its `runs` and its `values`.
function visibleRows(name) {
  const kept = RUNS.filter(matchesFilter), { columns } = DATA.tables[name];
  const rows = name === "runs"
    ? kept.map((run) => ({ number: run.index, runs: [run], values: DATA.tables.runs.rows[run.index] }))
    : [...Map.groupBy(kept, (run) => run.group)].map(([number, runs]) => ({ number, runs, values: seedsRow(number, runs) }));
  const column = columns.findIndex((c) => sortName(c) === view.sort);
  if (column < 0) return rows;
  const sortKey = ({ values }) => {
    const value = columns[column].role === "metric" && values[column] !== null ? Number(values[column]) : values[column];
    return value === "" || Number.isNaN(value) ? null : value;
  };
  return rows.sort((first, second) => {
    const a = sortKey(first), b = sortKey(second);
    if (a === null || b === null) return (a === null) - (b === null); // Last, in either direction.
    const order = typeof a === "number" && typeof b === "number" ? a - b : String(a).localeCompare(String(b), "en", { numeric: true });
    return view.order === "descending" ? -order : order;
  });
}

const sortName = ({ name, role }) => (role === "metric" ? name.replace(/ mean$/, "") : name);

function tickBox(runs, label) {
  const unticked = untickedIds(), ids = runs.map((run) => run.id), isTicked = ids.some((id) => !unticked.has(id));
  const onclick = (event) => {
    event.stopPropagation();
    const others = [...untickedIds()].filter((id) => !ids.includes(id));
    change({ unticked: [...others, ...(isTicked ? ids : [])].join("\n") });
  };
  return element("input", { type: "checkbox", ariaLabel: label, defaultChecked: isTicked, onclick });
}

// The first click puts the best run first.
function headerCell(column) {
  const name = sortName(column), order = view.sort === name ? view.order ?? "ascending" : null;
  const isDescending = order ? order === "ascending" : column.higher_is_better;
  const onclick = () => change({ sort: name, order: isDescending ? "descending" : "ascending" });
  const label = name.split(/(?<=[/.])/).flatMap((word) => [word, element("wbr", {})]);
  return element("th", { className: column.role, ariaSort: order }, element("button", { onclick }, ...label));
}

function bodyCell(columns, values, column) {
  const { role } = columns[column], value = values[column];
  const isMean = columns[column + 1]?.role === "spread" && value !== null;
  const content = role === "status" && value ? statusBadge(value) : role === "count" ? String(value ?? "")
    : isMean ? meanAndSpread(value, values[column + 1]) : role === "setting" ? shownSetting(value) : shown(value);
  return element("td", { className: role, title: String(value ?? "") }, content);
}

function drawTable() {
  const name = tabs("table-tabs", "table", Object.keys(TABLE_LABELS), "runs", { labelOf: (key) => TABLE_LABELS[key] });
  textBox("filter");
  const { columns, rows } = DATA.tables[name], visible = visibleRows(name), hasAll = checkBox("all-columns"), chosen = chosenRun();
  const kept = [...columns.keys()].filter((c) => !["spread", "note"].includes(columns[c].role) && (hasAll || !columns[c].extra));
  const head = element("tr", {}, element("th", {}, tickBox(visible.flatMap((row) => row.runs), "Draw all")),
    ...kept.map((column) => headerCell(columns[column])));
  const bodies = visible.map(({ runs, values }) => {
    const note = element("td", { className: "note", colSpan: kept.length + 1 }, element("div", {}, runs[0].note));
    const body = element("tbody", { className: runs.includes(chosen) ? "chosen" : "", onclick: () => chooseRun(runs[0].id) },
      element("tr", {}, element("td", {}, tickBox(runs, "Draw"), " ", swatch(styleOf(runs[0], name === "seeds"))),
        ...kept.map((column) => bodyCell(columns, values, column))),
      ...(name === "runs" && runs[0].note ? [element("tr", {}, note)] : []));
    body.dataset.runs = runs.map((run) => run.id).join("\n"); // `fill` must see it when they change.
    return body;
  });
  fill("table", element("thead", {}, head), ...bodies);
  fill("table-hint", `${visible.length} of ${counted(rows.length, "row")}. `, name === "runs"
    ? "Only settings that differ are shown. Click a heading to sort, or a row to look inside that run."
    : "Mean ± standard deviation over the n finished runs that pass the filter and are ticked. The others are counted, not averaged.");
  for (const format of ["csv", "md", "tex"]) $(`export-${format}`).onclick = () => exportTable(name, format);
}
