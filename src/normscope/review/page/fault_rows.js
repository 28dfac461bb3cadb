// Which map shows a finding, and which of its rows.

// By the phase of a non-finite value, the collections that may show it. Its finding often names only the total loss as its curve.
const FAULT_COLLECTIONS = { input: ["norms"], forward: ["norms"], loss: ["losses"], backward: ["gradients"], update: ["updates", "weights"] };

function collectionOfFinding(run, finding) {
  const collections = [...run.layers.keys()];
  const named = collections.find((name) => name !== "losses" && finding?.tag?.startsWith(`${name}/`));
  return named ?? FAULT_COLLECTIONS[finding?.phase]?.find((name) => collections.includes(name));
}

// The `marked` ones among `names`, whose curves must be loaded. A fault may lie in code that has no row. Then the mark `isStandIn`,
// and is on the first row that the non-finite value reached.
function rowsOfFinding(run, finding, collection, names) {
  const isIn = (name, place) => `${name}/`.startsWith(`${place}/`);
  const own = names.filter((name) => finding
    && (isIn(name, finding.where) || `${collection}/${name}` === (finding.phase === "loss" ? finding.where : finding.tag)));
  if (finding?.kind !== "non_finite") return { marked: own };
  const isFaulty = (name) => {
    const { steps = [], values } = curveOf(run, `${collection}/${name}`) ?? {}, row = firstRowFrom(steps, finding.step);
    return row < steps.length && !Number.isFinite(values[row]);
  };
  if (own.length) return { marked: own.some(isFaulty) ? own.filter(isFaulty) : own };
  const isWhole = names.length === run.layers.get(collection)?.length;
  if (!isWhole || collection !== collectionOfFinding(run, finding)) return { marked: [] };
  const first = (finding.phase === "backward" ? names.toReversed() : names).find(isFaulty);
  return { marked: first ? [first] : [], isStandIn: Boolean(first) };
}
