// The runs. A report has all their data inside it. The TensorBoard tab asks for what it draws.

const SAMPLES = Symbol("samples"); // Stands among a run's tags for its sample predictions.
let DATA = { version: "" }, RUNS = [];
const received = new Map(); // By a run's id, then by tag: {version, content}.
const wanted = new Map(); // By a run's id: the tags to ask for.
const isAnythingWanted = () => wanted.size + questions.size > 0;

function bufferIn(base64) {
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(base64).buffer; // Quicker, where the browser has it.
  const text = atob(base64), bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return bytes.buffer;
}

const floatsIn = (base64) => new Float32Array(bufferIn(base64));

// From pairs of a gap and how often it follows. Curves with the same steps share one array, which makes them quick to compare.
const sharedSteps = new Map();
function stepsIn(gaps) {
  const key = gaps.join(), known = sharedSteps.get(key)?.deref();
  if (known) return known;
  const steps = new Float64Array(gaps.reduce((sum, [, count]) => sum + count, 0));
  let row = 0, step = 0;
  for (const [gap, count] of gaps) {
    for (let i = 0; i < count; i++) steps[row++] = step += gap;
  }
  sharedSteps.set(key, new WeakRef(steps));
  return steps;
}

// The curve of each tag in a block from page_data/curves.py. For one that a file has reduced, see reduced.js.
function curvesIn(block) {
  const logged = stepsIn(block.steps), values = floatsIn(block.values);
  if (!block.ends) return block.tags.map((tag, i) => ({ steps: logged, values: values.subarray(i * logged.length, (i + 1) * logged.length) }));
  const ends = stepsIn(block.ends), steps = Float64Array.from(new Uint32Array(bufferIn(block.rows)), (row) => logged[row]);
  let stop = 0;
  return block.counts.map((count) => {
    const start = stop;
    stop += count;
    return { steps: steps.subarray(start, stop), values: values.subarray(start, stop), logged, ends };
  });
}

function receiveOverview(overview) {
  const layouts = (overview.layouts ?? []).map(({ tags, layers }) => ({ tags: new Set(tags), layers: new Map(layers) }));
  DATA = { ...overview, meanings: new Map(overview.meanings), tags: unique(layouts.flatMap((l) => [...l.tags])).sort() };
  RUNS = overview.runs.map((run, index) => ({ ...run, ...layouts[run.layout], index,
    hasFailed: FAILURES.includes(run.status), hasSucceeded: SUCCESSES.includes(run.status) }));
  for (const run of RUNS) if (!received.has(run.id)) received.set(run.id, new Map());
}

function receiveDetails(run, { blocks, samples }) {
  const own = received.get(run.id), { version } = run;
  if (samples) own.set(SAMPLES, { version, content: samples });
  for (const block of blocks) curvesIn(block).forEach((content, i) => own.set(block.tags[i], { version, content }));
}

// Whether all that these runs have of `tags` is here. What is missing or out of date is asked for.
function isLoaded(runs, tags) {
  let isAllHere = true;
  for (const run of runs) {
    const own = received.get(run.id);
    if (EMBEDDED && !own.size) receiveDetails(run, EMBEDDED.details[run.index]);
    for (const tag of tags) {
      if ((tag !== SAMPLES && !run.tags.has(tag)) || own.get(tag)?.version === run.version) continue;
      wanted.set(run.id, (wanted.get(run.id) ?? new Set()).add(tag));
      isAllHere &&= own.has(tag);
    }
  }
  return isAllHere;
}

async function ask(route, body) {
  const response = await fetch(route, body && { method: "POST", body: JSON.stringify(body) });
  if (!response.ok) throw new Error(`${response.status} ${response.statusText}`);
  const reply = await response.json();
  await endOfGesture();
  return reply;
}

// These two return whether there is anything new to draw.
async function fetchOverview() {
  const overview = await ask(`overview?version=${DATA.version}`);
  if (overview) receiveOverview(overview);
  return Boolean(overview);
}

async function fetchWanted() {
  await Promise.all([fetchDetails(), fetchAnswers()]);
  return true;
}

async function fetchDetails() {
  const asked = RUNS.filter((run) => wanted.has(run.id)).map((run) => [run, [...wanted.get(run.id)]]);
  wanted.clear();
  if (!asked.length) return;
  const replies = await ask("details", Object.fromEntries(asked.map(([run, tags]) =>
    [run.id, { tags: tags.filter((tag) => tag !== SAMPLES), samples: tags.includes(SAMPLES) }])));
  for (const [run, tags] of asked) {
    // A run may have lost a tag since the overview, and it must not be asked for again and again.
    for (const tag of tags) received.get(run.id).set(tag, { version: run.version });
    receiveDetails(run, replies.find((reply) => reply.id === run.id) ?? { blocks: [] });
  }
}

// {steps, values} as typed arrays, or undefined if the run has no such tag.
const curveOf = (run, tag) => (run.tags.has(tag) ? received.get(run.id).get(tag)?.content : undefined);
const samplesOf = (run) => received.get(run.id).get(SAMPLES)?.content ?? { title: "", items: [] };
const runWithId = (id) => RUNS.find((run) => run.id === id);
const meaningOf = (collection) => DATA.meanings.get(collection) ?? collection;
const collectionsOf = (runs) => unique(runs.flatMap((run) => [...run.layers.keys()]));

// The layers of some runs, from the input to the output. One that only some have follows its neighbour.
function layersOf(runs, collection) {
  const names = [];
  for (const order of unique(runs.map((run) => run.layers.get(collection) ?? []))) {
    let place = 0;
    for (const name of order) {
      if (!names.includes(name)) names.splice(place, 0, name);
      place = names.indexOf(name) + 1;
    }
  }
  return names;
}

const tagsIn = (collection, names) => names.map((name) => `${collection}/${name}`);
const isOffset = (name) => /(^|\/)(bias|beta)$/.test(name);
