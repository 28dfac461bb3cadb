"""Choosing the trials: remedies in rounds, then the general list, then leaving changes out again.

Each choice follows from the results so far, so a repair that is started again retraces its steps.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from normscope.config.overrides import is_under
from normscope.diagnosis.evidence import Evidence
from normscope.diagnosis.remedies import adam_rate
from normscope.diagnosis.verdict import read_evidence
from normscope.repairing import candidates
from normscope.repairing.changes import Change, Changes, overrides_of
from normscope.repairing.experiments import Experiments
from normscope.repairing.trials import Attempt
from normscope.runs.findings import Cause

# Gains, as shares of the validation error.
_LEAST_GAIN = 0.1  # Ten trials on one small validation split find less than this by chance.
_CLEAR_GAIN = 0.4  # Below it, the seeds are compared at the end of the run too.
_CLEAR_LOSS, _MOST_OF_THE_ERROR = 0.15, 0.9
# What is left to learn: of what the run had left, and of all that there is.
_LITTLE_LEFT = 0.15
_NOTHING_LEFT, _FAILING = 0.01, 0.3
# Steps, as multiples of the run's.
_STEPS_FOR_GUESSES, _STEPS_FOR_CATCHING_UP, _MOST_STEPS = 2.5, 3.5, 12


class Search:
    """`best` has been trained to its end. `current` is what the next change is added to.

    The two differ while a bug has been mended, but another one hides the gain.
    """

    def __init__(self, experiments: Experiments) -> None:
        self._experiments, self._judge = experiments, experiments.judge
        self.control = self.best = self._current = experiments.control()
        self.tried: list[Change] = []
        self.helpful: set[Cause] = set()  # Those for which a change has brought a lasting gain.
        self._gaining: set[Cause] = set()  # The same, when the change was first tried.
        self.unchecked: list[Change] = []  # Kept without a trial that leaves them out.
        self.has_nothing_to_gain = False
        self._idle_trials: list[Change] = []  # Since the last that was built on.
        self._tries_at_once = 0
        self._seed_spread: float | None = None  # At the end of a run. It costs a whole one.
        self._seen: set[tuple[str, ...]] = set()

    def run(self) -> None:
        while True:
            if changes := self._next_changes():
                self._try(changes)
            elif not self._current.has_ended:
                self._adopt(self._experiments.finish(self._current, self.best))
            elif self._current is not self.best:
                self._current = self.best
            else:
                break
        self._drop_what_is_unneeded()
        self.helpful |= {change.cause for change in self.best.changes}

    # What to try next.

    def _next_changes(self) -> Changes:
        """Of one trial. Empty if there is none to make."""
        structure = overrides_of([c for c in self._current.changes if c.is_structural])
        for candidate in self._candidates() if self._experiments.trials_left else ():
            changes = tuple(filter(self._is_allowed, candidate))
            # Another rate or optimizer is worth a second trial on a model that has been mended.
            is_structural = all(change.is_structural for change in changes)
            key = (*([] if is_structural else structure), "", *overrides_of(changes))
            if changes and key not in self._seen and self._experiments.trials_left:
                self._seen.add(key)
                return changes
        return ()

    def _candidates(self) -> Iterator[Sequence[Change]]:
        """A longer run costs most, and so comes last."""
        current = self._current
        advised = list(candidates.from_findings(current.findings, is_whole=current.has_ended))
        for change in (change for change in advised if not change.is_of_length):
            if not change.is_structural and self._idle_trials:
                yield self._all_at_once()
            yield from ([c] for c in (self._rates_for(change) if change.is_of_rate else [change]))
        if not current.has_ended or current.failure:
            return
        yield self._all_at_once()
        evidence = read_evidence(current.run)
        has_much_left = current.findings or self._has_much_left(evidence)
        if not has_much_left or self._judge.gain(current, self.best) < -_CLEAR_LOSS:
            return
        yield from ([c] for c in self._general_list(evidence) if self._can_afford_a_guess())
        yield from ([change] for change in advised if change.is_of_length)
        yield from ([change] for change in candidates.longer(evidence, self._judge.errors(current)))

    def _all_at_once(self) -> list[Change]:
        """Empty if there is only one change to make, since the general list has that."""
        current = self._current
        if not current.has_ended or current.failure or self._tries_at_once == 2:
            return []
        evidence = read_evidence(current.run)
        if not candidates.left_to_learn(evidence) > _FAILING:
            return []
        length, is_second_try = self._experiments.length, self._tries_at_once == 1
        changes = candidates.all_at_once(evidence, length, is_second_try=is_second_try)
        return changes if len(changes) > 1 else []

    def _has_much_left(self, evidence: Evidence) -> bool:
        """Once most of the run's error is gone, more changes would be tuning, and no repair."""
        left = candidates.left_to_learn(evidence)
        if self._current is self.control:
            self.has_nothing_to_gain = left < _NOTHING_LEFT
            return not self.has_nothing_to_gain
        at_first = candidates.left_to_learn(read_evidence(self.control.run))
        if math.isnan(left):
            return self._judge.gain(self._current, self.control) < 0.5
        return left > max(_LITTLE_LEFT * np.nan_to_num(at_first, nan=1), _NOTHING_LEFT)

    def _general_list(self, evidence: Evidence) -> Iterator[Change]:
        yield from candidates.of_the_setup(evidence)
        yield from candidates.of_the_model(evidence)
        yield from candidates.adam(evidence, adam_rate(self._experiments.length))
        rate = evidence.settings[candidates.RATE]
        found = self._searched_rate() if self._can_afford_a_guess() else None
        if found and not 0.4 < rate / found < 2.5:
            yield candidates.with_rate(evidence, found, "Take the range test's rate,")
        if rate and (not found or self._current.findings or self._has_changed_the_rate()):
            yield candidates.with_rate(evidence, 3 * rate)
            yield candidates.with_rate(evidence, rate / 3)

    def _has_changed_the_rate(self) -> bool:
        return any(candidates.RATE in change.keys for change in self._current.changes)

    def _rates_for(self, remedy: Change) -> Iterator[Change]:
        """The range test's rate goes before the remedy's guess, if it lies the same way."""
        if candidates.RATE in remedy.keys and (found := self._searched_rate()):
            evidence = read_evidence(self._current.run)
            searched = candidates.with_rate(evidence, found, "Take the range test's rate,")
            is_far = not 0.5 < evidence.settings[candidates.RATE] / found < 2
            if searched.cause == remedy.cause and is_far:
                yield replace(searched, kind=remedy.kind, onset=remedy.onset)
        yield remedy

    def _searched_rate(self) -> float | None:
        return self._experiments.range_test(self._current, spare=1)

    def _is_allowed(self, change: Change) -> bool:
        score = self._judge.score
        if score and score.depends_on_the_loss and any(is_under(k, ["loss"]) for k in change.keys):
            return False  # The validation loss would change with it.
        if self._judge.keeps_best and change.keys == {"trainer.patience"}:
            return False  # The best checkpoint is what counts already.
        if change.is_of_rate and sum(idle.is_of_rate for idle in self._idle_trials) >= 2:
            return False  # The rate is not what holds this run back.
        is_new = not set(change.overrides) <= set(overrides_of(self._current.changes))
        further = 2 * self._current.step if change.is_of_length else 0
        return is_new and self._experiments.cost(further) < _MOST_STEPS

    def _can_afford_a_guess(self) -> bool:
        """Unless the run still fails, steps are saved, and trials are kept for the last checks."""
        experiments, current = self._experiments, self._current
        evidence = read_evidence(current.run)
        if current.findings or candidates.left_to_learn(evidence) > _FAILING:
            return experiments.trials_left > 1
        is_cheap = experiments.cost() < _STEPS_FOR_GUESSES
        return is_cheap and experiments.trials_left > max(len(current.changes), 1)

    # What to keep.

    def _try(self, changes: Changes) -> None:
        experiments, current = self._experiments, self._current
        trial = experiments.begin(changes, current)
        self._tries_at_once += len(changes) > 1
        if trial.failure and not current.failure:
            return
        self.tried += changes
        gain, change = self._judge.gain(trial, current), changes[0]
        if gain > _LEAST_GAIN:
            self._gaining |= {each.cause for each in changes}
        if change.kind and change.is_structural and not self._has_finding(trial, change):
            self._adopt(trial)
        elif change.kind and not trial.has_ended:
            if gain > _LEAST_GAIN:
                self._adopt(trial)
            elif gain > -_CLEAR_LOSS and current.has_ended:
                self._adopt_if_better(experiments.finish(trial, current))
        elif trial.has_ended or gain > _LEAST_GAIN / 2:
            self._adopt_if_better(experiments.finish(trial, current))
        self._idle_trials = [*self._idle_trials, change] if self._current is current else []

    def _adopt_if_better(self, trial: Attempt) -> None:
        if self._judge.gain(trial, self._current) > _LEAST_GAIN:
            self._adopt(trial)

    def _adopt(self, trial: Attempt) -> None:
        self._current = trial
        if not trial.has_ended:
            return
        if self._beats_the_best(trial):
            self.best = trial
            self.helpful |= {change.cause for change in trial.changes} & self._gaining
        elif not trial.changes[-1].is_structural and self._judge.gain(trial, self.best) <= 0:
            self._current = self.best

    def _beats_the_best(self, trial: Attempt) -> bool:
        gain = self._judge.gain(trial, self.best)
        if gain <= _LEAST_GAIN or math.isinf(self._judge.error(self.best)):
            return gain > _LEAST_GAIN
        if not self.control.findings and self._judge.has_higher_loss(trial, self.best):
            return False
        if gain > _CLEAR_GAIN and gain > self._spread(self.control, whole=False):
            self._seed_spread = None  # That of a run which failed says nothing about this one.
            return True
        if self._seed_spread is None:
            self._seed_spread = self._spread(self.best, whole=True)
        return gain > self._seed_spread

    def _spread(self, attempt: Attempt, *, whole: bool) -> float:
        """A seed that fails even worse must not make a run impossible to repair."""
        gain = self._experiments.gain_of_another_seed(attempt, whole=whole)
        return max(gain, min(-gain, _CLEAR_GAIN))

    def _has_finding(self, trial: Attempt, change: Change) -> bool:
        return any((f.kind, f.cause) == (change.kind, change.cause) for f in trial.findings)

    def _drop_what_is_unneeded(self) -> None:
        experiments = self._experiments
        for change in reversed(self.best.changes):
            others = tuple(other for other in self.best.changes if other != change)
            if not others:
                continue
            if not (experiments.trials_left or experiments.has_tried(others)):
                self.unchecked.append(change)
                continue
            trial = experiments.without(others, change, self.best)
            # One that is only slower at first may still end as well.
            may_catch_up = self._judge.gain(trial, self.control) > _MOST_OF_THE_ERROR
            may_catch_up &= experiments.cost() < _STEPS_FOR_CATCHING_UP
            if self._judge.gain(trial, self.best) <= -_CLEAR_LOSS and not may_catch_up:
                continue
            if not trial.has_ended and experiments.cost() > _MOST_STEPS:
                self.unchecked.append(change)
                continue
            trial = experiments.finish(trial, self.best)
            is_as_good = self._judge.gain(trial, self.best) > -_LEAST_GAIN / 2
            if is_as_good and self._judge.gain(trial, self.control) > _LEAST_GAIN:
                self.best = trial
