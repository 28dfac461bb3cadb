// The axes of a result against a setting. As in figures/setting_axes.py.

const MOST_SETTING_TICKS = 12; // Up to this many values each get a tick.
const CROWDED = 0.03; // Of the axis, between two values.
const HUGE = 10; // Times the next smaller value.

// Their median lies nearer to the middle of a log axis than to that of a linear one.
function areSpreadByFactors(values) {
  const low = values[0], high = values.at(-1);
  if (values.length < 3 || low <= 0 || high < 4 * low) return false;
  const middle = (values[(values.length - 1) >> 1] + values[values.length >> 1]) / 2;
  const onLog = Math.log(middle / low) / Math.log(high / low);
  return Math.abs(onLog - 0.5) < Math.abs((middle - low) / (high - low) - 0.5);
}

// For the distinct values of a setting, in order. A few numbers that crowd on either axis are categories, such as 0, 0.001, 0.01 and 0.1.
function kindOfSettingAxis(values, isScatter) {
  if (!values.every(Number.isFinite)) return "categories";
  const isLog = areSpreadByFactors(values), places = isLog ? values.map(Math.log) : values;
  const leastGap = CROWDED * (places.at(-1) - places[0]);
  const isCrowded = places.slice(1).some((place, before) => place - places[before] < leastGap);
  if (isCrowded && !isScatter && values.length <= MOST_SETTING_TICKS) return "categories";
  return isLog ? "log" : "linear";
}

// Where a value lies, when it is moved by a share of the axis' length.
function placeOnSettingAxis(kind, values, value, shift = 0) {
  if (kind === "categories") return values.indexOf(value) + shift * values.length;
  if (kind === "log") return value * (values.at(-1) / values[0]) ** shift;
  return value + shift * (values.at(-1) - values[0]);
}

// The size before a jump that is tenfold, and wider than all below it. Shares are never huge.
function largestOrdinary(values) {
  const sizes = values.filter(Boolean).map(Math.abs).sort(ascending);
  for (let count = Math.max(2, Math.ceil(sizes.length / 2)); count < sizes.length; count++) {
    const last = sizes[count - 1], following = sizes[count];
    if (following > 1 && following / last > Math.max(HUGE, last / sizes[0])) return last;
  }
  return Infinity;
}

const errorBarOf = ({ mean, spread, values }) => [lowerEndOf(mean, spread, Math.min(...values)), mean + spread];

const drawnValuesOf = (point) => [...point.averaged, ...point.unfinished].map(({ value }) => value);

function ordinaryValuesOf(points) {
  const values = points.flatMap(drawnValuesOf), largest = largestOrdinary(values);
  return values.filter((value) => Math.abs(value) <= largest);
}

function wantsLogValues(points) {
  const [low, high] = endsOf(ordinaryValuesOf(points));
  return low > 0 && high > 100 * low;
}

// It fits all runs and error bars, but for the few whose values are huge. In decades on a log axis.
function valueRangeOf(points, isLog) {
  const ordinary = ordinaryValuesOf(points), kept = new Set(ordinary);
  const bars = points.filter((point) => point.spread !== null && point.values.every((value) => kept.has(value)));
  const ends = [...ordinary, ...bars.flatMap(errorBarOf)];
  const [low, high] = endsOf(isLog ? ends.filter((value) => value > 0).map(Math.log10) : ends);
  const margin = 0.1 * (high - low || Math.abs(low) || 1);
  return [low - margin, high + margin];
}
