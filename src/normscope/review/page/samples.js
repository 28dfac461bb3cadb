// A run's sample predictions, and pictures of examples that can be enlarged.

// `item` is from `sample_items` in page_data/samples.py. An element of the class "samples" lays such figures out.
function sampleFigure({ png, fields, wrong }) {
  const onclick = (event) => enlarge(event.currentTarget.parentElement);
  const picture = png && element("button", { title: "Enlarge", onclick },
    element("img", { src: `data:image/png;base64,${png}`, alt: "An example with the model's prediction" }));
  const lines = Object.entries(fields).map(([name, value]) => element("div", {}, bold(`${name}: `), shown(value)));
  return element("figure", { className: wrong ? "wrong" : "" }, picture || "",
    element("figcaption", {}, wrong ? statusBadge("failed", "wrong") : "", ...lines));
}

// The dialog steps through copies of the figure and its neighbours, so new data does not change what is being looked at.
function enlarge(figure) {
  const dialog = $("enlarged"), originals = [...figure.parentElement.querySelectorAll("figure:has(img)")];
  const copies = originals.map((original) => original.cloneNode(true));
  let number = originals.indexOf(figure);
  const move = (by) => {
    number = (number + by + copies.length) % copies.length;
    const parts = [...copies[number].querySelectorAll("img, figcaption")];
    $("enlarged-figure").replaceChildren(...parts.map((part) => part.cloneNode(true)));
    fill("enlarged-number", `${number + 1} of ${copies.length}`);
  };
  $("enlarged-previous").onclick = () => move(-1);
  $("enlarged-next").onclick = () => move(1);
  $("enlarged-close").onclick = () => dialog.close();
  dialog.onkeydown = (event) => {
    if (event.key === "ArrowLeft") move(-1);
    if (event.key === "ArrowRight") move(1);
  };
  dialog.onclick = (event) => {
    if (event.target === dialog) dialog.close(); // Its backdrop, or its edge.
  };
  move(0);
  dialog.showModal();
  $("enlarged-close").focus();
}

// It is the run of "Inside a run", which can be chosen in either place.
function drawSamples() {
  const run = chosenRun();
  showRunMenu("samples-run");
  if (!isLoaded([run], [SAMPLES])) return false;
  const { title, items } = samplesOf(run), wrong = items.filter((item) => item.wrong).length;
  const score = items.some((item) => item.wrong !== null) ? `: ${wrong} of ${items.length} wrong` : "";
  fill("samples-title", items.length ? `${title}${score}` : "This run has no samples.");
  return fill("samples", ...items.map(sampleFigure));
}
