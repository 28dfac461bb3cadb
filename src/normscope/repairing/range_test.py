"""Searching for a learning rate: a short run in which it rises exponentially (Smith, 2017)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from normscope.diagnosis.curves import Curves
from normscope.interface import Array
from normscope.runs import tags
from normscope.runs.directory import RunDirectory
from normscope.runs.task import stored_task

STEPS = 100
_LOWEST, _HIGHEST = 1e-6, 10.0
_WINDOW = 9  # Steps. The rate grows fourfold over as many.
# The loss is lowest only after training has become unstable, so the rate stays well below that.
_BELOW_THE_LOWEST, _BELOW_THE_ARRIVAL = 6, 4
RATE = "optimizer.learning_rate"


def rate_overrides(settings: Mapping[str, Any], rate: float) -> list[str]:
    """Groups that have a rate of their own keep its ratio to the main one."""
    of_groups = [k for k in settings if k.startswith("optimizer.") and k.endswith(".learning_rate")]
    rates = {key: rate * settings[key] / settings[RATE] for key in of_groups if settings[RATE]}
    return [f"{key}={value:.3g}" for key, value in ({RATE: rate} | rates).items()]


def range_test_overrides(settings: Mapping[str, Any]) -> list[str]:
    return [
        *rate_overrides(settings, _LOWEST),
        *("schedule=range_test", f"schedule.growth={_HIGHEST / _LOWEST:g}"),
        *(f"trainer.steps={STEPS}", f"trainer.eval_every={STEPS}", "trainer.eval_batches=1"),
        *("trainer.log_every=1", "collections=none", f"collections.every={STEPS}"),
    ]


@dataclass(frozen=True)
class RangeTest:
    rates: Array
    losses: Array  # The median over the steps around each rate. Infinite after a divergence.
    noise: float  # The deviation of one batch's loss, while the rate is still too low to matter.
    is_sgd: bool

    @classmethod
    def of(cls, run: RunDirectory) -> Self:
        steps, logged = Curves(run.metrics_path)[tags.LOSS].finite()
        losses = np.full(STEPS, np.inf)
        losses[steps - 1] = logged
        rates = _LOWEST * (_HIGHEST / _LOWEST) ** (np.arange(STEPS) / STEPS)
        windows = sliding_window_view(np.pad(losses, _WINDOW // 2, "edge"), _WINDOW)
        early = logged[: 2 * _WINDOW]
        noise = 1.5 * np.median(abs(early - np.median(early))) if len(early) else 0.0
        is_sgd = any(optimizer.kind == "SGD" for optimizer in stored_task(run).optimizers)
        return cls(rates, np.median(windows, axis=1), float(noise), is_sgd)

    @property
    def best_rate(self) -> float | None:
        """None if the loss falls at no rate."""
        start = float(np.median(self.losses[: 2 * _WINDOW]))
        fall = start - float(self.losses.min())
        if not np.isfinite(start) or fall <= max(self.noise, 0.01 * abs(start)):
            return None
        # SGD's steps shrink with the gradient. Other optimizers' do not, so they get the rate at
        # which the loss arrives at its lowest level, and not any that it bears once it is there.
        rate = self.rates[np.argmax(self.losses <= start - 0.95 * fall)] / _BELOW_THE_ARRIVAL
        if self.is_sgd:
            rate = self.rates[self.losses.argmin()] / _BELOW_THE_LOWEST
        return float(f"{rate:.1g}")

    @property
    def in_words(self) -> str:
        if self.best_rate is None:
            return f"The loss falls at no rate from {_LOWEST:g} to {_HIGHEST:g}."
        return f"It suggests {self.best_rate:g}."
