"""Planting a fault in a built job, for the diagnosis study and the tests."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import numpy as np
import tensorflow as tf

from normscope.interface import LossTerm, Tensor
from normscope.measuring.taps import wrapped
from normscope.training.job import Job


@dataclass(frozen=True)
class Fault:
    """`where` is a layer, or for those phases a batch key, a loss term or a variable."""

    kind: str
    where: str
    step: int


@contextmanager
def planted(job: Job, fault: Fault) -> Iterator[None]:
    """Must be entered before the job's step is traced."""
    with getattr(_Planter(job, fault), fault.kind)():
        yield


class _Planter:
    """Has one method for each kind of fault."""

    def __init__(self, job: Job, fault: Fault) -> None:
        self._job, self._fault, self._network = job, fault, job.network

    def no_gradient(self) -> AbstractContextManager[Any]:
        return self._changing(lambda x: _with_gradient_times(x, 1 - self._begun()))

    def input(self) -> AbstractContextManager[Any]:
        at, key = self._job.batches.at, self._fault.where

        def faulty(step: int) -> Any:
            shards = at(step)
            if step == self._fault.step:
                last = shards[max(shards)]
                last[key] = last[key].copy()
                last[key][-1] = np.nan
            return shards

        return patch.object(self._job.batches, "at", faulty)

    def forward(self) -> AbstractContextManager[Any]:
        return self._changing(lambda x: x * tf.cast(self._once(np.inf, 1.0), x.dtype))

    def loss(self) -> AbstractContextManager[Any]:
        terms, name = self._job.step.objective.terms, self._fault.where.removeprefix("losses/")

        def faulty(*args: Any, **kwargs: Any) -> dict[str, LossTerm]:
            found = terms(*args, **kwargs)
            return found | {name: LossTerm(found[name][0] + self._once(np.inf, 0), found[name][1])}

        return patch.object(self._job.step.objective, "terms", faulty)

    def backward(self) -> AbstractContextManager[Any]:
        return self._changing(lambda x: _with_gradient_times(x, self._once(np.inf, 1.0)))

    def update(self) -> AbstractContextManager[Any]:
        optimizer = self._job.step.updater.optimizers[""]
        apply, variable = optimizer.apply, self._network.weights[self._fault.where].value

        def faulty(*args: Any) -> None:
            factor = self._once(np.inf, 1.0)
            apply(*args)
            variable.assign(variable * factor)

        return patch.object(optimizer, "apply", faulty)

    def _changing(self, change: Callable[[Tensor], Tensor]) -> AbstractContextManager[Any]:
        """Changes the layer's output, or the first of several."""

        def around(call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            output = call(*args, **kwargs)
            first, *rest = tf.nest.flatten(output)
            return tf.nest.pack_sequence_as(output, [change(first), *rest])

        return wrapped(self._network.layers[self._fault.where], "call", around)

    def _age(self) -> Tensor:
        """0 in the fault's first step."""
        done = self._job.step.updater.optimizers[""].iterations.value
        return tf.cast(done, tf.float32) + 1 - self._fault.step

    def _begun(self) -> Tensor:
        return tf.cast(self._age() >= 0, tf.float32)

    def _once(self, then: float, otherwise: float) -> Tensor:
        return tf.where(self._age() == 0, float(then), float(otherwise))


def _with_gradient_times(tensor: Tensor, factor: Tensor) -> Tensor:
    factor = tf.cast(factor, tensor.dtype)
    return tf.custom_gradient(lambda x: (tf.identity(x), lambda dy: dy * factor))(tensor)
