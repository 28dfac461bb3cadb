// A run's errors on its test examples, from page_data/errors.py. A `selection` names the examples behind a row of a table.

const WORST_EXAMPLES = JSON.stringify(["worst"]);
const MORE_ELSEWHERE = "normscope dashboard and normscope errors show more.";
const ONLY_SOME_PAIRS = "This file compares only runs with predictions, and of many runs only the pairs that differ in the fewest settings.";
let errorsObserver, areErrorsNear = false;

// The tab reads no predictions until the section is about to be seen.
function areErrorsWanted() {
  if (EMBEDDED || areErrorsNear) return true;
  errorsObserver ??= new IntersectionObserver((entries) => {
    if (!entries.some((entry) => entry.isIntersecting)) return;
    areErrorsNear = true;
    errorsObserver.disconnect();
    draw();
  });
  errorsObserver.observe($("errors"));
  return false;
}

// By default it is the run of "Inside a run", unless that one has not finished.
function errorsRun() {
  const finished = [chosenRun(), ...drawnRuns(), ...RUNS].find((run) => run.status === "finished");
  const choose = (id) => change({ "errors-run": id }, { isStep: true });
  return runWithId(menu("errors-run", runOptions(RUNS), (finished ?? chosenRun()).id, choose));
}

function listExamples(selection) {
  change({ "errors-list": selection }, { isStep: true });
  const below = $("errors-list-heading").getBoundingClientRect().top + 260 - innerHeight; // In pixels: a few rows.
  if (below > 0) scrollBy(0, below);
}

function drawErrors() {
  const run = errorsRun();
  if (!areErrorsWanted()) return true;
  const answer = answerTo("errors", [[run]]);
  if (!answer) return false;
  const outputs = answer.outputs ?? [], names = outputs.map(({ name }) => name);
  const name = tabs("errors-outputs", "errors-output", names.length > 1 ? names : [], null, { resets: ["errors-list"] });
  const output = outputs[Math.max(names.indexOf(name), 0)];
  fill("errors-verdict", output?.verdict ?? answer.message);
  $("errors-analysis").hidden = !output;
  drawErrorCharts(run, output ?? {});
  if (!output) return true;
  fill("errors-notes", ...output.notes.map((note) => element("p", {}, note)));
  drawErrorTables(output);
  drawWorstPictures(EMBEDDED ? EMBEDDED.worstPictures[run.index] : answer);
  return [drawExampleList(run, output), drawDisagreements(run, output)].every(Boolean);
}

function drawErrorTables({ tables, method }) {
  const choosing = { chosen: view["errors-list"], choose: listExamples };
  fill("errors-tables", ...tables.map((table) => {
    const part = table.rows.length < table.count ? `These are the first ${table.rows.length} of ${table.count} rows.` : "";
    return element("div", { className: table.name }, element("h3", {}, table.title),
      element("div", { className: "scroll" }, errorTable(table, { ...choosing, sortKey: `errors-sort-${table.name}` })),
      element("p", { className: "hint" }, `${table.method} ${part}`.trim()));
  }));
  fill("errors-method", tables.length ? `${method} Click a row to list its examples.` : method);
}

// With `sortKey`, a click on a heading sorts by that column: first upwards, which puts the lowest scores on top.
function errorTable({ name, keys, columns, rows }, { sortKey, chosen, choose } = {}) {
  const sorting = Number(view[sortKey]) || 0, sorted = Math.abs(sorting) - 1; // The key counts columns from 1.
  const isInterval = (column) => columns[column][0].endsWith("interval");
  const classOf = (cell, column) => {
    if (isInterval(column)) return "interval";
    return shown(cell).length > LONGEST_CLASS_NAME ? "long" : columns[column][1];
  };
  const compare = (a, b) => (a === null) - (b === null)
    || Math.sign(sorting) * (typeof a === "number" ? a - b : String(a).localeCompare(b, "en", { numeric: true }));
  const headings = columns.map(([heading, role], column) => {
    if (!sortKey || isInterval(column)) return element("th", { className: role }, heading);
    const onclick = () => change({ [sortKey]: String(Number(view[sortKey]) === column + 1 ? -column - 1 : column + 1) });
    const ariaSort = column !== sorted ? null : sorting > 0 ? "ascending" : "descending";
    return element("th", { className: role, ariaSort }, element("button", { onclick }, heading));
  });
  const lines = (columns[sorted] ? rows.toSorted((a, b) => compare(a[sorted], b[sorted])) : rows).map((cells) => {
    const line = element("tr", {}, ...cells.map((cell, column) => element("td", { className: classOf(cell, column) }, shown(cell))));
    if (!choose) return line;
    const selection = JSON.stringify([name, ...cells.slice(0, keys)]);
    line.dataset.selection = selection;
    return Object.assign(line, { className: selection === chosen ? "chosen" : "" }, choosable(() => choose(selection)));
  });
  return element("table", {}, ...tableParts(headings, lines));
}

