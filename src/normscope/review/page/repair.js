// How a verdict ends: with the command that would test it, or with what a repair has found.

const outcomeBadges = ({ tested }) => (tested ? [statusBadge(tested.outcome)] : []);

function trialTable({ trials, score }) {
  const columns = [
    ["folder", "", (trial) => trial.directory],
    ["changes", "words", (trial) => trial.changes || "none"],
    ["steps", "count", (trial) => (trial.fork_step ? `${trial.fork_step} to ${trial.step}` : String(trial.step))],
    [score, "metric", (trial) => shown(trial.score)],
    ["to beat", "metric", (trial) => shown(trial.rival)],
    ["result", "", (trial) => statusBadge(trial.result)],
    ["why", "words", (trial) => `${trial.reason} ${trial.remark}`],
  ];
  const headings = columns.map(([name, className]) => element("th", { className }, name));
  const rows = trials.map((trial) => element("tr", {}, ...columns.map(([, className, cell]) => element("td", { className }, cell(trial)))));
  return element("div", { className: "scroll" }, element("table", { id: "trials" }, ...tableParts(headings, rows)));
}

function repairParts(repair) {
  const paragraph = (...content) => element("p", {}, ...content), [first, ...rest] = repair.result;
  const ruledOut = element("ul", {}, ...repair.ruled_out.map((sentence) => element("li", {}, sentence)));
  return [
    bold(first), ...rest.map((line) => paragraph(line)),
    ...(repair.trials.length ? [trialTable(repair)] : []),
    ...(repair.ruled_out.length ? [paragraph("Ruled out:"), ruledOut] : []),
    ...repair.notes.map((note) => paragraph(note)),
    ...(repair.code.length ? [paragraph("In your code:"), element("pre", {}, repair.code.join("\n"))] : []),
  ];
}

// One card, or none for a run that has neither a finding nor a repair.
function verdictEnding({ repair, command }) {
  const parts = repair ? repairParts(repair) : [];
  if (command) parts.push(element("p", {}, `${command.purpose}: `, element("code", {}, command.line)));
  return parts.length ? [element("div", { id: "repair", className: "finding repair" }, ...parts)] : [];
}
