"""`data=quadratics` and `data=small_nets`: problems for a learned optimizer, and its scores."""

from collections import defaultdict
from contextlib import suppress
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np

from normscope.data.cache import digest
from normscope.data.pictures import BLUE, GREEN, ORANGE, Series, captioned, plotted
from normscope.errors import UserError
from normscope.families.generic import arrays
from normscope.families.meta.baselines import NAMES, Baselines
from normscope.families.meta.drawn import DrawnSplit, drawn_splits
from normscope.families.meta.problems import Classifier, problem_of
from normscope.interface import (
    Array,
    Arrays,
    Columns,
    ColumnScorer,
    DataSource,
    Sample,
    Scorer,
    Split,
)

_START_SIZE = 0.01  # The deviation of the parameters at first.
_EARLY_STEP = 20
_MOST_TUNING_PROBLEMS = 128
_POINTS, _FEATURES, _CLASSES = 4000, 16, 8  # Of the generated clusters.


class ProblemData(DataSource):
    """A batch has each problem's `start`, `inputs` and `targets`.

    `key` lists, as JSON values, what the problems depend on besides their description.
    """

    def __init__(
        self, problem: dict[str, Any], splits: dict[str, DrawnSplit], key: Any, is_generated: bool
    ) -> None:
        self._problem, self.splits, self.is_generated = problem, splits, is_generated
        self.fingerprint = digest(problem, *key)

    @cached_property
    def baselines(self) -> Baselines:
        validation = self.splits["validation"]
        tuning = validation.load(np.arange(min(len(validation), _MOST_TUNING_PROBLEMS)), None)
        return Baselines(problem_of(self._problem), tuning)

    def scorer(self, split: str) -> Scorer:
        return _PathScorer(self.baselines if split == "test" else None)

    def sizes(self) -> dict[str, Any]:
        return {"problem": self._problem}

    def samples(
        self, split: str, indices: Array, outputs: Arrays, end_points: Arrays
    ) -> list[Sample]:
        batch, learned = self.splits[split].load(indices, None), outputs["path_losses"]
        steps = learned.shape[1] - 1
        paths = {name: self.baselines.paths(name, batch, steps, steps) for name in NAMES}
        paths["learned"], samples = learned, []
        for row, index in enumerate(indices.tolist()):
            logarithms = np.log(np.maximum([path[row] for path in paths.values()], 1e-12))
            series = [
                Series(np.arange(steps + 1), values, colour)
                for values, colour in zip(logarithms, (BLUE, GREEN, ORANGE), strict=True)
            ]
            low = np.nan_to_num(logarithms, nan=np.inf).min()
            adam, momentum, ours = (float(path[row, -1]) for path in paths.values())
            lines = [
                f"log loss over {steps} steps, from {learned[row, 0]:.3g} to:",
                f"learned (orange) {ours:.3g}, Adam (blue) {adam:.3g}, "
                f"momentum (green) {momentum:.3g}",
            ]
            picture = captioned([plotted(series, low, logarithms[0, 0] + 0.5)], lines)
            fields = {"problem": index, "learned": ours, "adam": adam, "momentum": momentum}
            samples.append(Sample(picture, fields))
        return samples

    def example_names(self, split: str, indices: Array) -> list[str]:
        return [f"problem {index} of {split}" for index in indices.tolist()]


def quadratics(*, size: int, together: int, problems: int) -> ProblemData:
    def draw(generator: np.random.Generator) -> Arrays:
        return {
            "start": _start(generator, together * size),
            "inputs": generator.random((together, size, size), np.float32),
            "targets": generator.random((together, size), np.float32),
        }

    splits = drawn_splits(draw, problems)
    return ProblemData({"kind": "quadratic"}, splits, (size, together, problems), is_generated=True)


def small_nets(
    *,
    root: str | None,
    hidden: int,
    activation: str,
    examples_per_step: int,
    batches: int,
    problems: int,
    plain_split: bool = False,
) -> ProblemData:
    """Each split's problems draw their examples from the same split of the arrays."""
    source = _clusters() if root is None else _classes_in(root, plain_split)
    first = source.splits["train"].load(np.zeros(1, int), None)["input"]
    net = Classifier(first.size, hidden, source.sizes()["target"]["shape"][0], activation)
    shape = (batches, examples_per_step)
    scale = np.float32(255 if first.dtype == np.uint8 else 1)

    def draw(split: Split, generator: np.random.Generator) -> Arrays:
        drawn = split.load(generator.integers(len(split), size=prod(shape)), None)
        return {
            "start": _start(generator, sum(map(prod, net.shapes()))),
            "inputs": drawn["input"].reshape(*shape, -1).astype(np.float32) / scale,
            "targets": drawn["label"].reshape(shape),
        }

    splits = {
        name: DrawnSplit(name, problems, partial(draw, split))
        for name, split in source.splits.items()
    }
    problem, key = {"kind": "classifier", **vars(net)}, (source.fingerprint, shape, problems)
    return ProblemData(problem, splits, key, is_generated=root is None)


class _PathScorer(ColumnScorer):
    def __init__(self, baselines: Baselines | None) -> None:
        self._baselines = baselines
        self._losses: dict[str, list[float]] = defaultdict(list)

    def update(self, indices: Array, batch: Arrays, outputs: Arrays) -> None:
        learned = outputs["path_losses"]
        steps = learned.shape[1] - 1
        for step in dict.fromkeys([min(_EARLY_STEP, steps), steps, 0]):
            paths = {"loss": learned}
            if self._baselines and step:
                paths |= {f"{n}_loss": self._baselines.paths(n, batch, steps, step) for n in NAMES}
            for name, path in paths.items():
                self._losses[f"{name}_at_{step}"] += path[:, step].tolist()

    def metrics(self) -> dict[str, float]:
        return {name: float(np.mean(losses)) for name, losses in self._losses.items()}

    def example_columns(self) -> Columns:
        columns = {name: list(np.array(own, np.float32)) for name, own in self._losses.items()}
        return {"problem": range(len(columns["loss_at_0"])), **columns}


def _clusters() -> DataSource:
    random = np.random.default_rng(0)
    labels = random.integers(_CLASSES, size=_POINTS)
    centres = random.normal(size=(_CLASSES, _FEATURES))
    points = centres[labels] + random.normal(size=(_POINTS, _FEATURES))
    given = {"x_train": points, "y_train": labels}
    return arrays.from_arrays(given, "the generated clusters")


def _classes_in(root: str, plain_split: bool) -> DataSource:
    source = arrays.load(
        root=root,
        task="classification",
        validation_fraction=0.1,
        test_fraction=0.1,
        plain_split=plain_split,
    )
    source.numbers_from_zero = True
    with suppress(UserError):
        if len(source.sizes()["target"]["shape"]) == 1:
            return source
    raise UserError(f"data=small_nets needs one class for each example, which {root} lacks.")


def _start(generator: np.random.Generator, count: int) -> Array:
    return _START_SIZE * generator.standard_normal(count, np.float32)
