// Short labels for runs and settings, from the keys that tell them apart. As in labels.py.

const LONGEST_VALUE = 32;

// What was swept in a run's own folder comes first, then what tells it from the others.
// A label has no more keys than that takes, or `least` keys if as many were swept. The `spare` keys are only for runs that are otherwise alike.
function labelsOf(runs, allKeys, least = 0, spare = []) {
  const keys = [...allKeys, ...spare].filter((key) => differsAmong(runs, key)), sweepable = keys.filter((key) => !spare.includes(key));
  const swept = new Map([...Map.groupBy(runs, (run) => run.folder)]
    .map(([folder, siblings]) => [folder, sweptKeys(siblings, sweepable, least)]));
  return runs.map((run) => {
    const own = [...swept.get(run.folder)];
    let alike = runs;
    for (const key of [...own, ...keys]) {
      const stillAlike = alike.filter((other) => cellOf(other, key) === cellOf(run, key));
      if (stillAlike.length < alike.length && !own.includes(key)) own.push(key);
      alike = stillAlike;
    }
    return own.filter((key) => cellOf(run, key) !== null).map((key) => briefSetting(run, key, keys)).join(" ");
  });
}

function sweptKeys(siblings, candidates, least) {
  const keys = [];
  let kinds = 1; // How many of the siblings those keys tell apart.
  for (const key of candidates) {
    const withIt = new Set(siblings.map((run) => valuesOf(run, [...keys, key]))).size;
    if (withIt > kinds || (keys.length < least && differsAmong(siblings, key))) {
      keys.push(key);
      kinds = withIt;
    }
  }
  return keys;
}

// `key=value`. The key's last part will do if no other of `keys` ends in it.
function briefSetting(run, key, keys) {
  const endOf = (name) => name.split(".").at(-1), text = shownSetting(cellOf(run, key));
  const name = keys.filter((other) => endOf(other) === endOf(key)).length === 1 ? endOf(key) : key;
  return `${name}=${text.length <= LONGEST_VALUE ? text : `…${text.slice(1 - LONGEST_VALUE)}`}`;
}
