"""The search: trying what is proposed, keeping what helps, and leaving changes out again.

Each choice follows from the results so far, so a repair that is started again retraces its steps.
"""

import math

from normscope.repairing.changes import Change, Changes
from normscope.repairing.experiments import MOST_STEPS, Experiments
from normscope.repairing.judge import CLEAR_LOSS, LEAST_GAIN
from normscope.repairing.proposals import Proposer
from normscope.repairing.trials import Attempt
from normscope.runs.findings import Cause

# Gains, as shares of the validation error.
_CLEAR_GAIN = 0.4  # Below it, the seeds are compared at the end of the run too.
_MOST_OF_THE_ERROR = 0.9
_STEPS_FOR_CATCHING_UP = 3.5  # Times the run's.


class Search:
    """`best` has been trained to its end. `current` is what the next change is added to.

    The two differ while a bug has been mended, but another one hides the gain.
    """

    def __init__(self, experiments: Experiments) -> None:
        self._experiments, self._judge = experiments, experiments.judge
        self.control = self.best = self._current = experiments.control()
        self.proposer = Proposer(experiments, self.control)
        self.tried: list[Change] = []
        self.unchecked: list[Change] = []  # Kept without a trial that leaves them out.
        self.helpful: set[Cause] = set()  # Those for which a change has brought a lasting gain.
        self._gaining: set[Cause] = set()  # The same, when the change was first tried.
        self._seed_spread: float | None = None  # At the end of a run. It costs a whole one.

    def run(self) -> None:
        while True:
            if changes := self.proposer.propose(self._current, self.best):
                self._try(changes)
            elif not self._current.has_ended:
                self._adopt(self._experiments.finish(self._current, self.best))
            elif self._current is not self.best:
                self._current = self.best
            else:
                break
        self._drop_what_is_unneeded()
        self.helpful |= {change.cause for change in self.best.changes}

    def _try(self, changes: Changes) -> None:
        experiments, current = self._experiments, self._current
        trial = experiments.begin(changes, current)
        if trial.failure and not current.failure:
            return
        self.tried += changes
        gain, change = self._judge.gain(trial, current), changes[0]
        if gain > LEAST_GAIN:
            self._gaining |= {each.cause for each in changes}
        if change.kind and change.is_structural and not _has_finding(trial, change):
            self._adopt(trial)  # Even without a gain.
        elif change.kind and not trial.has_ended:  # A remedy gets the benefit of the doubt.
            if gain > LEAST_GAIN:
                self._adopt(trial)
            elif gain > -CLEAR_LOSS and current.has_ended:
                self._adopt_if_better(experiments.finish(trial, current))
        elif trial.has_ended or gain > LEAST_GAIN / 2:
            self._adopt_if_better(experiments.finish(trial, current))
        self.proposer.note_result(changes, is_built_on=self._current is not current)

    def _adopt_if_better(self, trial: Attempt) -> None:
        if self._is_better(trial, self._current):
            self._adopt(trial)

    def _is_better(self, trial: Attempt, rival: Attempt) -> bool:
        """Without a finding, there is no reason to doubt what the user's own loss says."""
        is_vetoed = not self.control.findings and self._judge.has_higher_loss(trial, rival)
        return self._judge.gain(trial, rival) > LEAST_GAIN and not is_vetoed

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
        if not self._is_better(trial, self.best):
            return False
        if math.isinf(self._judge.error(self.best)):
            return True
        gain = self._judge.gain(trial, self.best)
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
            if self._judge.gain(trial, self.best) <= -CLEAR_LOSS and not may_catch_up:
                continue
            if not trial.has_ended and experiments.cost() > MOST_STEPS:
                self.unchecked.append(change)
                continue
            trial = experiments.finish(trial, self.best)
            is_as_good = self._judge.gain(trial, self.best) > -LEAST_GAIN / 2
            if is_as_good and self._judge.gain(trial, self.control) > LEAST_GAIN:
                self.best = trial


def _has_finding(trial: Attempt, remedy: Change) -> bool:
    return any((f.kind, f.cause) == (remedy.kind, remedy.cause) for f in trial.findings)
