// The findings: a line for each run that has any, and the whole verdict of the chosen run.

const FOCUS_SHARE = 0.1; // Of a run's steps, to either side of a finding.
const HEDGES = { confirmed: "As trials show,", refuted: "It seemed that" };

function verdictOf({ cause, verdict, tested }) {
  return cause === "unknown" ? "The evidence does not decide the cause." : `${HEDGES[tested?.outcome] ?? "Most likely,"} ${verdict}.`;
}

const cardClass = (isFatal) => `finding ${isFatal ? "bad" : ""}`;
const failedFirst = () => RUNS.toSorted((a, b) => b.hasFailed - a.hasFailed);

// A run that failed has no finding for it, but belongs among them.
function failureOf(run) {
  if (!run.hasFailed || (run.status === "diverged" && run.findings.length)) return null;
  const reason = (run.note !== run.findings[0]?.headline && run.note) || "Its process ended without a last word.";
  return { headline: `The run is marked ${run.status}.`, reason };
}

const findingKey = (finding) => `${finding.kind} ${finding.where}`;
const chosenFinding = () => runWithId(view.run)?.findings.find((finding) => findingKey(finding) === view.finding);

// The steps around the finding that was clicked, until the user zooms or resets chart `id`.
function focusFor(id) {
  const finding = chosenFinding(), last = chosenRun().step ?? 0;
  if (!finding || finding.whole_run || `${id}-x` in view) return undefined;
  const steps = curveOf(chosenRun(), "losses/total")?.steps ?? [], row = firstRowFrom(steps, finding.step);
  const near = steps.slice(Math.max(row - 4, 0), row + 5);
  const [low, high] = endsOf([...near, finding.step - FOCUS_SHARE * last, finding.step + FOCUS_SHARE * last]);
  return [Math.max(low, 0), Math.min(high, Math.max(last, finding.step) + 0.03 * (high - low) + 0.5)];
}

// The map that shows a finding. A non-finite value has its `fault` from fault_rows.py.
function collectionOfFinding(run, finding) {
  return finding?.fault?.collection ?? [...run.layers.keys()].find((name) => name !== "losses" && finding?.tag?.startsWith(`${name}/`));
}

function namesOfFinding(finding, collection, names) {
  if (!finding) return [];
  if (finding.fault?.collection === collection) return names.filter((name) => finding.fault.names.includes(name));
  return names.filter((name) => `${name}/`.startsWith(`${finding.where}/`) || finding.tag === `${collection}/${name}`);
}

function chooseFinding(id, key) {
  const run = runWithId(id), finding = run.findings.find((one) => findingKey(one) === key);
  const { tag } = finding, collection = collectionOfFinding(run, finding);
  const curves = run.tags.has(tag) ? { "tag-right": tag, "search-right": null, "log-right": null } : {};
  const zooms = [...RUN_CHARTS, "chart-left", "chart-right"].flatMap(zoomKeys);
  change({ run: id, finding: key, ...revealing([run]), ...curves, ...cleared([...zooms, "row", "layer-filter"]),
    ...(collection && { collection }) }, { isStep: true });
  showSection("inside");
}

// For its failure, and for its primary finding or else its repair.
function findingLines(run) {
  const failure = failureOf(run), [primary] = run.findings, lines = [];
  const add = (isFatal, onclick, heading, text, badges = []) => lines.push(
    element("button", { className: cardClass(isFatal), onclick },
      element("span", { className: "link" }, `${run.label} →`), ...badges, bold(heading), ` ${text}`));
  if (failure) add(true, () => chooseRun(run.id), failure.headline, failure.reason);
  if (primary) {
    const choose = () => chooseFinding(run.id, findingKey(primary));
    add(primary.kind === "non_finite", choose, verdictOf(primary), `${primary.headline}.`, outcomeBadges(primary));
  } else if (run.repair) {
    add(false, () => chooseRun(run.id), "No findings.", run.repair.result.join(" · "), [statusBadge(run.repair.outcome)]);
  }
  return lines;
}

function drawFindings() {
  const lines = failedFirst().flatMap(findingLines);
  const isRunning = RUNS.some((run) => run.status === "running");
  fill("finding-list", ...(lines.length ? lines : [`None in any run${isRunning ? " so far" : ""}.`]));
}

// The primary finding takes in those that share its cause.
function drawVerdict(run) {
  const failure = failureOf(run), [primary, ...rest] = run.findings;
  const effects = rest.filter((finding) => finding.cause === primary.cause);
  const listed = (examples) => element("ul", { className: "examples" }, ...examples.map((text) => element("li", {}, text)));
  const described = (finding) => element("div", {}, element("p", {},
    element("button", { className: "link", title: run.id, onclick: () => chooseFinding(run.id, findingKey(finding)) }, `${finding.headline}.`),
    ` ${finding.evidence}`), ...(finding.examples.length ? [listed(finding.examples)] : []));
  const folded = effects.length
    ? [element("details", {}, element("summary", {}, `${effects.length} more with the same cause`), ...effects.map(described))] : [];
  const cards = run.findings.filter((finding) => !effects.includes(finding)).map((finding) =>
    element("div", { className: cardClass(finding.kind === "non_finite") }, ...outcomeBadges(finding), bold(verdictOf(finding)),
      described(finding),
      element("p", { className: "advice" }, finding.advice), ...(finding.tested ? [element("p", {}, finding.tested.sentence)] : []),
      ...(finding === primary ? folded : [])));
  cards.push(...verdictEnding(run));
  if (failure) cards.unshift(element("div", { className: cardClass(true) }, bold(failure.headline), ` ${failure.reason}`));
  if (run.ranking) {
    const { summary, examples } = run.ranking;
    cards.push(element("details", { id: "highest-losses" }, element("summary", {}, summary), listed(examples)));
  }
  if (run.batchAdvice) cards.push(element("p", { id: "batch-advice" }, run.batchAdvice));
  if (run.skipped) cards.push(element("p", { className: "hint" }, run.skipped));
  fill("run-findings", ...cards);
}
