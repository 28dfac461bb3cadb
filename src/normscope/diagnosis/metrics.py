"""What a run's own metrics say, on the scale of a skill: 0 at chance and 1 at perfection."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from normscope.diagnosis.curves import Curves
from normscope.interface import CROSS_ENTROPIES
from normscope.runs.task import TaskDescription

# Keras numbers a metric whose name is taken, as in auc_1.
_ACCURACY = re.compile(r"acc|((sparse_)?categorical_|binary_)?accuracy(_\d+)?")
_R2 = re.compile(r"r2(_score)?(_\d+)?")
_F1 = re.compile(r"f1(_score)?(_\d+)?")
_AUC = re.compile(r"(roc_)?auc(_\d+)?")


class Score(NamedTuple):
    skill: float
    tag: str
    value: float


def best_score(curves: Curves, task: TaskDescription, collection: str) -> Score | None:
    """Of the last values in `collection`. With several outputs, none speaks for the whole run."""
    return max(_scores(curves, task, collection), default=None) if len(task.terms) < 2 else None


def _scores(curves: Curves, task: TaskDescription, collection: str) -> Iterator[Score]:
    term = next(iter(task.terms.values()), None)
    commonest = term.commonest_share if term and term.kind in CROSS_ENTROPIES else None
    for name in curves.names(collection):
        tag = f"{collection}/{name}"
        value = curves[tag].finite().last
        if _R2.fullmatch(name):
            yield Score(value, tag, value)
        elif _AUC.fullmatch(name):
            yield Score(2 * value - 1, tag, value)
        elif _F1.fullmatch(name) and term and term.kind == "binary" and term.targets.mean < 1:
            always = 2 * term.targets.mean / (1 + term.targets.mean)  # Of always saying yes.
            yield Score((value - always) / (1 - always), tag, value)
        elif _ACCURACY.fullmatch(name) and commonest is not None and commonest < 1:
            yield Score((value - commonest) / (1 - commonest), tag, value)
        elif _ACCURACY.fullmatch(name) and commonest is None and value >= 0.95:
            yield Score(2 * value - 1, tag, value)  # As if there were two equal classes.
