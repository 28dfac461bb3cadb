"""How well a run has learnt its task, measured against the best constant prediction.

Skill is the share of the way from the constant's loss to a perfect output's that the model has
gone: 0 at chance and 1 at perfection. For a squared error it is R².
"""

import math
from functools import cached_property

import numpy as np

from normscope.diagnosis.curves import Curve, Curves
from normscope.diagnosis.metrics import Score, best_score
from normscope.diagnosis.task_kinds import has_plain_features
from normscope.diagnosis.wording import course, number
from normscope.interface import Array
from normscope.runs import tags
from normscope.runs.task import TaskDescription

NO_LINK = 0.03  # The skill that chance alone can give a probe.
_GOOD_SKILL, _POOR_SKILL, _NO_SKILL = 0.9, 0.3, 0.05
_SETTLED_SHARE = 0.05  # Of the first loss, for a run whose constant is not known.
_TELLING_BATCH = 12  # Examples. What is measured on fewer is mostly noise.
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
        # The total may be a multiple of the terms, such as their sum over pixels, or hold others.
        multiple = self._total_over_terms()
        is_their_sum = 0.7 < multiple < 1.4
        self._is_one_term = is_their_sum and len(self.terms) == 1
        self.term_weight = 1.0 if is_their_sum or not 0 < multiple < math.inf else multiple
        # On the scale of the total, and 0 if there is no such term.
        self.chance = self.term_weight * sum(map(self.constant, self.terms))
        self.floor = self.term_weight * sum(map(self._floor_of, self.terms))
        # What a change of the loss is compared with.
        self.scale = self.chance - self.floor or abs(self.first_loss)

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
        loss, chance, floor = (
            curve.late_mean if start is None else curve.mean_between(start, end)
            for curve in (*self.curves_of(term), self._curves[f"{tags.LOSSES_FLOOR}/{term}"])
        )
        return _skill(loss, chance, np.nan_to_num(floor))

    def skill_between(self, start: float | None, end: float = 1.0) -> float:
        """Of the term that does worst."""
        skills = [self.skill_of(term, start, end) for term in self.terms]
        return min((skill for skill in skills if not math.isnan(skill)), default=math.nan)

    @cached_property
    def skill(self) -> float:
        """Dropout and augmentation make training harder, so validation counts if it is better."""
        return float(np.fmax(self.training_skill, self.validation_skill))

    @cached_property
    def training_skill(self) -> float:
        """From the logged batches or, if those are too small to tell, from the mean of all."""
        if self._is_one_term and self.has_small_batches and self.steps > 100:
            return float(1 - self.quarters[-1] / self.scale)
        return self.skill_between(None)

    @property
    def has_small_batches(self) -> bool:
        return self.batch_size < _TELLING_BATCH

    @cached_property
    def batch_size(self) -> float:
        steps, seen = self._curves[tags.EXAMPLES_SEEN]
        return float(np.ptp(seen) / np.ptp(steps)) if len(steps) > 1 else math.nan

    @cached_property
    def validation(self) -> Curve:
        return self._curves[tags.VALIDATION_LOSS]

    @cached_property
    def validation_skills(self) -> Curve:
        """Empty unless the loss is one term, with or without penalties."""
        steps, losses = self.validation
        if not self._is_one_term:
            return Curve(steps[:0], losses[:0])
        term, chance, floor = self._task.terms.get(self.terms[0]), self.chance, self.floor
        if term and term.validation_constant is not None:
            chance, floor = term.validation_constant, term.validation_floor
        data_losses = losses - self.penalties_at(steps)
        return Curve(steps, np.array([_skill(loss, chance, floor) for loss in data_losses]))

    @cached_property
    def validation_skill(self) -> float:
        return self.validation_skills.last

    @cached_property
    def validation_score(self) -> Score | None:
        """The best of the run's own metrics. They do not depend on how the loss is weighted."""
        return best_score(self._curves, self._task, tags.EVAL)

    @cached_property
    def held_out_skill(self) -> float:
        """By the validation loss or by the run's own metrics, whichever says more for it."""
        score = self.validation_score
        return float(np.fmax(self.validation_skill, score.skill if score else math.nan))

    @cached_property
    def validation_gap(self) -> float:
        """How much worse validation is than training, as a share of `scale`."""
        steps, validation = self.validation
        trained = self.losses.steps <= steps[-1:].sum()
        if not len(steps) or not trained.any():
            return math.nan
        training = Curve(self.losses.steps[trained], self.losses.values[trained]).late_mean
        gap = np.divide(validation[-1] - training, self.scale)
        # Validation may be weighted otherwise, or be harder for a constant too.
        return float(np.fmin(gap, self.training_skill - self.validation_skill + 0.1))

    @cached_property
    def has_blown_up(self) -> bool:
        """The loss is no longer finite, or ends far above where it began."""
        last = self._curves[tags.LOSS].values[-1:]
        has_risen = self.last_loss > 10 * max(abs(self.first_loss), self.chance)
        return not np.isfinite(last).all() or (has_risen and not self.is_adversarial)

    @cached_property
    def fits_training_data(self) -> bool:
        if self.has_blown_up or self.is_adversarial or self.steps < 2:
            return False
        if math.isnan(self.skill):
            return 0 <= self.last_loss < _SETTLED_SHARE * self.first_loss
        scores = best_score(self._curves, self._task, tags.EPOCH), self.validation_score
        is_accurate = any(score.skill >= _GOOD_SKILL for score in scores if score)
        return self.skill >= _GOOD_SKILL or (self.skill > _POOR_SKILL and is_accurate)

    @cached_property
    def fails_validation(self) -> bool:
        """It is no better there than a constant by any measure, or has three times its loss."""
        return self.held_out_skill < _NO_SKILL or self.validation_skill < -2

    @cached_property
    def has_learnt(self) -> bool:
        """So well that nothing odd on the way there matters."""
        return self.fits_training_data and not self.fails_validation

    @cached_property
    def is_poor(self) -> bool:
        return self._is_below(_POOR_SKILL, fall=0.1) and not self.beats_the_probes

    @cached_property
    def beats_the_probes(self) -> bool:
        """On a table that is merely noisy, that is as much as any model can do."""
        is_ahead = self.skill > self.probe_skill > NO_LINK and not self.fails_validation
        return is_ahead and has_plain_features(self._task) and not self.has_blown_up

    @cached_property
    def learns_nothing(self) -> bool:
        return self._is_below(_NO_SKILL, fall=0.02) and not self.held_out_skill > _POOR_SKILL

    @cached_property
    def recent_gain(self) -> float:
        """The share of the loss that went between the run's third quarter and its last."""
        before, after = self.quarters[2:]
        return float(np.divide(before - after, abs(before)))

    @cached_property
    def quarters(self) -> Array:
        """The mean training loss over each quarter of the run, without penalties and floor."""
        by_epoch = self._curves[tags.EPOCH_LOSS]
        steps, means = max(self.losses, by_epoch, key=lambda curve: len(curve.steps))
        if len(steps) < 3:
            return np.full(4, math.nan)
        ends = np.r_[self._curves.steps[0] - 1, steps]
        means = means - self.penalties_at((ends[:-1] + steps) / 2) - self.floor
        sums = np.r_[0, np.cumsum(means * np.diff(ends))]
        edges = np.linspace(ends[0], ends[-1], 5)
        return np.asarray(np.diff(np.interp(edges, ends, sums)) / np.diff(edges))

    @cached_property
    def probe_skill(self) -> float:
        """What a ridge regression or the nearest neighbours reach, on the term that they fail."""
        terms = self._task.terms.values()
        skills = [[term.linear_skill, term.neighbour_skill] for term in terms]
        return float(np.fmax.reduce(np.array(skills, float), axis=1).min()) if terms else math.nan

    def penalties_at(self, steps: Array) -> Array:
        curves = (self._curves[tag] for tag in _PENALTIES)
        logged = [np.interp(steps, *curve) for curve in curves if len(curve.steps)]
        return sum(logged, np.zeros(len(steps)))

    def in_words(self) -> str:
        if math.isnan(self.skill):
            return f"The loss {course(self.first_loss, self.last_loss)}."
        if self.validation_skill < _NO_SKILL and not self.is_poor:
            return (
                f"The training loss is {number(self.last_loss)}, but the validation loss is "
                f"{number(self.validation.last)}, which is no better than a constant prediction."
            )
        term = min(self.terms, key=lambda name: np.nan_to_num(self.skill_of(name), nan=np.inf))
        loss, chance = (curve.late_mean for curve in self.curves_of(term))
        name = "The loss" if len(self.terms) == 1 else term
        if self._is_one_term and math.isfinite(self.quarters[-1]):  # Of all steps, and not a few.
            name = "Over the last quarter of the run, the loss"
            loss = self.quarters[-1] + self.floor
            chance = self.chance if self.has_small_batches else chance
        return (
            f"{name} is {number(loss)}, where the best constant prediction gets {number(chance)}."
        )

    def _floor_of(self, term: str) -> float:
        floors = self._curves[f"{tags.LOSSES_FLOOR}/{term}"].values
        return float(floors.mean()) if len(floors) else 0.0

    def _total_over_terms(self) -> float:
        sampled = [f"{tags.LOSSES_SAMPLED}/{term}" for term in self.terms]
        steps, table = self._curves.table([tags.LOSS, *sampled])
        total = table[:, 0].sum() - self.penalties_at(steps).sum()
        return float(total / table[:, 1:].sum()) if table[:, 1:].sum() else math.nan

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


def _skill(loss: float, chance: float, floor: float) -> float:
    return float((chance - loss) / (chance - floor)) if chance > floor else math.nan
