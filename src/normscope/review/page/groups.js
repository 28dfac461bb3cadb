// Which runs are the seeds of one setting, and the labels and colours of both.

function regroup() {}

const PALETTE = ["#2456c9", "#e07b00", "#17915a", "#c7304f", "#7d4fd1", "#0f9bb0", "#8a6240",
  "#d45fb5", "#6b7685", "#93a000"];
const DASHES = ["solid", "dash", "dot"];

// Seeds of one setting share a colour, unless there is only one setting.
function styleOf(run, isMean = false) {
  const rank = isMean ? 0 : DATA.groups[run.group].members.indexOf(run.index);
  if (DATA.groups.length === 1) return { color: PALETTE[rank % PALETTE.length], dash: "solid" };
  const turn = Math.floor(run.group / PALETTE.length);
  return { color: PALETTE[run.group % PALETTE.length], dash: DASHES[(turn + rank) % DASHES.length] };
}

function swatch({ color, dash }) {
  const node = element("span", { className: "swatch" });
  node.style.borderTopColor = color;
  node.style.borderTopStyle = { solid: "solid", dash: "dashed", dot: "dotted" }[dash];
  return node;
}

// Of each setting, the seeds that finished. Until one has, all that did not fail.
function averagedRuns(runs) {
  const complete = new Set(runs.filter((run) => SUCCESSES.includes(run.status)).map((run) => run.group));
  return runs.filter((run) => (complete.has(run.group) ? SUCCESSES.includes(run.status) : !run.hasFailed));
}

const hasSeeds = (runs) => unique(runs.map((run) => run.group)).length < runs.length;
