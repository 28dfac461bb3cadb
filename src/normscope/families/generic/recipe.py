"""The settings of the built-in network on a table, which follow from the number of its rows."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from normscope.errors import UserError
from normscope.families.generic.table import TableData
from normscope.interface import Array, DataSource

_EXAMPLES = "normscope.families.generic.examples"
_SMALL_NETWORK, _TABLE_NETWORK = f"{_EXAMPLES}.small_network", f"{_EXAMPLES}.table_network"
_ADAMS = ("keras.optimizers.Adam", "keras.optimizers.AdamW")

_BATCH_SIZES = {0: 64, 2_000: 128, 8_000: 256, 100_000: 1024}  # From so many training rows on.
_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 40, 1000, 6000
_EVALUATIONS = 20
_SAMPLED_ROWS = 1000
_CLIPS = (3.0, 4.0, 6.0)  # In standard deviations.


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
    penalty, gain, clip = _regularization(data)
    if not settings["trainer.overfit_batch"]:
        changes["optimizer.weight_decay_gradient"] = float(f"{penalty / rows:.2g}")
    if settings["optimizer._target_"] in _ADAMS:  # SGD's usual rate is too high for any gain.
        changes |= {"optimizer.learning_rate": 0.005, "model.arguments.gain": gain}
    return changes | {"model.arguments.clip": clip}  # Even None, so that folds have the same keys.


def _regularization(data: TableData) -> tuple[float, float, float | None]:
    """The penalty on half the squared weights against the summed loss, the gain and the clip.

    The network's linear part gets the penalty divided by the squared gain. The dense layers need
    more where there is more to learn by heart: noise in amounts, and many inputs for classes.
    """
    try:
        task = data.targets[""].task
    except UserError:  # The targets leave it open, and the loss may still decide it.
        return 16, 4.0, None
    train = data.splits["train"]
    places = np.random.default_rng(0).permutation(len(train))[:_SAMPLED_ROWS]
    rows = train.load(places, None)
    inputs = rows.get("input", np.zeros((len(places), 1)))  # Without the embedded columns.
    if task != "regression":
        return min(max(2 * math.sqrt(inputs[0].size), 6), 16), 4.0, None
    # One outlier can ruin a squared error, so this takes the tightest clip that costs little.
    noise = unexplained_share(inputs, rows["vector"])
    for clip in _CLIPS:
        clipped_noise = unexplained_share(inputs.clip(-clip, clip), rows["vector"])
        if clipped_noise < noise + 0.005:
            return 36 * clipped_noise + 2, 2.0, clip
    return 36 * noise + 2, 2.0, None


def unexplained_share(inputs: Array, targets: Array) -> float:
    """1 - R² of the best of some ridge regressions, if each row is predicted from the others."""
    x, y = (values.reshape(len(values), -1).astype(float) for values in (inputs, targets))
    x, y = x - x.mean(0), (y - y.mean(0)) / np.where(y.std(0) > 0, y.std(0), 1)
    directions, sizes, _ = np.linalg.svd(x, full_matrices=False)  # [rows, rank] and [rank].
    errors = [1.0]
    for penalty in (0.1, 1, 10, 100) if len(x) > 1 else ():
        kept = sizes**2 / (sizes**2 + penalty)
        residuals = y - directions * kept @ (directions.T @ y)
        leverages = directions**2 @ kept + 1 / len(x)
        errors.append(np.mean(np.square(residuals / (1 - leverages[:, None]))))
    return min(errors)


def _within(value: float, least: int, most: int, *, unit: int) -> int:
    return min(max(math.ceil(value / unit) * unit, least), most)
