// Curves of which a report file holds only some rows; see page_data/curves.py.
// Beside its `steps` and `values`, such a curve has all `logged` steps, and the `ends` of the stretches whose extremes it holds.

const isReduced = (curve) => Boolean(curve?.ends);

// The steps at which a map of these curves has a value in every row.
const mapStepsOf = (curves) => unionOf(curves.map((curve) => curve.ends ?? curve.steps));

// Whether the file holds the last row up to `step` and, with `alsoNext`, the first one from there on.
function holdsRowsAt(curve, step, alsoNext) {
  if (!isReduced(curve) || step < curve.steps[0] || step > curve.steps.at(-1)) return true;
  const row = lastRowUpTo(curve.steps, step), loggedRow = lastRowUpTo(curve.logged, step);
  if (curve.steps[row] !== curve.logged[loggedRow]) return false;
  return !alsoNext || curve.steps[row] === step || curve.steps[row + 1] === curve.logged[loggedRow + 1];
}

// A curve with the `other` one's steps too, for a ratio. Where the file left out its row, and the other's value lies beyond all of that
// stretch, it gets the stretch's nearest extreme. So a spike in one run shows, and is never exaggerated.
function withBoundsFor(other, curve) {
  if (!isReduced(curve)) return curve;
  const steps = [], values = [];
  for (const step of unionOf([curve.steps, other.steps])) {
    const row = lastRowUpTo(curve.steps, step);
    const value = curve.steps[row] === step ? curve.values[row] : boundAt(curve, step, other.values[lastRowUpTo(other.steps, step)]);
    if (value === undefined) continue;
    steps.push(step);
    values.push(value);
  }
  return { ...curve, steps: Float64Array.from(steps), values };
}

function boundAt({ steps, values, logged, ends }, step, rival) {
  if (logged[lastRowUpTo(logged, step)] !== step) return undefined;
  const stretch = firstRowFrom(ends, step);
  const held = values.subarray(lastRowUpTo(steps, ends[stretch - 1]) + 1, lastRowUpTo(steps, ends[stretch]) + 1);
  const [low, high] = endsOf(held);
  if (!held.every(Number.isFinite) || (rival >= low && rival <= high)) return undefined;
  return rival < low ? low : high;
}

// A sentence for a hint, if any of the curves is reduced. `consequence` says what that means for the chart.
function reducedNote(curves, what, consequence) {
  if (!curves.some(isReduced)) return "";
  return ` To stay small, this page holds only some rows of ${what}, with the highest and the lowest of each stretch. `
    + `${consequence} For all rows, use normscope dashboard, or a report of fewer runs. `;
}
