// The two charts of the error analysis: the answers against the truth, and the calibration or the spread of the scores.

const LONGEST_CLASS_NAME = 24;
const PALE_SHARE = 1.7; // A share of 1 stays this far from the full colour, so that its count can be read.

function drawErrorCharts(run, output) {
  const name = (what) => [what, output.name, run.label].filter(Boolean).join(", ");
  const choices = {
    "errors-answers": output.matrix ? drawConfusionMatrix : output.points && drawPredictedAgainstTrue,
    "errors-scores": output.calibration ? drawCalibration : output.distribution && drawScoreDistribution,
  };
  for (const [id, drawChart] of Object.entries(choices)) {
    tieZoomTo(id, run.id, output.name);
    if (!drawChart) clearPlot(id);
    fill(`${id}-hint`, drawChart ? drawChart(id, output, name) : "");
  }
}

function errorLayout(id, x, y, height = 380) {
  const axis = (letter, { title, range, ...others }) =>
    ({ ...GRID, automargin: true, title: { text: plain(title), standoff: 8 }, range: zoomOf(id, letter) ?? range, ...others });
  return { height, margin: { l: 50, r: 10, t: 26, b: 40 }, xaxis: axis("x", x), yaxis: axis("y", y) };
}

function diagonal(low, high) {
  return { x: [low, high], y: [low, high], mode: "lines", hoverinfo: "skip", line: { color: themeColour("faint"), width: 1, dash: "dot" } };
}

// Each of these returns the words below its chart.

function drawConfusionMatrix(id, { matrix: { classes, counts, has_others: hasOthers } }, name) {
  const places = [...classes.keys()], totals = counts.map((row) => row.reduce((sum, count) => sum + count, 0));
  const cut = (text) => (text.length > LONGEST_CLASS_NAME ? `${text.slice(0, LONGEST_CLASS_NAME - 1)}…` : text);
  const axis = { tickvals: places, ticktext: classes.map(cut).map(plain), showgrid: false, fixedrange: true };
  const trace = {
    type: "heatmap", x: places, y: places, zmin: 0, zmax: PALE_SHARE, xgap: 1, ygap: 1, showscale: false, hoverinfo: "text",
    z: counts.map((row, truth) => row.map((count) => count / (totals[truth] || 1))),
    text: counts.map((row) => row.map((count) => (count ? String(count) : ""))), texttemplate: "%{text}",
    hovertext: counts.map((row, truth) => row.map((count, answer) =>
      plain(`${classes[truth]} taken for ${classes[answer]}: ${count} of ${totals[truth]}`))),
    colorscale: [[0, themeColour("paper")], [1, themeColour("accent")]],
    textfont: { color: themeColour("ink"), size: classes.length > 12 ? 9 : 12 },
  };
  const onClick = ({ x: answer, y: truth }) => {
    if (!counts[truth][answer] || (hasOthers && Math.max(truth, answer) === classes.length - 1)) return;
    listExamples(JSON.stringify(truth === answer ? ["classes", classes[truth]] : ["confusions", classes[truth], classes[answer]]));
  };
  const xAxis = { ...axis, title: "prediction", autotickangles: [0, -90] };
  const yAxis = { ...axis, title: "target", range: [classes.length - 0.5, -0.5] };
  const layout = errorLayout(id, xAxis, yAxis, Math.max(380, 19 * classes.length + 110));
  plot(id, [trace], layout, { name: name("Confusions"), onClick });
  const others = hasOthers ? ` Only the ${classes.length - 1} commonest targets have a row of their own.` : "";
  return `The colour is a cell's share of its row. Click a cell to list its examples.${others}`;
}

function drawPredictedAgainstTrue(id, { points }, name) {
  const x = [...floatsIn(points.x)], y = [...floatsIn(points.y)];
  const trace = { x, y, mode: "markers", marker: { color: themeColour("accent"), size: 5, opacity: 0.5 },
    hovertemplate: "target %{x:.4g}<br>prediction %{y:.4g}<extra></extra>" };
  const traces = x.length ? [diagonal(...endsOf(x)), trace] : [];
  plot(id, traces, errorLayout(id, { title: "target" }, { title: "prediction" }), { name: name("Predicted against true") });
  const part = x.length < points.count ? ` It draws ${x.length} of ${points.count} values, among them those of the largest errors.` : "";
  return `A right prediction lies on the dotted line.${part}`;
}

function drawCalibration(id, { calibration: { rows, method } }, name) {
  const color = themeColour("accent"), reach = (end) => rows.map((bin) => Math.abs((bin[end] ?? bin.accuracy) - bin.accuracy));
  const total = rows.reduce((sum, bin) => sum + bin.count, 0);
  const hovertext = rows.map((bin) =>
    `${counted(bin.count, "example")}<br>probability ${shown(bin.probability, 3)}<br>accuracy ${shown(bin.accuracy, 3)}`);
  const shares = { type: "bar", x: rows.map((bin) => (bin.from + bin.to) / 2), y: rows.map((bin) => bin.count / total),
    width: rows.map((bin) => 0.94 * (bin.to - bin.from)), marker: { color: themeColour("line") }, hovertext, hoverinfo: "text" };
  const accuracies = { x: rows.map((bin) => bin.probability), y: rows.map((bin) => bin.accuracy), mode: "lines+markers",
    line: { color }, hovertext, hoverinfo: "text", cliponaxis: false,
    error_y: { array: reach("accuracy_high"), arrayminus: reach("accuracy_low"), color, thickness: 1, width: 3 } };
  const layout = errorLayout(id, { title: "probability of the prediction", range: [0, 1.01] }, { title: "accuracy", range: [0, 1.02] });
  const onClick = ({ pointIndex }) => listExamples(JSON.stringify(["calibration", rows[pointIndex].from]));
  plot(id, [shares, diagonal(0, 1), accuracies], layout, { name: name("Calibration"), onClick });
  return `${method} Points below the dotted line are overconfident. A bar is its bin's share of the examples.`;
}

function drawScoreDistribution(id, { distribution: { rows, title }, score }, name) {
  const trace = { type: "bar", x: rows.map((bin) => (bin.from + bin.to) / 2), y: rows.map((bin) => bin.count),
    marker: { color: themeColour("accent") }, hoverinfo: "text",
    hovertext: rows.map((bin) => `${counted(bin.count, "example")} from ${shown(bin.from)} to ${shown(bin.to)}`) };
  plot(id, [trace], { ...errorLayout(id, { title: score }, { title: "examples" }), bargap: 0.06 }, { name: name(title) });
  return `${title} over the test examples for which it is finite.`;
}
