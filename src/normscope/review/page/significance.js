// Two-sided tests of a difference between the means of runs, with 95% intervals. As in significance.py.
// A difference is {method, value, low, high, p}. Without a test, `method` says why.

const LEVEL = 0.05;
const ROUNDING = 1e-12; // Of the values' size. A smaller standard error is none.

const untested = (method, value = null) => ({ method, value, low: null, high: null, p: null });

// Put t = √freedom / tan(angle), and the tails of Student's distribution are proportional to the integral of
// sin^(freedom - 1) up to that angle. This is Simpson's rule over the angle's square root, in which it is smooth.
function tailArea(angle, freedom) {
  const parts = 400 * Math.ceil(Math.sqrt(freedom) / 4), width = Math.sqrt(angle) / parts;
  let sum = 0;
  for (let i = 1; i <= parts; i++) sum += (i === parts ? 1 : i % 2 ? 4 : 2) * i * Math.sin((i * width) ** 2) ** (freedom - 1);
  return sum * width ** 2;
}

function criticalT(freedom) {
  const wanted = LEVEL * tailArea(Math.PI / 2, freedom);
  let low = 0, high = Math.PI / 2;
  while (high - low > 1e-10) {
    const middle = (low + high) / 2;
    [low, high] = tailArea(middle, freedom) < wanted ? [middle, high] : [low, middle];
  }
  return Math.sqrt(freedom) / Math.tan(low);
}

function tTest(method, value, error, freedom, own) {
  if (!(error > ROUNDING * Math.max(...own.map(Math.abs)) && error < Infinity)) return untested("no spread", value);
  const p = tailArea(Math.atan2(Math.sqrt(freedom), Math.abs(value) / error), freedom) / tailArea(Math.PI / 2, freedom);
  const reach = criticalT(freedom) * error;
  return { method, value, low: value - reach, high: value + reach, p };
}

function welch(own, baseline) {
  const value = meanOf(own) - meanOf(baseline);
  if (Math.min(own.length, baseline.length) < 2) return untested("too few", value);
  const [a, b] = [own, baseline].map((side) => spreadOf(side) ** 2 / side.length);
  return tTest("welch", value, Math.sqrt(a + b), (a + b) ** 2 / (a ** 2 / (own.length - 1) + b ** 2 / (baseline.length - 1)), own);
}

// The training sets of `folds` overlap, so their results vary less than new data would.
function paired(own, baseline, folds) {
  const differences = own.map((value, i) => value - baseline[i]), value = meanOf(differences);
  if (own.length < 2) return untested("too few", value);
  const error = spreadOf(differences) * Math.sqrt(1 / own.length + (folds ? 1 / (folds - 1) : 0));
  return tTest(folds ? "folds" : "paired", value, error, own.length - 1, own);
}

// Adjusted so that the chance of any false claim among them all is at most the level.
function holm(ps) {
  const known = ps.filter((p) => p !== null).sort(ascending), adjusted = new Map([[null, null]]);
  let largest = 0;
  known.forEach((p, i) => {
    largest = Math.max(largest, Math.min(1, (known.length - i) * p));
    adjusted.set(p, largest);
  });
  return ps.map((p) => adjusted.get(p));
}
