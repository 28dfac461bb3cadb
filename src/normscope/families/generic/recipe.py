"""The settings of the built-in network on a table, which follow from the number of its rows."""

import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from normscope.errors import UserError
from normscope.families.generic.table import TableData
from normscope.interface import DataSource

_EXAMPLES = "normscope.families.generic.examples"
_SMALL_NETWORK, _TABLE_NETWORK = f"{_EXAMPLES}.small_network", f"{_EXAMPLES}.table_network"
_ADAMS = ("keras.optimizers.Adam", "keras.optimizers.AdamW")

_BATCH_SIZES = {0: 64, 2_000: 128, 8_000: 256, 100_000: 1024}  # From so many training rows on.
_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 40, 1000, 6000
_EVALUATIONS = 20
_LEAST_PENALTY, _MOST_PENALTY = 6, 16


def for_a_table(
    settings: Mapping[str, Any], given: Collection[str], data: DataSource
) -> dict[str, Any]:
    """Changes to the run's `settings`, by dotted key. Those that the user has `given` stay."""
    factory = settings.get("model.factory")
    is_default = factory == _SMALL_NETWORK and "model.factory" not in given
    if not (isinstance(data, TableData) and (is_default or factory == _TABLE_NETWORK)):
        return {}
    rows, epochs = len(data.splits["train"]), settings["trainer.epochs"]
    batch_size = max(size for least, size in _BATCH_SIZES.items() if rows >= least)
    if "trainer.batch_size" in given:
        batch_size = settings["trainer.batch_size"]
    steps = _within(_EPOCHS * rows / batch_size, _FEWEST_STEPS, _MOST_STEPS, unit=500)
    if epochs:
        steps = epochs * rows / batch_size
    elif "trainer.steps" in given:
        steps = settings["trainer.steps"]
    changes: dict[str, Any] = {"model.factory": _TABLE_NETWORK, "trainer.batch_size": batch_size}
    if not epochs:
        changes["trainer.steps"] = steps
    changes["trainer.eval_every"] = _within(steps / _EVALUATIONS, 25, 250, unit=25)
    if not settings["trainer.overfit_batch"]:
        changes["optimizer.weight_decay_gradient"] = float(f"{_penalty(data) / rows:.2g}")
    if settings["optimizer._target_"] in _ADAMS:
        changes["optimizer.learning_rate"] = 0.005
    elif "model.arguments.gain" not in settings:
        changes["model.arguments.gain"] = 1.0  # SGD's usual rate is too high for larger inputs.
    return changes


def _penalty(data: TableData) -> float:
    """On half the squared weights, against the loss summed over all rows.

    Under the network's gain of 4, its linear part gets a sixteenth, so at most the 1 that is usual
    for a ridge or logistic regression. With few inputs, classes need less: the most would keep
    the dense layers from learning even an exclusive or from 200 rows.
    """
    with suppress(UserError):  # The targets alone may leave the task open.
        if data.targets[""].task != "regression":
            width = sum(values[0].size for values in data.first_inputs().values())
            return min(max(2 * math.sqrt(width), _LEAST_PENALTY), _MOST_PENALTY)
    return _MOST_PENALTY


def _within(value: float, least: int, most: int, *, unit: int) -> int:
    return min(max(math.ceil(value / unit) * unit, least), most)
