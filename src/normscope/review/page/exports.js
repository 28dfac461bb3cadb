// Saving a table as it is filtered, ticked and sorted. As in tables.py, which has escaped the users' texts for Markdown and LaTeX.

const EXPORT_FORMATS = ["csv", "md", "tex"];

const escaped = (text, format) => DATA.escapes.find(([typed]) => typed === text)?.[1][format] ?? text;

function latexNumber(text) {
  if (!/\d/.test(text)) return text;
  return `$${text.replace(/e\+?(-?)0*(\d+)$/, " \\times 10^{$1$2}").replace("±", "\\pm").replace(" [", "\\ [").replace(/^1 \\times /, "")}$`;
}

// As in data/csv_output.py. Python cannot do it beforehand, since a baseline's label follows the filter.
function csvCell(value) {
  const text = String(value ?? ""), isNegativeNumber = /^-((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|inf)$/.test(text);
  const safe = /^([\t\r]|\s*[=+@-])/.test(text) && !isNegativeNumber ? `'${text}` : text;
  return /[",\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}

function csvText({ columns, rows }) {
  const lines = [columns.map(({ name }) => name), ...rows.map(({ values }) => values)];
  const text = lines.map((cells) => `${cells.map(csvCell).join(",")}\r\n`).join("");
  return /[^\x00-\x7f]/.test(text) ? `\ufeff${text}` : text; // For Excel.
}

// The header, then the rows.
function cellsToRead({ columns, rows }, kept, format) {
  const cell = (values, c) => {
    if (typeof values[c] !== "number") return escaped(wordsOf(columns, values, c), format);
    return format === "tex" ? latexNumber(numberText(columns, values, c)) : numberText(columns, values, c);
  };
  return [kept.map((c) => escaped(headingOf(columns[c]), format)), ...rows.map(({ values }) => kept.map((c) => cell(values, c)))];
}

function markdownText(table) {
  const kept = columnsToRead(table), [head, ...lines] = cellsToRead(table, kept, "md").map((cells) => `| ${cells.join(" | ")} |\n`);
  return `${head}${"|---".repeat(kept.length)}|\n${lines.join("")}${table.caption ? `\n${table.caption}\n` : ""}`;
}

function latexText(table) {
  const kept = columnsToRead(table).filter((c) => table.columns[c].role !== "note");
  const sides = kept.map((c) => (["count", "metric", "difference", "interval", "p"].includes(table.columns[c].role) ? "r" : "l")).join("");
  const [head, ...lines] = cellsToRead(table, kept, "tex").map((cells) => `${cells.join(" & ")} \\\\\n`);
  const others = unique((head + lines.join("")).match(new RegExp(DATA.beyondLatin, "gu")) ?? []).join("");
  const needs = `% Needs \\usepackage{booktabs}${others && `, and XeLaTeX or LuaLaTeX with a font that has ${others}`}\n`;
  const body = `\\toprule\n${head}\\midrule\n${lines.join("")}\\bottomrule\n`;
  return `${needs}${table.caption ? `% ${table.caption}\n` : ""}\\begin{tabular}{${sides}}\n${body}\\end{tabular}\n`;
}

// Lets the buttons whose ids start with `prefix` save what `tableOf` gives.
function offerExports(prefix, name, tableOf) {
  for (const format of EXPORT_FORMATS) {
    $(`${prefix}-${format}`).onclick = () => {
      const text = { csv: csvText, md: markdownText, tex: latexText }[format](tableOf());
      const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
      download(href, `${name}.${format}`);
      setTimeout(() => URL.revokeObjectURL(href), 60000);
    };
  }
}
