"""Going back from a diverged run to the first step that went wrong.

A non-finite value may sit unseen in a statistic or an optimizer slot for many steps. Checking
every variable at every step would cost time, but a step is a function of the state, the seed and
its number. So a copy of the state now and then is enough to take the steps since again.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import keras

from normscope.data.batches import Batches
from normscope.interface import Arrays
from normscope.measuring.summary import Summary
from normscope.runs.faults import FailedStep
from normscope.runs.progress import Progress
from normscope.runtime.arrays import load_arrays, non_finite_names, read_arrays
from normscope.training.step import TrainStep

_FEWEST_STEPS_BETWEEN_COPIES = 50
_RECORDED_STEPS = 10


@dataclass(frozen=True)
class Snapshot:
    """A copy of a job's state, which is also what a checkpoint holds."""

    arrays: Arrays
    progress: Progress


def steps_between_snapshots(variables: Mapping[str, keras.Variable]) -> int:
    """A large state is copied less often: once in as many steps as it has mebibytes in float32."""
    mebibytes = 4 * sum(math.prod(variable.shape) for variable in variables.values()) // 2**20
    return max(_FEWEST_STEPS_BETWEEN_COPIES, mebibytes)


def first_failed_step(
    step: TrainStep,
    batches: Batches,
    rate_at: Callable[[int], float],
    last_finite: Snapshot,
    last: int,
) -> tuple[FailedStep | None, dict[int, Summary]]:
    """That step, and the collections of the few that lead up to it.

    The step is None if those up to `last` stay finite this time, as they may on a GPU.
    """
    variables, before = step.updater.state(), last_finite.arrays
    load_arrays(variables, before, "memory")
    batches.continue_from(last_finite.progress.step, last_finite.progress.stream_position)
    lead_up: dict[int, Summary] = {}
    for number in range(last_finite.progress.step + 1, last + 1):
        result = step(batches.at(number), number, rate_at(number), recording=True)
        lead_up[number] = result.summary
        lead_up.pop(number - _RECORDED_STEPS, None)
        after = read_arrays(variables)
        if result.diverged or non_finite_names(after):
            return FailedStep(number, rate_at(number), before, batches.everywhere(number)), lead_up
        before = after
    return None, lead_up
