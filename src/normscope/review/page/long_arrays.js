// A run may have 100,000 rows, and each change draws the whole page. So steps are searched and merged in order, and results are kept.

// In ascending `steps`. It is -1 if all of them come after `step`.
function lastRowUpTo(steps, step) {
  let low = -1, high = steps.length;
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (steps[middle] <= step) low = middle;
    else high = middle;
  }
  return low;
}

// It is their number if all of them come before `step`.
function firstRowFrom(steps, step) {
  const row = lastRowUpTo(steps, step);
  return steps[row] === step ? row : row + 1;
}

// Linear between the points, whose `xs` ascend, and constant beyond them.
function interpolated(x, xs, ys) {
  if (x <= xs[0]) return ys[0];
  const row = lastRowUpTo(xs, x);
  return row === xs.length - 1 ? ys[row] : ys[row] + (ys[row + 1] - ys[row]) * (x - xs[row]) / (xs[row + 1] - xs[row]);
}

// Of lists of ascending steps.
function unionOf(lists) {
  return unique(lists).reduce((a, b) => {
    const merged = new Float64Array(a.length + b.length);
    let i = 0, j = 0, count = 0;
    while (i < a.length || j < b.length) {
      const step = Math.min(a[i] ?? Infinity, b[j] ?? Infinity);
      if (a[i] === step) i++;
      if (b[j] === step) j++;
      merged[count++] = step;
    }
    return count === b.length && ArrayBuffer.isView(b) ? b : count === a.length ? a : merged.slice(0, count);
  }, new Float64Array());
}

// A function of one array or object that computes its result only once.
function remembering(compute) {
  const results = new WeakMap();
  return (key) => results.get(key) ?? results.set(key, compute(key)).get(key);
}

// The last result under this `name`, as long as all `inputs` are the very same.
const lastResults = new Map();
function unlessChanged(name, inputs, compute) {
  const last = lastResults.get(name);
  if (last?.inputs.length === inputs.length && inputs.every((input, i) => Object.is(input, last.inputs[i]))) return last.result;
  const result = compute();
  lastResults.set(name, { inputs, result });
  return result;
}
