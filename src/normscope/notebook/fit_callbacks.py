"""What the callbacks of `fit` do to training, as settings of a run. This loads no TensorFlow."""

import math
from collections.abc import Callable
from typing import Any

from normscope.notebook.fit_arguments import FitCall

_ONLY_WATCHING = (
    *("History", "ProgbarLogger", "CSVLogger", "TensorBoard", "RemoteMonitor", "TerminateOnNaN"),
    *("Watcher", "TqdmCallback", "WandbMetricsLogger"),
)
_MOST_EVALUATIONS = 32  # Unless the patience is shorter than the epochs between two of them.


def follow_callbacks(call: FitCall, rate: float | None) -> None:
    """Adds to the call's settings and notes. `rate` is the compiled one, if that is a number."""
    given = call.arguments.callbacks or []
    given = given if isinstance(given, list | tuple) else getattr(given, "callbacks", [given])
    for callback in given:
        kind, obstacle = type(callback).__name__, None
        if kind == "EarlyStopping":
            obstacle = _stop_early(call, callback)
        elif kind == "LearningRateScheduler":
            obstacle = _follow_rates(call, callback.schedule, rate)
        elif kind not in _ONLY_WATCHING:
            obstacle = "no setting stands for it"
        if obstacle:
            call.notes.append(f"The callback {kind} did not run, since {obstacle}.")


def _stop_early(call: FitCall, callback: Any) -> str | None:
    """Returns what stands in the way, if anything does."""
    if not callback.monitor.startswith("val_"):
        return f"it watches the training's {callback.monitor}"
    if not call.has_own_validation:
        return f"fit would have had no {callback.monitor}"
    frequency, patience = call.arguments.validation_freq, max(int(callback.patience), 1)
    epochs = frequency if isinstance(frequency, int) else 1  # Between two of fit's evaluations.
    fewer = min(math.ceil(call.epochs / epochs / _MOST_EVALUATIONS), patience)
    call.settings["trainer.eval_every"] = fewer * epochs * call.steps_per_epoch
    call.settings["trainer.patience"] = math.ceil(patience / fewer)
    if callback.monitor == "val_accuracy" and len(call.train.y) == 1:
        call.settings["trainer.monitor"] = "eval/accuracy"
    elif callback.monitor != "val_loss":
        call.notes.append(f"EarlyStopping watched val_loss in place of {callback.monitor}.")
        return None
    call.settings["trainer.min_delta"] = abs(float(callback.min_delta))
    for name in ("baseline", "start_from_epoch"):
        if getattr(callback, name):
            call.notes.append(f"EarlyStopping ran without its {name}.")
    return None


def _follow_rates(call: FitCall, schedule: Callable[..., Any], rate: float | None) -> str | None:
    if rate is None:
        return "the optimizer has a schedule of its own"
    rates = []
    for epoch in range(call.arguments.initial_epoch, call.arguments.epochs):
        try:
            rate = float(schedule(epoch, rate))
        except TypeError:  # Keras takes a function of the epoch alone too.
            rate = float(schedule(epoch))
        rates.append(rate)
    if not (rates[0] > 0 and all(0 <= rate < math.inf for rate in rates)):
        return f"its rates run from {min(rates):g} to {max(rates):g}, and begin at {rates[0]:g}"
    call.settings["optimizer.learning_rate"] = rates[0]
    if turns := [epoch for epoch in range(1, len(rates)) if rates[epoch] != rates[epoch - 1]]:
        call.settings |= {
            "schedule": "piecewise",
            "schedule.boundaries": [epoch * call.steps_per_epoch for epoch in turns],
            "schedule.factors": [float(f"{rates[epoch] / rates[0]:.6g}") for epoch in turns],
        }
    return None
