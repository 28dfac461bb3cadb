// How alike the layers of two runs or checkpoints are. Only a page from `normscope similarity` has this map.

function drawSimilarity() {
  const found = EMBEDDED?.similarity, id = "similarity-map";
  $("similarity").hidden = !found;
  if (!found) return;
  const { first, second, rows, columns, values, method, notes } = found;
  const cells = { type: "heatmap", x: columns.map(plain), y: rows.map(plain), zmin: 0, zmax: 1, hoverongaps: false };
  const where = "first: %{y}<br>second: %{x}";
  const missing = values.map((row) => row.map((value) => (value === null ? 1 : null)));
  const roomForNames = Math.min(6 * endsOf(columns.map((name) => name.length))[1], ROOM.most);
  plot(id, [
    { ...cells, z: values, colorscale: "Viridis", colorbar: colourBar("linear CKA"), hovertemplate: `${where}<br>%{z:.3f}<extra></extra>` },
    { ...cells, ...oneColour("muted"), z: missing, hovertemplate: `${where}<br>no CKA<extra></extra>` },
  ], {
    font: { ...FONT, size: 11 }, height: heightFor(rows) + roomForNames, margin: { l: 10, r: 10, t: 24, b: 40 },
    xaxis: { type: "category", range: zoomOf(id, "x"), title: { text: plain(second) }, tickangle: -90, automargin: true, showgrid: false },
    yaxis: { ...layerAxis(id, rows), title: { text: plain(first), standoff: 8 }, showgrid: false },
  }, { name: `${first} and ${second}` });
  const grey = values.flat().includes(null) ? ["A grey layer has no CKA."] : [];
  fill("similarity-hint", [method, "Layers that are the same up to a rotation and a scale score 1.", ...grey, ...notes].join(" "));
}
