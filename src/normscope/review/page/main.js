// The findings, the choice of a run, and the wiring of the controls.

function findingCard({ headline, evidence, advice, kind, verdict, effects = [] }, ...extras) {
  const isFatal = kind === "non_finite" || kind === undefined;
  const title = verdict ? [element("p", { className: "verdict" }, `Most likely, ${verdict}.`)] : [];
  const folded = effects.length ? [element("details", {},
    element("summary", {}, `${effects.length} more with the same cause`),
    ...effects.map((effect) => element("p", {}, `${effect.headline}. ${effect.evidence}`)))] : [];
  return element("div", { className: `finding ${isFatal ? "bad" : ""}` }, ...extras, element("b", {}, headline),
    ...title, element("p", {}, evidence), element("p", { className: "advice" }, advice), ...folded);
}

// The primary finding comes first, and takes in those that share its cause.
function verdictOf([primary, ...rest]) {
  if (!primary) return [];
  const effects = rest.filter((finding) => finding.cause === primary.cause);
  const verdict = primary.cause === "unknown" ? null : primary.verdict;
  return [{ ...primary, verdict, effects }, ...rest.filter((finding) => !effects.includes(finding))];
}

// A run that failed has no finding for it, but belongs among them.
function problemsOf(run) {
  const isUnexplained = FAILURES.includes(run.status) && run.status !== "diverged";
  const evidence = run.note !== run.findings[0]?.headline && run.note || "Its process ended without a last word.";
  const failure = { headline: `The run is marked ${run.status}`, evidence, advice: "" };
  return [...(isUnexplained ? [failure] : []), ...verdictOf(run.findings)];
}

function drawFindings() {
  const failedFirst = [...RUNS.keys()].sort((a, b) =>
    FAILURES.includes(RUNS[b].status) - FAILURES.includes(RUNS[a].status));
  const cards = failedFirst.flatMap((index) => problemsOf(RUNS[index]).map((finding) => {
    const onclick = () => {
      chooseRun(index, finding);
      $("curves").scrollIntoView({ behavior: "smooth" });
    };
    return findingCard(finding, element("button", { onclick }, `${RUNS[index].label} →`));
  }));
  $("finding-list").replaceChildren(...(cards.length ? cards : ["None in any run."]));
  return failedFirst.find((index) => RUNS[index].findings.length);
}

function chooseRun(index, finding = null) {
  const run = RUNS[index];
  Object.assign(inside, { run: index, finding });
  if (finding?.tag && curvesOf(run).has(finding.tag)) {
    showTag("right", finding.tag);
    const collection = finding.tag.split("/")[0];
    if (collection !== "losses" && collectionsOf(run).includes(collection)) inside.collection = collection;
  }
  fillRunSelect("run", [...RUNS.keys()], index);
  $("run-status").replaceChildren(statusBadge(run.status));
  $("run-findings").replaceChildren(...problemsOf(run).map((problem) => findingCard(problem)));
  drawTable();
  drawCurves();
  drawLayers();
  drawSamples();
  choosePair(index);
}

const counts = new Map();
for (const { status } of RUNS) counts.set(status, (counts.get(status) ?? 0) + 1);
$("counts").append(...[...counts].map(([status, count]) => statusBadge(status, `${count} ${status}`)));

$("filter").oninput = $("all-columns").onchange = () => {
  drawTable();
  drawCurves();
};
$("export-csv").onclick = () => exportTable("csv");
$("export-md").onclick = () => exportTable("md");
for (const side of SIDES) {
  $(`log-${side}`).onchange = drawCurves;
  $(`tag-${side}`).onchange = (event) => {
    showTag(side, event.target.value);
    drawCurves();
  };
}
$("run").onchange = (event) => chooseRun(Number(event.target.value));
$("layer-filter").oninput = $("relative").onchange = drawLayers;
$("first").onchange = (event) => {
  const first = Number(event.target.value), peers = peersOf(first), second = Number($("second").value);
  fillRunSelect("second", peers, peers.includes(second) ? second : nearestPeer(first));
  drawParting();
};
$("second").onchange = $("tolerance").onchange = () => drawParting();

fillTagSelects();
chooseRun(drawFindings() ?? 0);
