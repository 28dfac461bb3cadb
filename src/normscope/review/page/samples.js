// A run's sample predictions.

function drawSamples() {
  const run = chosenRun();
  if (!isLoaded([run], [SAMPLES])) return false;
  const { title, items } = samplesOf(run), wrong = items.filter((item) => item.wrong).length;
  const score = items.some((item) => item.wrong !== null) ? `: ${wrong} of ${items.length} wrong` : "";
  fill("samples-title", items.length ? `${title}${score} · ${run.label}` : `No samples · ${run.label}`);
  return fill("samples", ...items.map(({ png, fields, wrong: isWrong }) => element("figure", { className: isWrong ? "wrong" : "" },
    png && element("img", { src: `data:image/png;base64,${png}`, alt: "A sample prediction" }),
    element("figcaption", {}, isWrong ? statusBadge("failed", "wrong") : "",
      ...Object.entries(fields).map(([name, value]) => element("div", {}, bold(`${name}: `), shown(value)))))));
}
