// Two charts, each overlaying one tag of every ticked run.

const SIDES = ["left", "right"];

function fillTagSelects() {
  const monitor = RUNS.map((run) => run.monitor).find((tag) => DATA.tags.includes(tag));
  const first = { left: "losses/total", right: monitor ?? "gradients/global" };
  for (const side of SIDES) {
    const groups = new Map();
    for (const tag of [...DATA.tags].sort()) {
      const label = tag.split("/")[0];
      if (!groups.has(label)) groups.set(label, element("optgroup", { label }));
      groups.get(label).append(new Option(tag, tag, false, tag === first[side]));
    }
    $(`tag-${side}`).replaceChildren(...groups.values());
    showTag(side, $(`tag-${side}`).value);
  }
}

// Takes a log scale if the values span orders of magnitude.
function showTag(side, tag) {
  let low = Infinity, high = -Infinity;
  for (const index of drawnRuns()) {
    for (const value of curvesOf(RUNS[index]).get(tag)?.values ?? []) {
      if (Number.isFinite(value) && value) [low, high] = [Math.min(low, value), Math.max(high, value)];
    }
  }
  $(`tag-${side}`).value = tag;
  $(`log-${side}`).checked = low > 0 && high > 100 * low;
}

// A run's line, and a cross at its last finite value if a non-finite one follows.
function tracesOf(index, tag) {
  const curve = curvesOf(RUNS[index]).get(tag);
  if (!curve) return [];
  const y = Array.from(curve.values, (value) => (Number.isFinite(value) ? value : null));
  const { color, dash } = STYLES[index], name = plain(RUNS[index].label);
  const line = { x: curve.steps, y, name, meta: index, mode: y.length < 12 ? "lines+markers" : "lines",
    line: { color, dash, width: index === inside.run ? 2.6 : 1.4 }, marker: { size: 5 },
    hovertemplate: `${name}<br>step %{x}: %{y:.4~g}<extra></extra>` };
  const bad = y.indexOf(null);
  if (bad < 1) return [line];
  return [line, { x: [curve.steps[bad]], y: [y[bad - 1]], meta: index, mode: "markers",
    marker: { color, symbol: "x", size: 11 },
    hovertemplate: `${name}<br>step %{x}: ${curve.values[bad]}<extra></extra>` }];
}

// One run that blew up must not flatten the others, so the axis fits those without findings.
function rangeOf(traces, isLog) {
  const sound = traces.filter((t) => !RUNS[t.meta].findings.length);
  const usable = (t) => t.y.filter((y) => y !== null && (!isLog || y > 0));
  const ends = (some) => some.map(usable).filter((y) => y.length)
    .flatMap((y) => [Math.min(...y), Math.max(...y)]).map((y) => (isLog ? Math.log10(y) : y));
  const [fit, all] = [ends(sound), ends(traces)];
  const [low, high] = [Math.min(...fit), Math.max(...fit)], span = high - low;
  if (!(span > 0) || inside.finding || Math.max(...all) < high + span) return undefined;
  return [low - 0.05 * span, high + 0.3 * span];
}

function drawCurves() {
  const drawn = drawnRuns();
  for (const side of SIDES) {
    const tag = $(`tag-${side}`).value, isLog = $(`log-${side}`).checked, chart = $(`chart-${side}`);
    const traces = drawn.flatMap((index) => tracesOf(index, tag));
    const onsets = RUNS[inside.run].findings.filter((f) => f.tag === tag && drawn.includes(inside.run));
    Plotly.react(chart, traces, {
      font: FONT, showlegend: false, hovermode: "closest", margin: { l: 56, r: 10, t: 10, b: 40 },
      xaxis: { title: { text: "step" }, gridcolor: "#eef0f5", zeroline: false },
      yaxis: { type: isLog ? "log" : "linear", range: rangeOf(traces, isLog), exponentformat: "e",
        minorloglabels: "complete", gridcolor: "#eef0f5", zeroline: false },
      shapes: onsets.map((finding) => onsetLine(finding.step)),
    }, PLOT_OPTIONS);
    chart.removeAllListeners("plotly_click");
    chart.on("plotly_click", (event) => chooseRun(event.points[0].data.meta));
  }
  $("legend").replaceChildren(...drawn.filter((index) => RUNS[index].blocks.length)
    .map((index) => element("span", {}, swatch(index), RUNS[index].label)));
}

function onsetLine(x) {
  return { type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1,
    line: { color: "#b42318", width: 1.5, dash: "dash" } };
}
