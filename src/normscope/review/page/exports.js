// Saving the table as it is filtered, ticked and sorted. tables.py has escaped the texts, and writes numbers alike.

// Two digits of the spread, and the mean to the same place. Alone, the mean has four digits.
function meanAndSpread(mean, spread) {
  if (!Number.isFinite(mean)) return String(mean);
  const power = Math.floor(Math.log10(Math.max(Math.abs(mean), spread ?? 0) || 1));
  const last = spread ? Math.max(Number(spread.toExponential(1).split("e")[1]) - 1, power - 5) : power - 3;
  const exponent = power >= -4 && power < 6 ? 0 : power;
  const text = (spread === null ? [mean] : [mean, spread])
    .map((value) => (value / 10 ** exponent).toFixed(Math.max(exponent - last, 0))).join(" ± ");
  if (!exponent) return text;
  return spread === null ? `${text}e${exponent}` : `(${text})e${exponent}`;
}

function numberCell(values, column, role, format) {
  if (values[column] === null) return "";
  if (format === "csv") return String(values[column]);
  const text = role === "metric" ? meanAndSpread(values[column], values[column + 1]) : String(values[column]);
  if (format !== "tex" || !/\d/.test(text)) return text;
  return `$${text.replace(/e(-?\d+)$/, " \\times 10^{$1}").replace("±", "\\pm")}$`;
}

function exportTable(name, format) {
  const table = DATA.tables[name], { head, columns, rows, joints, foot } = table.exports[format];
  const unticked = untickedIds(), ticked = visibleRows(name).filter(({ runs }) => runs.some((run) => !unticked.has(run.id)));
  const lines = ticked.map(({ number, values }) => {
    const cells = columns.map((column, place) => {
      const { role } = table.columns[column];
      return name === "runs" || role === "setting" ? rows[number][place] : numberCell(values, column, role, format);
    });
    return joints[0] + cells.join(joints[1]) + joints[2];
  });
  const text = head + lines.join("") + foot;
  const mark = format === "csv" && /[^\x00-\x7f]/.test(text) ? "\ufeff" : ""; // For Excel.
  const href = URL.createObjectURL(new Blob([mark + text], { type: "application/octet-stream" }));
  download(href, `${name}.${format}`);
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
