// Drawing the whole page from the view, and following the runs while they train.

const POLL_MILLISECONDS = 3000;
// A section returns false while it waits for data.
const SECTIONS = {
  findings: drawFindings, runs: drawTable, baseline: drawBaseline, "against-setting": drawAgainstSetting, inside: drawInside,
  curves: drawCurves, depth: drawDepth, ranking: drawRanking, "two-runs": drawTwoRuns, errors: drawErrors, "sample-predictions": drawSamples,
  similarity: drawSimilarity, coordinates: drawCoordinates, // Last, since it lets the others fetch first.
};
let isFetching = false;

function notify(text) {
  Object.assign($("notice"), { textContent: text, hidden: !text });
}

function draw() {
  if (!EMBEDDED && !DATA.version) return;
  notePlace();
  // The sections say anew what they lack, so nothing is asked for that has come meanwhile.
  wanted.clear();
  questions.clear();
  $("page").hidden = !RUNS.length;
  notify(RUNS.length ? "" : "There is no normscope run below the log folder yet. The first one will appear here.");
  const counts = Map.groupBy(RUNS, (run) => run.status);
  fill("counts", ...[...counts].map(([status, runs]) => statusBadge(status, `${runs.length} ${status}`)));
  if (RUNS.length) {
    fill("title", DATA.title);
    regroup();
    for (const [id, drawSection] of Object.entries(SECTIONS)) $(id).ariaBusy = String(drawSection() === false);
  }
  holdPlace();
  writeAddress(); // With the defaults that were just drawn.
  document.body.ariaBusy = String(isAnythingWanted() || !window.Plotly);
  if (isAnythingWanted()) fetchAndDraw(fetchWanted);
}

// One request at a time. Drawing again after it asks for whatever was chosen meanwhile.
async function fetchAndDraw(fetchSome) {
  if (isFetching) return;
  isFetching = true;
  let isNew;
  try {
    isNew = await fetchSome();
  } catch (error) {
    notify(`TensorBoard does not answer (${error.message}), so this may be out of date.`);
    return;
  } finally {
    isFetching = false;
  }
  if (isNew || document.body.ariaBusy === "true" || !$("notice").hidden) draw();
}

function poll() {
  if ((!document.hidden && isPageVisible() && !pressed) || !RUNS.length) fetchAndDraw(fetchOverview);
  setTimeout(poll, POLL_MILLISECONDS);
}

function drawFromAddress() {
  readAddress();
  goToPlace();
  draw();
}

$("page").onsubmit = (event) => event.preventDefault();
followTheme(draw);
followPlace();
followGestures();
if (!window.Plotly) $("plotly").onload = () => isFetching || draw(); // The tab fetches its data meanwhile.
HOST.addEventListener("hashchange", drawFromAddress);
if (EMBEDDED) receiveOverview(EMBEDDED.overview);
else poll();
drawFromAddress();
