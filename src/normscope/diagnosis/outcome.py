"""How well a run has learnt its task, measured against the best constant prediction.

Skill is 1 - loss / constant's loss: 0 at chance and 1 at perfection. For a squared error it is R².
"""

import math
from functools import cached_property

import numpy as np

from normscope.diagnosis.curves import Curve, Curves
from normscope.interface import Array
from normscope.runs.task import TaskDescription

_GOOD_SKILL, _POOR_SKILL, _NO_SKILL = 0.9, 0.3, 0.05
_GOOD_ACCURACY = 0.95
_ACCURACIES = ("accuracy", "acc", "categorical_accuracy", "sparse_categorical_accuracy")
_SETTLED_SHARE = 0.05  # Of the first loss, for a run whose constant is not known.
_PENALTIES = ("losses/weight_decay", "losses/auxiliary")


def late(curve: Curve) -> float:
    """The mean over the last quarter of the steps, or the last half if that has few rows."""
    return mean_between(curve, 0.75 if len(curve.steps) >= 12 else 0.5, 1.0)


def mean_between(curve: Curve, start: float, end: float) -> float:
    """`start` and `end` are shares of the way from the curve's first step to its last."""
    steps, values = curve
    if not len(steps):
        return math.nan
    way = (steps - steps[0]) / (steps[-1] - steps[0]) if len(steps) > 1 else np.ones(1)
    chosen = values[(way >= start) & (way <= end)]
    return float(chosen.mean()) if len(chosen) else math.nan


def first(curve: Curve) -> float:
    return float(curve.values[0]) if len(curve.values) else math.nan


class Outcome:
    """What is not known is NaN, so every comparison with it is false."""

    def __init__(self, curves: Curves, task: TaskDescription) -> None:
        self._curves, self._task = curves, task
        self.steps = int(curves.steps[-1] - curves.steps[0] + 1) if len(curves.steps) else 0
        losses = curves["losses_mean/total"]
        self.losses = losses if len(losses.steps) else curves["losses/total"]
        self.first_loss, self.last_loss = first(curves["losses/total"]), late(self.losses)
        self.terms = [
            name
            for name in curves.names("losses_constant")
            if len(curves[f"losses_constant/{name}"].steps) and not self.is_adversarial
        ]

    @cached_property
    def is_adversarial(self) -> bool:
        """Several optimizers with losses of their own. None of those is then meant to fall."""
        terms = set(self._task.terms)
        others = {f"losses/{name}" for name in set(self._curves.names("losses")) - terms}
        is_one_loss = len(terms) == 1 and others <= {"losses/total", *_PENALTIES}
        has_several = "optimizer/learning_rate_1" in self._curves and not is_one_loss
        return has_several or self._task.has_players

    def constant(self, term: str) -> float:
        return float(self._curves[f"losses_constant/{term}"].values.mean())

    def skill_of(self, term: str, start: float | None = None, end: float = 1.0) -> float:
        """By default, at the end of the run."""
        own, constant = (self._curves[f"losses_{part}/{term}"] for part in ("sampled", "constant"))
        loss, chance = (
            late(curve) if start is None else mean_between(curve, start, end)
            for curve in (own, constant)
        )
        return 1 - loss / chance if chance > 0 else math.nan

    def skill_between(self, start: float | None, end: float = 1.0) -> float:
        """Of the term that does worst."""
        skills = [self.skill_of(term, start, end) for term in self.terms]
        return min((skill for skill in skills if not math.isnan(skill)), default=math.nan)

    @cached_property
    def skill(self) -> float:
        """Dropout and augmentation make training harder, so validation counts if it is better."""
        return float(np.fmax(self.skill_between(None), self.validation_skill))

    @cached_property
    def validation_skill(self) -> float:
        validation = self._curves["eval/losses/total"].values
        if len(self.terms) != 1 or not len(validation):
            return math.nan
        penalty = sum(self._curves[tag].values[-1:].sum() for tag in _PENALTIES)
        chance = self.constant(self.terms[0])
        # The total may be a multiple of the term, and is then no measure of it.
        share = late(self._curves[f"losses_sampled/{self.terms[0]}"]) + penalty
        is_the_term = share < 3 * self.last_loss or share < 0.1 * chance
        return 1 - (validation[-1] - penalty) / chance if is_the_term and chance > 0 else math.nan

    @cached_property
    def validation_gap(self) -> float:
        """How much worse validation is than training, as a share of the loss at chance."""
        steps, validation = self._curves["eval/losses/total"]
        trained = self.losses.steps <= steps[-1:].sum()
        if not len(steps) or not trained.any():
            return math.nan
        training = late(Curve(self.losses.steps[trained], self.losses.values[trained]))
        chance = sum(map(self.constant, self.terms)) or abs(self.first_loss)
        return float(np.divide(validation[-1] - training, chance))

    @cached_property
    def has_blown_up(self) -> bool:
        """The loss is no longer finite, or ends far above where it began."""
        last = self._curves["losses/total"].values[-1:]
        chance = sum(map(self.constant, self.terms))
        has_risen = self.last_loss > 10 * max(abs(self.first_loss), chance)
        return not np.isfinite(last).all() or (has_risen and not self.is_adversarial)

    @cached_property
    def has_learnt(self) -> bool:
        """So well, on the training data, that nothing odd on the way there matters."""
        if self.has_blown_up or self.is_adversarial or self.steps < 2:
            return False
        if math.isnan(self.skill):
            return 0 <= self.last_loss < _SETTLED_SHARE * self.first_loss
        return self.skill >= _GOOD_SKILL or (self.skill > _POOR_SKILL and self._is_accurate())

    @cached_property
    def is_poor(self) -> bool:
        return self._is_below(_POOR_SKILL, fall=0.1)

    @cached_property
    def learns_nothing(self) -> bool:
        return self._is_below(_NO_SKILL, fall=0.02)

    @cached_property
    def recent_gain(self) -> float:
        """The share of the loss that went between the run's third quarter and its last."""
        before, after = (mean_between(self.losses, *part) for part in ((0.5, 0.75), (0.75, 1.0)))
        return float(np.divide(before - after, abs(before)))

    def in_words(self) -> str:
        if math.isnan(self.skill):
            return f"The loss went from {self.first_loss:.3g} to {self.last_loss:.3g}."
        term = min(self.terms, key=lambda name: np.nan_to_num(self.skill_of(name), nan=np.inf))
        loss, chance = (late(self._curves[f"losses_{p}/{term}"]) for p in ("sampled", "constant"))
        name = "The loss" if len(self.terms) == 1 else term
        return f"{name} is {loss:.3g}, where the best constant prediction gets {chance:.3g}."

    def _is_below(self, skill: float, fall: float) -> bool:
        if self.has_blown_up:
            return True
        if self.is_adversarial or self.steps < 2:
            return False
        if math.isnan(self.skill):
            # One batch says little, so the start is the higher of two estimates.
            start = np.fmax(self.first_loss, mean_between(self.losses, 0.0, 0.1))
            return bool(self.last_loss > start - fall * abs(start) and self.last_loss != 0)
        return self.skill < skill

    def _is_accurate(self) -> bool:
        """Soft targets keep a loss well above zero, however right the answers are."""
        tags = [f"{part}/{name}" for part in ("epoch", "eval") for name in _ACCURACIES]
        latest: list[Array] = [self._curves[tag].values[-1:] for tag in tags]
        return bool((np.concatenate(latest) >= _GOOD_ACCURACY).any())
