// Which columns of a table are read, and the text of its numbers. As in tables.py.

// A spread shares the cell before it. A column of blanks, or of counts of nothing, says nothing.
function columnsToRead({ columns, rows }, hasExtras = false) {
  const isEmpty = (c) => rows.every(({ values }) => values[c] === null || values[c] === "" || (columns[c].role === "count" && !values[c]));
  return [...columns.keys()].filter((c) => columns[c].role !== "spread" && (hasExtras || !columns[c].extra) && !isEmpty(c));
}

const headingOf = ({ name, heading }) => heading ?? name;

// As Python's format `g`.
function general(value, digits) {
  if (!Number.isFinite(value)) return String(value);
  const [mantissa, exponent] = value.toExponential(digits - 1).split("e").map(Number);
  if (exponent >= -4 && exponent < digits) return String(Number(value.toPrecision(digits)));
  return `${mantissa}e${exponent < 0 ? "-" : "+"}${String(Math.abs(exponent)).padStart(2, "0")}`;
}

// To two digits of `spread`, or without one to four digits. `written` puts the numbers together.
function toOnePlace(values, spread, written) {
  const power = Math.floor(Math.log10(Math.max(...values.map(Math.abs)) || 1));
  const last = spread ? Math.max(Number(spread.toExponential(1).split("e")[1]) - 1, power - 5) : power - 3;
  const exponent = power >= -4 && power < 6 ? 0 : power;
  const text = written(values.map((value) => (value / 10 ** exponent).toFixed(Math.max(exponent - last, 0))));
  if (!exponent) return text;
  return values.length > 1 ? `(${text})e${exponent}` : `${text}e${exponent}`;
}

function meanAndSpread(mean, spread) {
  if (!Number.isFinite(mean)) return String(mean);
  return toOnePlace(spread === null ? [mean] : [mean, spread], spread, (texts) => texts.join(" ± "));
}

function differenceAndInterval(difference, low, high) {
  if (!Number.isFinite(difference)) return String(difference);
  const signed = (text) => (text.startsWith("-") ? text : `+${text}`);
  if (low === null) return toOnePlace([difference], null, ([text]) => signed(text));
  return toOnePlace([difference, low, high], (high - low) / 2, ([text, ...ends]) => `${signed(text)} [${ends.join(", ")}]`);
}

// Of the number in column `c`, with those that share its cell.
function numberText(columns, values, c) {
  const { role } = columns[c], value = values[c];
  if (role === "difference") return differenceAndInterval(...values.slice(c, c + 3));
  if (role === "interval") return differenceAndInterval(...values.slice(c, c + 3)).replace(/[+-][\d.]+ (?=\[)/, "");
  if (columns[c + 1]?.role === "spread") return meanAndSpread(value, values[c + 1]);
  if (role === "p") return value < 0.001 ? "< 0.001" : value.toFixed(3);
  if (role !== "metric" && Number.isInteger(value) && Math.abs(value) < 1e6) return String(value);
  // A typed value such as 0.99999 keeps its digits. A sampled one is rounded.
  const digits = role === "setting" && [4, 5, 6, 7, 8, 9, 10].find((count) => Number(value.toPrecision(count)) === value);
  return general(value, digits || 4);
}

// Of a cell that holds no number.
const wordsOf = (columns, values, c) => values[c] ?? values[columns.findIndex(({ name }) => name === columns[c].if_blank)] ?? "";
