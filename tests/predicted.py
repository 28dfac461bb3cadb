"""Generated runs with test predictions, written without the code under test."""

import csv
import json

import numpy as np

from histories import HOSTILE, STEPS, healthy, write_run

CLASSES = np.array(["cat", "dog", "007", HOSTILE])


def classified(seed, count=600):
    """The columns of an overconfident classifier. Every seed has the same examples."""
    data, model = np.random.default_rng(99), np.random.default_rng(seed)
    truths = data.choice(4, count, p=[0.5, 0.3, 0.15, 0.05])
    probabilities = model.uniform(0.3, 1, count).round(2)  # Some lie on the ends of bins.
    is_right = model.random(count) < probabilities - 0.15
    answers = np.where(is_right, truths, (truths + model.choice([1, 1, 2, 3], count)) % 4)
    return {
        "target": CLASSES[truths],
        "prediction": CLASSES[answers],
        "probability": probabilities,
        "accuracy": is_right * 1,
        "question_type": data.choice(["what", "how many"], count),
        "example": np.array([f"photo {number}.png" for number in range(count)]),
        "loss": np.where(is_right, 0, 2) + model.random(count),
    }


def write_tested(path, columns, *, seed=0, fingerprint="f", metrics=None, target=None):
    """`target` describes the output of a user's model, as data.json does."""
    curves = healthy(seed) | {tag: np.full(len(STEPS), v) for tag, v in (metrics or {}).items()}
    state = {"fingerprint": fingerprint, "metrics": metrics or {}}
    run = write_run(path, curves, config={"seed": seed}, **state)
    if target:
        description = {"sizes": {}, "batch": {}, "assets": {"target": target}}
        (run / "data.json").write_text(json.dumps(description))
    (run / "predictions").mkdir()
    with (run / "predictions" / "examples.csv").open("w", encoding="utf-8-sig", newline="") as file:
        rows = zip(*columns.values(), strict=True)
        guarded = ([f"'{cell}" if str(cell)[:1] == "=" else cell for cell in row] for row in rows)
        csv.writer(file).writerows([columns, *guarded])
    return run
