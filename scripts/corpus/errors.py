"""The errors that programs return. Outputs that are not finite give NaN."""

from typing import Any

import numpy as np

FLOOR = 0.02  # Added to errors, so that the ratio of two tiny ones does not count as harm.


def error_rate(outputs: Any, labels: Any) -> float:
    """Takes a score for each class in the last axis, or one probability."""
    scores = np.asarray(outputs)
    if not np.isfinite(scores).all():
        return float("nan")
    guesses = scores > 0.5 if scores.shape[-1] == 1 else scores.argmax(-1)
    return FLOOR + float(np.mean(guesses.ravel() != labels.ravel()))


def unexplained(outputs: Any, targets: Any) -> float:
    """The mean squared error over the targets' variance."""
    errors = np.asarray(outputs, "float64").reshape(targets.shape) - targets
    return FLOOR + float(np.mean(errors**2) / targets.var(0).mean())
