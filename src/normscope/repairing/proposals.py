"""What to try next: remedies, then the general list, then a longer run, within the budget."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from normscope.config.overrides import is_under
from normscope.diagnosis.remedies import adam_rate
from normscope.repairing import candidates
from normscope.repairing.candidates import left_to_learn
from normscope.repairing.changes import Change, Changes, overrides_of
from normscope.repairing.experiments import MOST_STEPS, Experiments
from normscope.repairing.judge import CLEAR_LOSS
from normscope.repairing.range_test import RATE
from normscope.repairing.trials import Attempt

_NOTHING_LEFT, _FAILING = 0.01, 0.3  # Of all that there is to learn.
_LITTLE_LEFT = 0.15  # Of what the control had left to learn.
_STEPS_FOR_GUESSES = 2.5  # Times the run's.
_MOST_TRIES_AT_ONCE = _MOST_IDLE_RATES = 2
_SEARCHED = "Take the range test's rate,"


class Proposer:
    """`current` is the attempt that the next changes would be added to."""

    def __init__(self, experiments: Experiments, control: Attempt) -> None:
        self._experiments, self._judge, self._control = experiments, experiments.judge, control
        self._proposed: set[tuple[str, ...]] = set()
        self._idle: list[Change] = []  # Of the trials since the last one that was built on.
        self._tries_at_once = 0
        self.has_nothing_to_gain = False

    def propose(self, current: Attempt, best: Attempt) -> Changes:
        """The changes of one trial. Empty if there is none to make."""
        structure = overrides_of([change for change in current.changes if change.is_structural])
        for candidate in self._candidates(current, best) if self._experiments.trials_left else ():
            changes = tuple(change for change in candidate if self._is_allowed(change, current))
            # Another rate or optimizer is worth a second trial on a model that has been mended.
            is_structural = all(change.is_structural for change in changes)
            key = (*([] if is_structural else structure), "", *overrides_of(changes))
            if changes and key not in self._proposed and self._experiments.trials_left:
                self._proposed.add(key)
                self._tries_at_once += len(changes) > 1
                return changes
        return ()

    def note_result(self, changes: Changes, *, is_built_on: bool) -> None:
        self._idle = [] if is_built_on else [*self._idle, changes[0]]

    def _candidates(self, current: Attempt, best: Attempt) -> Iterator[Sequence[Change]]:
        """They are made one by one, since some take a range test."""
        advised = list(candidates.from_findings(current.findings, is_whole=current.has_ended))
        for remedy in (change for change in advised if not change.is_of_length):
            if self._idle and not remedy.is_structural:
                yield self._all_at_once(current)
            if remedy.is_of_rate:
                yield self._searched_in_place_of(remedy, current)
            yield [remedy]
        if not current.has_ended or current.failure:
            return
        yield self._all_at_once(current)
        has_much_left = current.findings or self._has_much_left(current)
        if not has_much_left or self._judge.gain(current, best) < -CLEAR_LOSS:
            return
        for change in self._general_list(current):
            if self._can_afford_a_guess(current):
                yield [change]
        yield from ([change] for change in advised if change.is_of_length)
        yield list(candidates.longer(current.evidence, self._judge.errors(current)))

    def _searched_in_place_of(self, remedy: Change, current: Attempt) -> list[Change]:
        """The range test's rate, if it lies the way that the remedy's guess does."""
        found = self._experiments.range_test(current) if RATE in remedy.keys else None
        if not found:
            return []
        evidence = current.evidence
        searched = candidates.with_rate(evidence, found, _SEARCHED)
        if searched.cause != remedy.cause or 0.5 < evidence.settings[RATE] / found < 2:
            return []
        return [replace(searched, kind=remedy.kind, onset=remedy.onset)]

    def _all_at_once(self, current: Attempt) -> list[Change]:
        """Empty if there is only one change to make, since the general list has that."""
        if not current.has_ended or current.failure or self._tries_at_once == _MOST_TRIES_AT_ONCE:
            return []
        evidence = current.evidence
        if not left_to_learn(evidence) > _FAILING:
            return []
        length, is_second_try = self._experiments.length, self._tries_at_once == 1
        changes = candidates.all_at_once(evidence, length, is_second_try=is_second_try)
        return changes if len(changes) > 1 else []

    def _general_list(self, current: Attempt) -> Iterator[Change]:
        evidence = current.evidence
        yield from candidates.of_the_setup(evidence)
        yield from candidates.of_the_model(evidence)
        yield from candidates.adam(evidence, adam_rate(self._experiments.length))
        rate, found = evidence.settings[RATE], None
        if self._can_afford_a_guess(current):
            found = self._experiments.range_test(current)
        if found and not 0.4 < rate / found < 2.5:
            yield candidates.with_rate(evidence, found, _SEARCHED)
        is_new_rate = any(RATE in change.keys for change in current.changes)
        if rate and (not found or current.findings or is_new_rate):
            yield candidates.with_rate(evidence, 3 * rate)
            yield candidates.with_rate(evidence, rate / 3)

    def _has_much_left(self, current: Attempt) -> bool:
        """Once most of the run's error is gone, more changes would be tuning, and no repair."""
        left = left_to_learn(current.evidence)
        if current is self._control:
            self.has_nothing_to_gain = left < _NOTHING_LEFT
            return not self.has_nothing_to_gain
        if math.isnan(left):
            return self._judge.gain(current, self._control) < 0.5
        at_first = np.nan_to_num(left_to_learn(self._control.evidence), nan=1)
        return left > max(_LITTLE_LEFT * float(at_first), _NOTHING_LEFT)

    def _can_afford_a_guess(self, current: Attempt) -> bool:
        """Unless the run still fails, steps are saved, and trials are kept for the last checks."""
        experiments = self._experiments
        if current.findings or left_to_learn(current.evidence) > _FAILING:
            return experiments.trials_left > 1
        is_cheap = experiments.cost() < _STEPS_FOR_GUESSES
        return is_cheap and experiments.trials_left > max(len(current.changes), 1)

    def _may_change_the_loss(self) -> bool:
        """Not if it is the score, nor if it is an unusual one against which nothing speaks."""
        score, terms = self._judge.score, self._control.evidence.task.terms.values()
        is_meant = not self._control.findings and any(term.kind == "other" for term in terms)
        return not (is_meant or (score and score.depends_on_the_loss))

    def _is_allowed(self, change: Change, current: Attempt) -> bool:
        if any(is_under(key, ["loss"]) for key in change.keys) and not self._may_change_the_loss():
            return False
        if self._judge.keeps_best and change.keys == {"trainer.patience"}:
            return False  # The best checkpoint is what counts already.
        if change.is_of_rate and sum(idle.is_of_rate for idle in self._idle) >= _MOST_IDLE_RATES:
            return False  # The rate is not what holds this run back.
        is_new = not set(change.overrides) <= set(overrides_of(current.changes))
        further = 2 * current.step if change.is_of_length else 0
        return is_new and self._experiments.cost(further) < MOST_STEPS
