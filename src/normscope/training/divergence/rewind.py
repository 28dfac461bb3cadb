"""Going back from a diverged run to the first step that went wrong.

A non-finite value may sit unseen in a statistic or an optimizer slot for many steps. Checking
every variable at every step would cost time, but a step is a function of the state, the seed and
its number. So a copy of the state now and then is enough to take the steps since again.
"""

import copy
from collections.abc import Callable

from normscope.data.batches import TrainingBatches
from normscope.interface import Arrays
from normscope.recording.tallies import Summary
from normscope.runs.checkpoints import Progress
from normscope.runs.faults import FailedStep
from normscope.runtime.network import load_arrays, read_arrays
from normscope.training.divergence.locate import non_finite_names
from normscope.training.step import TrainStep
from normscope.training.updates import Updater

_FEWEST_STEPS_BETWEEN_COPIES = 50
_RECORDED_STEPS = 10


class Rewinder:
    """`state` and `progress` are from the last step that is known to have been finite."""

    def __init__(self, updater: Updater, progress: Progress) -> None:
        self._variables = updater.state()
        self.state: Arrays = read_arrays(self._variables)
        self.progress = copy.copy(progress)
        self.lead_up: dict[int, Summary] = {}  # The collections of the last steps before a fault.
        mebibytes = sum(array.nbytes for array in self.state.values()) >> 20
        self._every = max(_FEWEST_STEPS_BETWEEN_COPIES, mebibytes)

    def is_due(self, step: int) -> bool:
        return step - self.progress.step >= self._every

    def advance(self, progress: Progress) -> bool:
        """Copies the current state, or returns False if it is not finite."""
        state = read_arrays(self._variables)
        if non_finite_names(state):
            return False
        self.state, self.progress = state, copy.copy(progress)
        return True

    def first_bad_step(
        self, step: TrainStep, batches: TrainingBatches, rate_at: Callable[[int], float], last: int
    ) -> FailedStep | None:
        """None if the steps up to `last` stay finite this time, as they may on a GPU."""
        before = self.state
        load_arrays(self._variables, before, "memory")
        for number in range(self.progress.step + 1, last + 1):
            result = step(batches.at(number), number, rate_at(number), recording=True)
            self.lead_up[number] = result.summary
            self.lead_up.pop(number - _RECORDED_STEPS, None)
            after = read_arrays(self._variables)
            if result.diverged or non_finite_names(after):
                return FailedStep(number, rate_at(number), before, batches.everywhere(number))
            before = after
        return None
