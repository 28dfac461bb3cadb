// Choosing runs and names by typed words. Every word must match, and none that starts with a minus.

// Quotes keep words together.
function matchesWords(text, matches) {
  const words = text.toLowerCase().match(/(?:[^\s"]|"[^"]*"?)+/g) ?? [];
  return words.filter((word) => word !== "-").every((word) => {
    const isNegated = word.startsWith("-");
    return isNegated !== matches(word.slice(isNegated ? 1 : 0).replaceAll('"', ""));
  });
}

const namesMatching = (text, names) => names.filter((name) => matchesWords(text, (word) => name.toLowerCase().includes(word)));

// A value as it is stored or as it is shown, or a number however it is written.
function isValue(value, word) {
  const isSameNumber = typeof value === "number" && word !== "" && [value, Number(shown(value))].includes(Number(word));
  return isSameNumber || [String(value), shown(value)].some((text) => text.toLowerCase() === word);
}

// `key=value` must match exactly. Another word may be any part of a text that is shown.
function matchesFilter(run) {
  const { columns, rows } = DATA.tables.runs;
  const cells = rows[run.index].map((value, c) => ({ ...columns[c], value })).filter((cell) => cell.value !== null);
  return matchesWords(view.filter ?? "", (word) => {
    const [key, wantedValue] = word.split(/=(.*)/);
    return cells.some(({ name, role, value, extra }) => {
      const isKey = [".", "/"].some((joint) => `${joint}${name.toLowerCase()}`.endsWith(joint + key));
      if (wantedValue !== undefined && isKey) return isValue(value, wantedValue);
      if (extra && view["all-columns"] !== "1") return false;
      if (role === "metric" || role === "count") return /[.e]/.test(word) && isValue(value, word);
      return isValue(value, word) || shown(value).toLowerCase().includes(word);
    });
  });
}

const untickedIds = () => new Set(view.unticked?.split("\n"));

function drawnRuns() {
  const unticked = untickedIds();
  return RUNS.filter((run) => !unticked.has(run.id) && matchesFilter(run));
}

// The changes to the view that bring `runs` among the drawn ones.
function revealing(runs) {
  const unticked = [...untickedIds()].filter((id) => !runs.some((run) => run.id === id));
  return { unticked: unticked.join("\n"), ...(runs.every(matchesFilter) ? {} : { filter: null }) };
}
