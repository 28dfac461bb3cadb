// Choosing runs and names by typed words. Every word must match, and none that starts with a minus. As in filters.py.

const ORDERS = { "<": (a, b) => a < b, "<=": (a, b) => a <= b, ">": (a, b) => a > b, ">=": (a, b) => a >= b };

// Quotes keep words together. Spaces around a sign or after a comma do not part them. A word without a `sign` is a text to search for.
function wordsIn(line) {
  return (line.trim().match(/(?:\s*(?:[<>!=]=|[<>=])\s*|,\s*|"[^"]*"?|[^\s"])+/g) ?? []).map((typed) => {
    const text = typed.replace(/^-/, "").replaceAll('"', "").toLowerCase();
    const [, key, sign, value] = text.match(/^(.+?)\s*([<>!=]=|[<>=])\s*(.*)$/) ?? [];
    return { typed, isNegated: typed.startsWith("-") !== (sign === "!="), text, key, sign, value };
  }).filter((word) => word.text);
}

function namesMatching(line, names) {
  const words = wordsIn(line);
  return names.filter((name) => words.every(({ text, isNegated }) => isNegated !== name.toLowerCase().includes(text)));
}

const numberIn = (value) => (String(value).trim() ? Number(value) : NaN);

// As it is stored or as it is shown. A number may be written in any way.
function isValue(role, value, text) {
  if (typeof value !== "number") {
    const plain = value.toLowerCase().replace(/[\s"']/g, "");
    const alone = plain.replace(/^\[([^,]+)\]$/, "$1");  // `data.target=price` is stored as a list.
    return [plain, alone].includes(text.replace(/[\s']/g, ""));
  }
  // A typed setting is shown whole, so that 1 does not stand for 0.99999.
  if (role === "setting" && Number(value.toPrecision(10)) === value) return value === numberIn(text);
  return [value, Number(shown(value)), Number.isInteger(value) ? value : Number(value.toPrecision(4))].includes(numberIn(text));
}

// The columns of the table and the settings that all runs share, each with a function that gives a run's value.
const filterColumns = () => [
  ...DATA.tables.runs.columns.map((column) => ({ ...column, of: (run) => cellOf(run, column.name) })),
  ...DATA.common.map(([name, value]) => ({ name, role: "setting", extra: true, of: () => value })),
];

// The column that is called `key`, or else those that end in it. Of several results, that of the test is meant.
function columnsNamed(key, columns) {
  const preferred = (some, test) => (some.some(test) ? some.filter(test) : some);
  const ending = columns.filter(({ name }) => [".", "/"].some((joint) => `${joint}${name.toLowerCase()}`.endsWith(joint + key)));
  return [({ name }) => name.toLowerCase() === key, ({ name }) => name.startsWith("test/"), ({ extra }) => !extra].reduce(preferred, ending);
}

// A part of any text that the table shows, or the whole of a result.
function holdsText({ role, extra }, value, text) {
  if (value === null || (extra && view["all-columns"] !== "1")) return false;
  if (role === "metric" || role === "count") return /[.e]/.test(text) && isValue(role, value, text);
  return isValue(role, value, text) || shown(value).toLowerCase().includes(text);
}

// Without regard to its minus.
function runsWith({ text, key, sign, value: wanted }) {
  const columns = filterColumns(), named = sign ? columnsNamed(key, columns) : [];
  if (!named.length) return RUNS.filter((run) => columns.some((column) => holdsText(column, column.of(run), text)));
  const fits = (role, value) => (sign in ORDERS ? ORDERS[sign](numberIn(value), numberIn(wanted))
    : [wanted, ...wanted.split(",")].some((one) => isValue(role, value, one)));
  return RUNS.filter((run) => named.some((column) => column.of(run) !== null && fits(column.role, column.of(run))));
}

function runsMatching(line) {
  return wordsIn(line).reduce((kept, word) => {
    const found = new Set(runsWith(word));
    return kept.filter((run) => found.has(run) !== word.isNegated);
  }, RUNS);
}

// Those of a list that no run has. A mistyped one would leave its runs out unnoticed.
function unknownValues({ isNegated, sign, value }, named) {
  const isKnown = (text) => named.some(({ role, of }) => RUNS.some((run) => of(run) !== null && isValue(role, of(run), text)));
  if (!named.length || isNegated || sign in ORDERS || isKnown(value)) return [];
  return value.split(",").map((one) => one.trim()).filter((one) => one && !isKnown(one));
}

// Why a word, or a value in its list, matches no run. Nothing if that is no fault of it.
function faultOf(word) {
  const { typed, isNegated, key, sign, value } = word, columns = filterColumns(), named = sign ? columnsNamed(key, columns) : [];
  if (["and", "or", "not"].includes(typed.toLowerCase())) {
    return `In place of ${typed}: every word must match. List choices as in seed=0,1, and exclude as in -seed=0.`;
  }
  const [unknown] = unknownValues(word, named), isFound = runsWith(word).length > 0;
  if (isFound && !unknown) return "";
  if (!sign) return isNegated ? "" : `No run has ${typed} in its name, status, settings or note.`;
  if (!named.length) {
    const offered = columns.filter(({ role, extra }) => !extra && ["setting", "metric"].includes(role)).map(({ name }) => name);
    return `No column is called ${key}. There are ${someOf(offered, 8)}.`;
  }
  if (sign in ORDERS && Number.isNaN(numberIn(value))) return `In ${typed}, ${sign} needs a number, such as 0.7 or 1e-3.`;
  if (isNegated) return "";
  const values = unique(named.flatMap((column) => RUNS.map(column.of))).filter((one) => one !== null), numbers = values.filter(Number.isFinite);
  const isRange = numbers.length > 1 && (sign in ORDERS || numbers.length > 8);
  const found = isRange ? `from ${endsOf(numbers).map((end) => shown(end)).join(" to ")}` : someOf(values.map((one) => shown(one)), 8);
  return `No run has ${isFound ? unknown : typed}: ${named[0].name} is ${found || "blank"}.`;
}

// What is wrong with a filter, if anything is.
function filterFault(line) {
  const words = wordsIn(line), upTo = (i) => words.slice(0, i + 1).map((word) => word.typed).join(" ");
  const last = words.find((word, i) => !runsMatching(upTo(i)).length);
  const among = last === words[0] ? "" : " of those that match the words before it";
  return words.map(faultOf).find(Boolean) ?? (last ? `${last.typed} leaves no run${among}.` : "");
}

const untickedIds = () => new Set(view.unticked?.split("\n"));

function drawnRuns() {
  const unticked = untickedIds();
  return RUNS.filter((run) => !unticked.has(run.id) && run.passes);
}

// The changes to the view that bring `runs` among the drawn ones.
function revealing(runs) {
  const unticked = [...untickedIds()].filter((id) => !runs.some((run) => run.id === id));
  return { unticked: unticked.join("\n"), ...(runs.every((run) => run.passes) ? {} : { filter: null }) };
}
