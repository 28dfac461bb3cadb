"""The validation score that trials are judged by. It must not depend on how the loss is set."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from normscope.diagnosis.curves import Curve, Curves
from normscope.interface import Array
from normscope.runs import tags
from normscope.runs.task import TaskDescription

# Of these, each output is judged by the first that it logs.
_ERRORS = (
    *("brier", "mae", "mse", "abs_rel", "photometric_error", "synthesis_error", "angle_degrees"),
    *("rotation_degrees", "mean_absolute_error", "ab_error"),
)
_SHARES = ("roc_auc", "miou", "accuracy")  # 1 is perfect.
_SMALLEST_SHARE = 0.002  # Of mistakes. Below it, halving them is no gain that anyone would see.


@dataclass(frozen=True)
class Score:
    """Trials are compared by their *error*: the score, or what it lacks of 1 if it should rise."""

    names: tuple[str, ...]  # Of the metrics, one for each output. Empty for the validation loss.
    rises: bool = False  # Whether a higher value is better.

    @classmethod
    def of(
        cls,
        curves: Curves,
        task: TaskDescription,
        trainer: Mapping[str, Any] | None = None,
        *,
        is_loss_blamed: bool = False,
    ) -> Self:
        logged, terms = curves.names(tags.EVAL), task.terms.values()
        # Targets of 0 and 1 are classes under one loss and amounts under another.
        are_flags = all((t.targets.distinct, t.targets.high) == (2, 1) for t in terms)
        # Under any other loss than these, the output may be a logit or a distance.
        is_unclear = any(term.kind not in ("squared", "absolute") for term in terms)
        if are_flags and "mse" in logged and is_unclear and not is_loss_blamed:
            return cls(())
        metrics = [m for m in (*_ERRORS, *_SHARES) if not (m == "mae" and task.terms and are_flags)]
        for outputs in ([""], [f"{term}/" for term in task.terms]):
            own = ([n for m in metrics if (n := output + m) in logged] for output in outputs)
            if names := tuple(found[0] for found in own if found):
                return cls(names, rises=len(names) == 1 and _is_share(names[0]))
        if trainer and not trainer["monitor"].startswith(f"{tags.EVAL}/{tags.LOSSES}/"):
            name = trainer["monitor"].removeprefix(f"{tags.EVAL}/")
            return cls((name,), rises=trainer["monitor_mode"] == "max")
        return cls(())

    @property
    def depends_on_the_loss(self) -> bool:
        return not self.names

    @property
    def label(self) -> str:
        named = [f"{tags.EVAL}/{name}" for name in self.names]
        if len(named) > 1:
            return f"the geometric mean of {' and '.join(named)}"
        return named[0] if named else f"{tags.VALIDATION_LOSS} without penalties"

    @property
    def power(self) -> int:
        """That makes gains in a mean distance like those in a squared one."""
        return 2 if self.names and all(name.endswith("mae") for name in self.names) else 1

    @property
    def floor(self) -> float:
        """A difference of errors that is too small to matter."""
        return _SMALLEST_SHARE if self.rises or self.names == ("brier",) else 0.0

    def errors(self, curves: Curves) -> Curve:
        """At each evaluation. What is not finite, or cannot be compared, is infinite."""
        steps, values = curves[tags.VALIDATION_LOSS]
        if self.names:
            parts = np.array([_values_of(name, curves, len(steps)) for name in self.names])
            rising = [self.rises or _is_share(name) for name in self.names]
            parts[rising] = 1 - parts[rising]
            values = parts.prod(axis=0) ** (1 / len(parts))
        else:
            penalties = curves[f"{tags.EVAL}/{tags.WEIGHT_DECAY_LOSS}"].values
            values = values - penalties if len(penalties) == len(values) else values
        return Curve(steps, np.where(np.isfinite(values), values, np.inf))

    def value(self, error: float) -> float | None:
        if not math.isfinite(error):
            return None
        return 1 - error if self.rises else error


def _is_share(name: str) -> bool:
    return name.rpartition("/")[2] in _SHARES


def _values_of(name: str, curves: Curves, count: int) -> Array:
    output, slash, metric = name.rpartition("/")
    alike = ("brier", "mse") if metric in ("brier", "mse") else (metric,)  # For targets of 0 and 1.
    for each in alike:
        values = curves[f"{tags.EVAL}/{output}{slash}{each}"].values
        if len(values) == count:
            return values
    return np.full(count, np.nan)
