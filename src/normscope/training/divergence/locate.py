"""Naming the phase and the place at which one step first goes non-finite."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
import tensorflow as tf

from normscope.config.schema import Config
from normscope.data.batches import joined
from normscope.interface import Arrays, Tensor
from normscope.measuring import faults
from normscope.measuring.faults import Edge, FiniteChecks, Place, Reading
from normscope.measuring.summary import Aggregate, Aggregates
from normscope.measuring.taps import Taps
from normscope.runs import tags
from normscope.runs.checkpoints import last_good_checkpoint
from normscope.runs.directory import RunDirectory
from normscope.runs.faults import FailedStep
from normscope.runs.findings import NON_FINITE, Cause, Finding
from normscope.runtime.arrays import load_arrays, non_finite_names, read_arrays
from normscope.runtime.devices import Devices
from normscope.runtime.restoring import rebuilt_network
from normscope.training.step import TrainStep

_LARGE_WEIGHT = 1e3


def locate_fault(step: TrainStep, failed: FailedStep) -> Finding | None:
    """None if the step stays finite this time. The variables are left as before the step."""
    shards = _repaired(failed.shards)
    if shards is not None and not _goes_wrong(step, failed, shards):
        # Targets may hold NaN on purpose, so the batch is blamed only if repairing it helps.
        place = _in_batch(failed.shards) if _goes_wrong(step, failed, failed.shards) else None
    else:
        place = _in_step(step, failed, shards or failed.shards)
    _restore(step, failed)
    if place is None:
        return None
    phase, where, evidence = place
    cause: Cause = "unknown"  # The diagnosis has the history to decide by.
    name, size = _largest(failed.state, step.network.trainable)
    if phase != "input" and size > _LARGE_WEIGHT:
        evidence += f" Before this step, {name} had already grown to {size:.3g}."
        cause = "learning_rate_high"
    # The diagnosis adds the remedies, and writes the advice from them.
    return Finding(NON_FINITE, failed.step, where, evidence, "", tags.LOSS, phase, cause)


def replay(
    run: RunDirectory, config: Config, failed: FailedStep, *, eager: bool = False
) -> Finding | None:
    """Takes the step again at which a stored run diverged. That needs no data."""
    hardware, replicas = config.hardware, len(failed.shards)
    # Dropout differs by replica, so their number is kept, whatever this machine has.
    hardware.devices, hardware.cpu_replicas = "cpu" if replicas > 1 else "auto", replicas
    if eager:
        hardware.eager, hardware.xla = True, False
    devices = Devices(hardware)
    # Not built on the kept batch, which may hold a frozen backbone's features in place of images.
    network = rebuilt_network(run, config, devices, last_good_checkpoint(run.checkpoints))
    step = TrainStep(config, network, devices)
    load_arrays(step.updater.state(), failed.state, f"the fault in {run.path}")
    step.network.finish_loading()
    return locate_fault(step, failed)


def _restore(step: TrainStep, failed: FailedStep) -> None:
    load_arrays(step.updater.state(), failed.state, "the fault's state")


def _goes_wrong(step: TrainStep, failed: FailedStep, shards: dict[int, Arrays]) -> bool:
    _restore(step, failed)
    result = step(shards, failed.step, failed.learning_rate, recording=False)
    return result.diverged or bool(non_finite_names(read_arrays(step.updater.state())))


def _repaired(shards: dict[int, Arrays]) -> dict[int, Arrays] | None:
    """With a finite example's values in place of non-finite ones; None if there are none."""
    if not any(map(non_finite_names, shards.values())):
        return None
    repaired = {replica: dict(shard) for replica, shard in shards.items()}
    for shard in repaired.values():
        for key in non_finite_names(shard):
            rows = (row for other in shards.values() for row in other[key])
            sound = next((row for row in rows if np.isfinite(row).all()), shard[key].dtype.type(0))
            shard[key] = np.where(np.isfinite(shard[key]), shard[key], sound)
    return repaired


def _in_batch(shards: dict[int, Arrays]) -> Place:
    key = non_finite_names(joined(shards))[0]
    rows = joined(shards)[key]
    faulty = [str(index) for index, row in enumerate(rows) if not np.isfinite(row).all()]
    evidence = (
        f"In the batch, {key} is not finite in {len(faulty)} of {len(rows)} examples, first in "
        f"row {faulty[0]}. With those values replaced, the step is finite."
    )
    return Place("input", key, evidence)


