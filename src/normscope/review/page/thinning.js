// Choosing which rows to draw. All computing comes before it, and no extreme or non-finite value is lost.

const MOST_POINTS = 1000; // Of a curve. With more rows in view, it is cut into half as many stretches.
const MOST_COLUMNS = 300; // Of a map. A column narrower than a pixel might not be seen.

// Among the rows from `start` to before `stop`: those of the least and the greatest value that can be drawn, of the
// first that is not finite, and of the first that a log scale cannot show. Each is -1 if there is none.
function tellingRows(values, start, stop, isLog) {
  let least = -1, greatest = -1, notFinite = -1, notPositive = -1, low = Infinity, high = -Infinity;
  for (let row = start; row < stop; row++) {
    const value = values[row];
    if (!Number.isFinite(value)) {
      if (notFinite < 0) notFinite = row;
    } else if (isLog && value <= 0) {
      if (notPositive < 0) notPositive = row;
    } else {
      if (value < low) {
        low = value;
        least = row;
      }
      if (value > high) {
        high = value;
        greatest = row;
      }
    }
  }
  return { least, greatest, notFinite, notPositive };
}

// The first row of each stretch, and then `stop`. The stretches are equally wide in the chart.
function stretchBorders(steps, start, stop, isLogX) {
  if (stop - start <= MOST_POINTS) return Array.from({ length: stop - start + 1 }, (_, i) => start + i);
  // The first and the last row stand alone, since they may lie far outside the view.
  const first = steps[start + 1], last = steps[stop - 2], count = MOST_POINTS / 2;
  const stepAt = (share) => (isLogX ? first * (last / first) ** share : first + share * (last - first));
  return unique([start, ...Array.from({ length: count }, (_, i) => firstRowFrom(steps, stepAt(i / count))), stop - 1, stop]);
}

// The points of a band from step `from` to step `to`, and one to either side. `low` and `high` enclose each point's stretch.
function thinnedBand({ steps, mean, low, high, counts }, [from, to], { isLog, isLogX }) {
  const start = Math.max(firstRowFrom(steps, from) - 1, isLogX ? lastRowUpTo(steps, 0) + 1 : 0);
  const stop = Math.min(lastRowUpTo(steps, to) + 2, steps.length);
  const borders = stretchBorders(steps, start, stop, isLogX);
  const points = { steps: [], mean: [], low: [], high: [], counts: counts && [] };
  for (let i = 1; i < borders.length; i++) {
    const within = (values) => tellingRows(values, borders[i - 1], borders[i], isLog);
    const lowest = counts && low[within(low).least], highest = counts && high[within(high).greatest];
    const { least, greatest, notFinite, notPositive } = within(mean);
    for (const row of [least, greatest, notFinite, notPositive].sort(ascending)) {
      if (row < 0 || steps[row] === points.steps.at(-1)) continue;
      points.steps.push(steps[row]);
      points.mean.push(mean[row]);
      points.low.push(lowest ?? low[row]);
      points.high.push(highest ?? high[row]);
      points.counts?.push(counts[row]);
    }
  }
  return points;
}

// For each column of a map, the row of the curve that it shows, or -1. A column has the steps after one border, up to the next.
// A value that is not finite comes first, then one that has no logarithm, then the one farthest from the columns around it.
function shownRows({ steps, values }, borders, isLog) {
  const starts = borders.map((step) => lastRowUpTo(steps, step) + 1);
  const columns = starts.slice(1).map((stop, column) => tellingRows(values, starts[column], stop, isLog));
  const levelOf = (row) => (isLog ? Math.log(values[row]) : values[row]);
  const middles = columns.map(({ least, greatest }) => (levelOf(least) + levelOf(greatest)) / 2);
  return columns.map(({ least, greatest, notFinite, notPositive }, column) => {
    if (notFinite >= 0) return notFinite;
    if (notPositive >= 0) return notPositive;
    if (least === greatest) return least;
    const around = meanOf([-2, -1, 1, 2].map((offset) => middles[column + offset]).filter(Number.isFinite));
    return middles[column] < around ? least : greatest;
  });
}
