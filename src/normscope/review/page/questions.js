// What Python computes for the page; see page_questions.py. A question has a name, and is about `sides`: lists of runs.

const answers = new Map(), questions = new Map(); // By name, the latest one: {key, version, content}.

// The tab's answer, or undefined until it has come. It is asked for again when one of the runs changes.
function answerTo(name, sides, options = {}) {
  const content = { name, sides: sides.map((runs) => runs.map((run) => run.id)), options };
  const key = JSON.stringify(content), version = sides.flat().map((run) => run.version).join(), known = answers.get(name);
  if (known?.key === key && known.version === version) questions.delete(name);
  else questions.set(name, { key, version, content });
  return known?.key === key ? known.content : undefined;
}

// The answer that a report file holds, if it has one for these runs.
const heldAnswer = (name, sides) => EMBEDDED.answers[name][sides.map((runs) => runs.map((run) => run.index).join()).join(" ")];

async function fetchAnswers() {
  const asked = [...questions];
  questions.clear();
  await Promise.all(asked.map(async ([name, { key, version, content }]) => answers.set(name, { key, version, content: await ask("answer", content) })));
}
