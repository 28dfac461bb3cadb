// Giving an element new content, while what is open, scrolled, selected or focused in it stays so.

const HANDLERS = ["onclick", "onchange", "oninput", "onkeydown"];

// Nodes that are already there are changed to look like `children`, and take over their handlers.
// So a handler must reach its own element through the event, and rows that can move say in their `dataset` what they stand for.
function fill(id, ...children) {
  const focused = document.activeElement, content = new DocumentFragment();
  content.append(...children);
  updateChildren($(id), content);
  if (focused !== document.activeElement) focused?.focus({ preventScroll: true }); // Its row has moved.
}

function updateChildren(parent, model) {
  const models = [...model.childNodes], partners = partnersOf(models, [...parent.childNodes]);
  const staying = new Set(partners.values());
  for (const node of [...parent.childNodes]) if (!staying.has(node)) node.remove();
  let next = parent.firstChild;
  for (const child of models) {
    const node = partners.get(child) ?? child;
    if (node !== child) updateNode(node, child);
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

// For each of `models`, a node of its kind: one with the same text, or else one that begins alike, or else the next.
function partnersOf(models, nodes) {
  const partners = new Map(), free = new Set(nodes);
  for (const length of [Infinity, 30, 0]) {
    if (!free.size) break;
    const keyOf = (node) => [node.nodeName, node.id, JSON.stringify(node.dataset), node.textContent.slice(0, length)].join();
    const candidates = Map.groupBy(free, keyOf);
    for (const model of models.filter((one) => !partners.has(one))) {
      const node = candidates.get(keyOf(model))?.shift();
      if (free.delete(node)) partners.set(model, node);
    }
  }
  return partners;
}

function updateNode(node, model) {
  if (node instanceof Text) {
    if (node.data !== model.data) node.data = model.data;
    return;
  }
  if (node.isEqualNode(model)) { // As most are, so it must be quick.
    const models = [model, ...model.querySelectorAll("*")];
    [node, ...node.querySelectorAll("*")].forEach((one, i) => copyProperties(one, models[i]));
    return;
  }
  for (const name of unique([...node.getAttributeNames(), ...model.getAttributeNames()])) {
    const value = model.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  const { value } = model; // A menu's value goes with its options, which may move to `node`.
  updateChildren(node, model);
  copyProperties(node, model, value);
}

// What attributes do not show.
function copyProperties(node, model, value = model.value) {
  for (const name of HANDLERS) if (node[name] !== model[name]) node[name] = model[name];
  if (["INPUT", "SELECT"].includes(node.nodeName) && node.value !== value) node.value = value;
  if (node.nodeName === "INPUT") node.checked = model.checked;
}
