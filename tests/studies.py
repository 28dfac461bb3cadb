"""Generated runs with a test result and a row for each test example."""

import csv
import json

import numpy as np

from histories import STEPS, write_run


def tested_run(path, settings, result=None, *, right=None, columns=None, **state):
    """`settings` are by dotted keys, as typed. `right` has each example's accuracy."""
    config = {}
    for key, value in settings.items():
        *sections, last = key.split(".")
        place = config
        for section in sections:
            place = place.setdefault(section, {})
        place[last] = value
    result = float(np.mean(right) if result is None else result)
    curves = {"losses/total": [1.0, 0.5], "test/accuracy": [result, result]}
    state = {"metrics": {"test/accuracy": result}, "fingerprint": "same"} | state
    state.setdefault("overrides", [f"{key}={json.dumps(v)}" for key, v in settings.items()])
    write_run(path, curves, steps=STEPS[:2], config=config, **state)
    if right is not None:
        cells = {"example": [f"row {n}" for n in range(len(right))], "accuracy": right}
        cells |= columns or {}
        (path / "predictions").mkdir()
        with (path / "predictions" / "examples.csv").open("w", newline="") as file:
            csv.writer(file).writerows([cells, *zip(*cells.values(), strict=True)])
    return path


def answers(seed, skill, count=200):
    """Right or wrong. Some examples are hard for every run."""
    difficulty = np.random.default_rng(0).normal(size=count)
    return (skill - difficulty + np.random.default_rng(seed).normal(size=count) > 0).astype(int)


SKILLS = {("adam", 8): 0.5, ("adam", 16): 1.2, ("sgd", 8): 0.0, ("sgd", 16): 1.1}


def two_factors(folder):
    """Two optimizers and two widths with three seeds. Returns [seeds, examples] by setting."""
    found = {}
    for number, ((optimizer, width), skill) in enumerate(SKILLS.items()):
        found[optimizer, width] = np.array([answers(1 + 3 * number + s, skill) for s in range(3)])
        for seed, right in enumerate(found[optimizer, width]):
            settings = {"optimizer.kind": optimizer, "model.width": width, "seed": seed}
            tested_run(folder / f"{3 * number + seed:02}", settings, right=right)
    return found


def two_sweeps(folder):
    """One over the rate and one over the depth, which share the first settings that were typed."""
    for sweep, key, values in (("rates", "rate", (0.1, 0.01)), ("steps", "depth", (1, 2))):
        shared = {
            "model.kind": sweep,
            "trainer.steps": len(sweep + key),
            "trainer.log_every": len(key),
        }
        shared |= {f"model.{sweep}_{number}": number for number in range(6)}
        for number in range(4):
            settings = shared | {f"model.{key}": values[number // 2], "seed": number % 2}
            tested_run(folder / sweep / str(number), settings, 0.6 + 0.06 * number)
    return folder


# Of `two_factors`: filters and the runs that they leave, or what is said if they are mistaken.
FILTERS = {
    "kind=adam,sgd width=16 seed=0": [3, 9],
    "KIND = Adam  width=8, 16 -width=8 seed!=1": [3, 5],
    "width>8 seed>=2": [5, 11],
    "width<1e1 seed<=0.0": [0, 6],
    '"sg" -seed=0,1 finished': [8, 11],
    "run=07": [7],
}
MISTAKEN_FILTERS = {
    "accuracy>0.99": r"test/accuracy is from 0\.\d+ to 0\.\d+\.",
    "accuracy>70%": "> needs a number",
    "-accuracy>0,7": "> needs a number",
    "kind=muon": r"optimizer\.kind is adam, sgd\.",
    "kind=adam,sdg": r"run has sdg: optimizer\.kind is adam, sgd\.",
    "kind=adam, width=8": "run has width=8: ",
    "kind=adam AND width=8": "every word must match",
    "-widht=8": "is called widht.*width",
    "seed=0 seed=1": "seed=1 leaves no run",
    "diverged": "in its name, status, settings or note",
}
