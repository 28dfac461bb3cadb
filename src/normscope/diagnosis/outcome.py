"""How well a run has learnt its task, measured against the best constant prediction.

Skill is 1 - loss / constant's loss: 0 at chance and 1 at perfection. For a squared error it is R².
"""

import math
from functools import cached_property

import numpy as np

from normscope.diagnosis.curves import Curve, Curves
from normscope.runs import tags
from normscope.runs.task import TaskDescription

_GOOD_SKILL, _POOR_SKILL, _NO_SKILL = 0.9, 0.3, 0.05
_GOOD_ACCURACY = 0.95
_ACCURACIES = ("accuracy", "acc", "categorical_accuracy", "sparse_categorical_accuracy")
_SETTLED_SHARE = 0.05  # Of the first loss, for a run whose constant is not known.
_PENALTIES = (tags.WEIGHT_DECAY_LOSS, tags.AUXILIARY_LOSS)


class Outcome:
    """What is not known is NaN, so every comparison with it is false."""

    def __init__(self, curves: Curves, task: TaskDescription) -> None:
        self._curves, self._task = curves, task
        self.steps = int(curves.steps[-1] - curves.steps[0] + 1) if len(curves.steps) else 0
        losses = curves[tags.LOSS_MEAN]
        self.losses = losses if len(losses.steps) else curves[tags.LOSS]
        self.first_loss, self.last_loss = curves[tags.LOSS].first, self.losses.late_mean
        # Those whose targets are seen, so that a constant prediction could be scored.
        self.terms = [] if self.is_adversarial else curves.names(tags.LOSSES_CONSTANT)
        self.chance = sum(map(self.constant, self.terms))  # 0 if there is no such term.

    @cached_property
    def is_adversarial(self) -> bool:
        """Several optimizers with losses of their own. None of those is then meant to fall."""
        terms = set(self._task.terms)
        others = {f"{tags.LOSSES}/{name}" for name in set(self._curves.names(tags.LOSSES)) - terms}
        is_one_loss = len(terms) == 1 and others <= {tags.LOSS, *_PENALTIES}
        has_several = tags.SECOND_LEARNING_RATE in self._curves and not is_one_loss
        return has_several or self._task.has_players

    def constant(self, term: str) -> float:
        return float(self.curves_of(term)[1].values.mean())

    def curves_of(self, term: str) -> tuple[Curve, Curve]:
        """The model's loss and the best constant's, on the same examples."""
        own, constant = f"{tags.LOSSES_SAMPLED}/{term}", f"{tags.LOSSES_CONSTANT}/{term}"
        return self._curves[own], self._curves[constant]

    def skill_of(self, term: str, start: float | None = None, end: float = 1.0) -> float:
        """By default, at the end of the run."""
        loss, chance = (
            curve.late_mean if start is None else curve.mean_between(start, end)
            for curve in self.curves_of(term)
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
        validation = self._curves[tags.VALIDATION_LOSS].values
        if len(self.terms) != 1 or not len(validation):
            return math.nan
        penalty = sum(self._curves[tag].values[-1:].sum() for tag in _PENALTIES)
        chance = self.chance
        # The total may be a multiple of the term, and is then no measure of it.
        share = self.curves_of(self.terms[0])[0].late_mean + penalty
        is_the_term = share < 3 * self.last_loss or share < 0.1 * chance
        return 1 - (validation[-1] - penalty) / chance if is_the_term and chance > 0 else math.nan

    @cached_property
    def validation_gap(self) -> float:
        """How much worse validation is than training, as a share of the loss at chance."""
        steps, validation = self._curves[tags.VALIDATION_LOSS]
        trained = self.losses.steps <= steps[-1:].sum()
        if not len(steps) or not trained.any():
            return math.nan
        training = Curve(self.losses.steps[trained], self.losses.values[trained]).late_mean
        return float(np.divide(validation[-1] - training, self.chance or abs(self.first_loss)))

    @cached_property
    def has_blown_up(self) -> bool:
        """The loss is no longer finite, or ends far above where it began."""
        last = self._curves[tags.LOSS].values[-1:]
        has_risen = self.last_loss > 10 * max(abs(self.first_loss), self.chance)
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
        before, after = (self.losses.mean_between(*part) for part in ((0.5, 0.75), (0.75, 1.0)))
        return float(np.divide(before - after, abs(before)))

    def in_words(self) -> str:
        if math.isnan(self.skill):
            return f"The loss went from {self.first_loss:.3g} to {self.last_loss:.3g}."
        term = min(self.terms, key=lambda name: np.nan_to_num(self.skill_of(name), nan=np.inf))
        loss, chance = (curve.late_mean for curve in self.curves_of(term))
        name = "The loss" if len(self.terms) == 1 else term
        return f"{name} is {loss:.3g}, where the best constant prediction gets {chance:.3g}."

    def _is_below(self, skill: float, fall: float) -> bool:
        if self.has_blown_up:
            return True
        if self.is_adversarial or self.steps < 2:
            return False
        if math.isnan(self.skill):
            # One batch says little, so the start is the higher of two estimates.
            start = np.fmax(self.first_loss, self.losses.mean_between(0.0, 0.1))
            return bool(self.last_loss > start - fall * abs(start) and self.last_loss != 0)
        return self.skill < skill

    def _is_accurate(self) -> bool:
        """Soft targets keep a loss well above zero, however right the answers are."""
        names = [f"{part}/{name}" for part in (tags.EPOCH, tags.EVAL) for name in _ACCURACIES]
        latest = [self._curves[tag].values[-1:] for tag in names]
        return bool((np.concatenate(latest) >= _GOOD_ACCURACY).any())