def _in_step(step: TrainStep, failed: FailedStep, shards: dict[int, Arrays]) -> Place | None:
    """Runs the step's own gradient code, with checks at every layer in place of the collections.

    So it runs under the same strategy, accumulation, precision and compiler as training did.
    """
    devices = step.devices
    edges: dict[Edge, None] = {}  # All slices and replicas have the same.

    @contextmanager
    def checking() -> Iterator[Callable[[], Aggregates]]:
        gradients: dict[Edge, list[Tensor]] = defaultdict(list)
        checks = FiniteChecks(taps, lambda edge, g: gradients[edge].append(g), every_layer=True)
        with taps.observed_by(checks.observe):
            yield lambda: _counted("values", checks.values) | _counted("gradients", gradients)
        edges.update(dict.fromkeys(checks.values))

    def run(batch: Any, number: Tensor) -> tuple[Any, ...]:
        on_replicas = step.gradients(checking, batch, number, step.updater.current_scale())
        gradients, losses, counts, _ = devices.first(on_replicas)
        return {name: _count([value]) for name, value in gradients.items()}, losses, counts

    _restore(step, failed)
    with closing(Taps(step.network.model)) as taps:
        graph = devices.graph(run)
        by_variable, losses, counts = graph(devices.distribute(shards), tf.constant(failed.step))
    values = {edge: _reading(counts.get(f"values/{edge.number}")) for edge in edges}
    backward = [(e, _reading(counts.get(f"gradients/{e.number}"))) for e in reversed(edges)]
    gradients = {name: _reading(count) for name, count in by_variable.items()}
    faulty = [name for name in reversed(step.network.variable_order) if gradients[name].non_finite]
    return (
        faults.in_forward(values, non_finite_names(read_arrays(step.network.weights)))
        or faults.in_loss({k: float(v) for k, v in losses.items()}, outputs=values[max(values)])
        or faults.in_backward(backward, faulty)
        or _in_update(step, failed, shards, gradients)
    )


def _in_update(
    step: TrainStep, failed: FailedStep, shards: dict[int, Arrays], gradients: dict[str, Reading]
) -> Place | None:
    _goes_wrong(step, failed, shards)
    faulty = non_finite_names(read_arrays(step.updater.state()))
    if not faulty:
        return None
    order = step.network.variable_order
    # A weight comes before its average and its slots, which are named after it.
    owners = (v for v in order for name in faulty if f"/{v}/" in f"{name}/")
    variable = next((v for v in order if f"model/{v}" in faulty), None) or next(owners, None)
    if variable is None:
        return Place("update", faulty[0], "It was finite before the update.")
    first = next(name for name in faulty if f"/{variable}/" in f"{name}/")
    evidence = (
        f"Its gradient was finite, up to {gradients[variable].largest:.3g}, but {first} "
        f"is not after an update with a learning rate of {failed.learning_rate:.3g}."
    )
    return Place("update", variable, evidence)


def _counted(what: str, tensors: dict[Edge, list[Tensor]]) -> Aggregates:
    return {f"{what}/{edge.number}": _count(some) for edge, some in tensors.items() if some}


def _count(tensors: list[Tensor]) -> Aggregate:
    """A `Reading` in the form that adds up over slices and replicas."""
    sizes = tf.abs(tf.concat([tf.reshape(tf.cast(t, tf.float32), [-1]) for t in tensors], axis=0))
    finite = tf.math.is_finite(sizes)
    counts = tf.stack([tf.reduce_sum(tf.cast(~finite, tf.int32)), tf.size(sizes)])
    return Aggregate(tf.cast(counts, tf.float32), tf.reduce_max(tf.where(finite, sizes, 0.0))[None])


def _reading(count: Aggregate | None) -> Reading:
    if count is None:
        return Reading()
    non_finite, size = np.asarray(count.sums)
    return Reading(int(non_finite), int(size), max(float(count.maxima[0]), 0.0))


def _largest(state: Arrays, variables: Iterable[str]) -> tuple[str, float]:
    sizes = {name: float(np.abs(state[f"model/{name}"]).max(initial=0)) for name in variables}
    return max(sizes.items(), key=lambda item: item[1])
