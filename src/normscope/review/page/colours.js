// The colour and the dashes of each run and setting. They stay as they are when runs are hidden or added.

const PALETTE_SIZE = 10; // The colours are in style.css.
const paletteColour = (number) => themeColour(`series-${number % PALETTE_SIZE}`);
const DASHES = ["solid", "dash", "dot"];
let givenStyles = { over: null }; // For one choice of what is averaged: {over, count, byId: {number, rank, isFinal}}.

const oldestFirst = () => RUNS.toSorted((a, b) => a.age - b.age);

// The oldest runs go first, so that a reload also keeps the colours. Seeds share one, unless there is only one setting.
function giveColours() {
  const over = averagedKeys().join();
  if (givenStyles.over !== over) givenStyles = { over, count: 0, byId: new Map() };
  for (const run of oldestFirst()) {
    const earlier = givenStyles.byId.get(run.id);
    if (earlier?.isFinal) continue;
    const peers = DATA.groups[run.group].members.filter((index) => index !== run.index)
      .map((index) => givenStyles.byId.get(RUNS[index].id)).filter((peer) => peer && (peer.isFinal || !earlier));
    const isShared = peers.length && DATA.groups.length > 1;
    const number = isShared ? endsOf(peers.map((peer) => peer.number))[0] : earlier?.number ?? givenStyles.count++;
    const rank = earlier?.number === number ? earlier.rank : peers.filter((peer) => peer.number === number).length;
    // A job that waits may turn out to be of another setting.
    givenStyles.byId.set(run.id, { number, rank, isFinal: run.status !== "not started" });
  }
}

function styleOf(run, isMean = false) {
  const members = isMean ? DATA.groups[run.group].members.map((index) => RUNS[index]) : [run];
  const [number] = endsOf(members.map(({ id }) => givenStyles.byId.get(id).number));
  const turn = Math.floor(number / PALETTE_SIZE) + (isMean ? 0 : givenStyles.byId.get(run.id).rank);
  return { color: paletteColour(number), dash: DASHES[turn % DASHES.length] };
}

function swatch({ color, dash }) {
  const node = element("span", { className: "swatch" });
  node.style.borderTopColor = color;
  node.style.borderTopStyle = { solid: "solid", dash: "dashed", dot: "dotted" }[dash];
  return node;
}
