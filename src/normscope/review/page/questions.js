// What Python computes for the page; see page_data/questions.py. A question has a name, and is about `sides`: lists of runs.

const answers = new Map(), questions = new Map(); // By name, the latest one: {key, version, content}.

// In the tab it is undefined until it has come, and is asked for again when one of the runs changes. A file takes no `options`.
function answerTo(name, sides, options = {}) {
  if (EMBEDDED) return heldAnswer(name, sides);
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
  await Promise.all(asked.map(async ([name, question]) => {
    answers.set(name, { ...question, content: await ask("answer", question.content) });
  }));
}