// An address may have been mistyped.
function chosenSelection() {
  try {
    const selection = JSON.parse(view["errors-list"] ?? WORST_EXAMPLES);
    return Array.isArray(selection) ? selection : ["worst"];
  } catch {
    return ["worst"];
  }
}

function selectionInWords([table, first, second]) {
  const titles = {
    confusions: `Examples of ${first} that were taken for ${second}`,
    classes: `Examples of ${first}`,
    answers: `Examples that were answered with ${first}`,
    types: `Examples whose ${first} is ${second}`,
    calibration: `Examples in the bin of probabilities that starts at ${first}`,
    ranges: `Examples in the range of targets that starts at ${shown(first)}`,
  };
  return Object.hasOwn(titles, table) ? titles[table] : "Worst examples";
}

function listHint({ count, rows }, source) {
  if (rows.length === count) return `${counted(count, "example")}.`;
  return `The first ${rows.length} of ${count} examples. ${source} has all of them.`;
}

function drawExampleList(run, output) {
  const selection = chosenSelection(), text = JSON.stringify(selection);
  const isWanted = (held) => held.output === output.name && JSON.stringify(held.selection) === text;
  const answer = answerTo("error-examples", [[run]], { output: output.name, selection });
  fill("errors-list-title", selectionInWords(selection));
  Object.assign($("errors-worst"), { hidden: text === WORST_EXAMPLES, onclick: () => listExamples(null) });
  if (!answer) return false;
  const list = EMBEDDED ? answer.lists?.find(isWanted) : answer;
  if ($("errors-list").selection !== text) Object.assign($("errors-list"), { selection: text, scrollTop: 0 });
  fill("errors-list", list?.rows?.length ? errorTable(list) : "");
  const missing = answer.message ?? `This file holds the examples of only the first rows of each table. ${MORE_ELSEWHERE}`;
  const isUnranked = text === WORST_EXAMPLES && !output.order;
  const hint = list?.rows ? `${listHint(list, "The run's predictions/examples.csv")} ${output.order}` : missing;
  fill("errors-list-hint", isUnranked ? "Without scores or losses, the examples cannot be ranked." : hint);
  return true;
}

function drawWorstPictures({ pictures, storedPictures }) {
  $("errors-pictures-title").hidden = !storedPictures;
  fill("errors-pictures", ...pictures.map(sampleFigure));
  const part = `This page has room for ${pictures.length} of the ${storedPictures} pictures, which are in the run's folder samples.`;
  fill("errors-pictures-hint", pictures.length < storedPictures ? part : "");
}

// Python compares the runs in the order of the table, so the words say which is the first.
function drawDisagreements(run, output) {
  const pairWith = (other) => [run, other].toSorted((a, b) => a.index - b.index).map((one) => [one]);
  const finished = RUNS.filter((other) => other !== run && other.status === "finished");
  const others = finished.filter((other) => !EMBEDDED || heldAnswer("disagreements", pairWith(other)));
  const options = [["", "Choose a run…"], ...runOptions(others)];
  const other = runWithId(menu("errors-other", options, ""));
  $("disagreements").hidden = !finished.length;
  const sides = other && pairWith(other);
  const answer = other && answerTo("disagreements", sides);
  if (other && !answer) return false;
  const found = answer?.outputs?.find(({ name }) => name === output.name);
  const leftOut = others.length < finished.length ? ` ${ONLY_SOME_PAIRS} ${MORE_ELSEWHERE}` : "";
  if (!found) {
    fill("disagreements-verdict", other ? answer.message ?? "The other run has no such output." : "");
    fill("disagreements-counts");
    fill("disagreements-list");
    fill("disagreements-hint", leftOut);
    return true;
  }
  fill("disagreements-verdict", `${found.verdict} ${found.counts.method} The first is `, bold(sides[0][0].label),
    ", and the second is ", bold(sides[1][0].label), ".");
  const outcomes = Object.keys(found.lists), filled = outcomes.find((name) => found.lists[name].count);
  const outcome = outcomes.includes(view["errors-outcome"]) ? view["errors-outcome"] : filled, list = found.lists[outcome];
  const choose = (selection) => change({ "errors-outcome": JSON.parse(selection)[1] });
  fill("disagreements-counts", errorTable(found.counts, { chosen: JSON.stringify([found.counts.name, outcome]), choose }));
  fill("disagreements-list", list.rows.length ? errorTable(list) : "");
  const source = "A file from normscope errors FIRST SECOND --table disagreements";
  fill("disagreements-hint", `${listHint(list, source)} The largest difference comes first.${leftOut}`);
  return true;
}
