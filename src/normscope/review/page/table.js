// The table of runs or of seed groups. Its filter and its ticks choose the curves that are drawn.

const TABLES = { "Each run": DATA.tables.runs, "Over seeds": DATA.tables.seeds };
const table = { name: "Each run", column: null, descending: false, unticked: new Set() };

// Every word must occur, and none that starts with a minus. `key=value` must match exactly.
function matchesFilter(index) {
  const { columns, rows } = DATA.tables.runs;
  const cells = rows[index].map((value, c) => ({ ...columns[c], value }))
    .filter((cell) => cell.value !== null && !["metric", "count"].includes(cell.role));
  return $("filter").value.toLowerCase().split(/\s+/).filter((word) => word && word !== "-")
    .every((word) => {
      const negated = word.startsWith("-"), term = negated ? word.slice(1) : word;
      const [key, wanted] = term.split(/=(.*)/);
      return negated !== cells.some(({ name, value, extra }) => {
        const text = String(value).toLowerCase();
        if (wanted !== undefined && `.${name.toLowerCase()}`.endsWith(`.${key}`)) {
          return text === wanted || (wanted !== "" && value === Number(wanted));
        }
        return (!extra || $("all-columns").checked) && text.includes(term);
      });
    });
}

const drawnRuns = () => [...RUNS.keys()].filter((i) => matchesFilter(i) && !table.unticked.has(i));

// Row numbers, filtered and sorted. Blanks and NaN come last in either direction.
function visibleRows() {
  const { rows, members } = TABLES[table.name];
  const kept = [...rows.keys()].filter((row) => members[row].some(matchesFilter));
  if (table.column === null) return kept;
  const sortKey = (row) => {
    const value = rows[row][table.column];
    if (value === null || value === "" || value === "NaN") return null;
    return /^-?Infinity$/.test(value) ? Number(value) : value;
  };
  return kept.sort((first, second) => {
    const a = sortKey(first), b = sortKey(second);
    if (a === null || b === null) return (a === null) - (b === null);
    const order = typeof a === "number" && typeof b === "number"
      ? a - b : String(a).localeCompare(String(b), "en", { numeric: true });
    return table.descending ? -order : order;
  });
}

function tickBox(indices, label) {
  return element("input", {
    type: "checkbox", ariaLabel: label, checked: indices.some((i) => !table.unticked.has(i)),
    onclick: (event) => {
      event.stopPropagation();
      indices.forEach((i) => table.unticked[event.target.checked ? "delete" : "add"](i));
      drawTable();
      drawCurves();
    },
  });
}

function headerCell({ name, role }, column) {
  const sort = () => {
    Object.assign(table, { column, descending: table.column === column && !table.descending });
    drawTable();
  };
  const words = name.replace(/ mean$/, "").split(/(?<=[/.])/);
  const label = words.flatMap((word) => [word, element("wbr", {})]);
  const cell = element("th", { className: role }, element("button", { onclick: sort }, ...label));
  cell.style.whiteSpace = "normal";
  if (table.column === column) cell.ariaSort = table.descending ? "descending" : "ascending";
  return cell;
}

function bodyCell(columns, row, column) {
  const { role } = columns[column], value = row[column];
  const cell = element("td", { className: role, title: value === null ? "" : String(value) },
    role === "status" ? statusBadge(value) : role === "count" ? String(value ?? "") : shown(value));
  if (columns[column + 1]?.role === "spread" && row[column + 1] !== null) {
    cell.append(element("small", {}, ` ± ${shown(Number(row[column + 1].toPrecision(2)))}`));
  }
  return cell;
}

function drawTable() {
  const { columns, rows, members } = TABLES[table.name], visible = visibleRows();
  const kept = [...columns.keys()].filter((c) =>
    columns[c].role !== "spread" && (!columns[c].extra || $("all-columns").checked));
  fillTabs("table-tabs", Object.keys(TABLES), table.name, (name) => {
    Object.assign(table, { name, column: null });
    drawTable();
  });
  const head = element("tr", {},
    element("th", {}, tickBox(visible.flatMap((row) => members[row]), "Draw all")),
    ...kept.map((column) => headerCell(columns[column], column)));
  const body = visible.map((row) => element("tr",
    { className: members[row].includes(inside.run) ? "chosen" : "",
      onclick: () => chooseRun(members[row][0]) },
    element("td", {}, tickBox(members[row], "Draw"), " ", swatch(members[row][0])),
    ...kept.map((column) => bodyCell(columns, rows[row], column))));
  $("table").replaceChildren(element("thead", {}, head), element("tbody", {}, ...body));
  $("table-hint").textContent = `${visible.length} of ${rows.length} rows. ` + (table.name === "Each run"
    ? "Only settings that differ are shown. Click a heading to sort, or a row to look inside that run."
    : "Mean ± standard deviation over the n finished runs. The others are counted, not averaged.");
}

function exportTable(format) {
  const lines = TABLES[table.name][format];
  const text = [lines[0], ...visibleRows().map((row) => lines[row + 1])].join("");
  const mark = format === "csv" && /[^\x00-\x7f]/.test(text) ? "\ufeff" : ""; // For Excel.
  const href = URL.createObjectURL(new Blob([mark + text], { type: "text/plain;charset=utf-8" }));
  element("a", { href, download: `${table.name === "Each run" ? "runs" : "seeds"}.${format}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
