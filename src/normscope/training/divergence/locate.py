"""Naming the phase and the place at which one step first goes non-finite."""

import math
from collections.abc import Iterable

import numpy as np

from normscope.interface import Arrays
from normscope.runs.faults import FailedStep
from normscope.runs.findings import NON_FINITE, NON_FINITE_ADVICE, Cause, Finding
from normscope.runtime.arrays import load_arrays, non_finite_names, read_arrays
from normscope.training.divergence.probe import Boundary, ProbeResult, Reading, probe
from normscope.training.step import TrainStep

_LARGE_WEIGHT = 1e3

Place = tuple[str, str, str]  # The phase, where, and the evidence.


class FaultLocator:
    def __init__(self, step: TrainStep) -> None:
        self._step, self._network, self._updater = step, step.network, step.updater

    def __call__(self, failed: FailedStep) -> Finding | None:
        """None if the step stays finite this time. The variables are left as before the step."""
        shards = _repaired(failed.shards)
        place = None
        if shards is not None and not self._goes_wrong(failed, shards):
            # Targets may hold NaN on purpose, so the batch is blamed only if repairing it helps.
            place = _in_batch(failed.shards) if self._goes_wrong(failed, failed.shards) else None
        else:
            place = self._inside(failed, shards or failed.shards)
        self._restore(failed)
        if place is None:
            return None
        phase, where, evidence = place
        advice = NON_FINITE_ADVICE[phase]
        cause: Cause = "unknown"  # The diagnosis has the history to decide by.
        name, size = _largest(failed.state, self._network.trainable)
        if phase != "input" and size > _LARGE_WEIGHT:
            evidence += f" Before this step, {name} had already grown to {size:.3g}."
            rate = self._step.config.optimizer.learning_rate
            advice = f"Lower optimizer.learning_rate from {rate:.3g}."
            cause = "learning_rate_high"
        elif phase in ("forward", "backward") and self._updater.scales_loss:
            advice += " float16 ends at 65504, which hardware.precision=mixed_bfloat16 lifts."
        return Finding(
            NON_FINITE, failed.step, where, evidence, advice, "losses/total", phase, cause
        )

    def _inside(self, failed: FailedStep, shards: dict[int, Arrays]) -> Place | None:
        self._restore(failed)
        probed = probe(self._step, shards, failed.step)
        statistics = non_finite_names(read_arrays(self._network.weights))
        return (
            _in_forward(probed.boundaries, statistics)
            or _in_loss(probed)
            or _in_backward(probed, self._network.variable_order)
            or self._in_update(failed, shards, probed)
        )

    def _in_update(
        self, failed: FailedStep, shards: dict[int, Arrays], probed: ProbeResult
    ) -> Place | None:
        self._goes_wrong(failed, shards)
        spoilt = non_finite_names(read_arrays(self._updater.state()))
        if not spoilt:
            return None
        order = self._network.variable_order
        # A weight comes before its average and its slots, which are named after it.
        owners = (v for v in order for name in spoilt if f"/{v}/" in f"{name}/")
        variable = next((v for v in order if f"model/{v}" in spoilt), None) or next(owners, None)
        if variable is None:
            return "update", spoilt[0], "It was finite before the update."
        first = next(name for name in spoilt if f"/{variable}/" in f"{name}/")
        evidence = (
            f"Its gradient was finite, up to {probed.gradients[variable].largest:.3g}, but {first} "
            f"is not after an update with a learning rate of {failed.learning_rate:.3g}."
        )
        return "update", variable, evidence

    def _goes_wrong(self, failed: FailedStep, shards: dict[int, Arrays]) -> bool:
        self._restore(failed)
        result = self._step(shards, failed.step, failed.learning_rate, recording=False)
        return result.diverged or bool(non_finite_names(read_arrays(self._updater.state())))

    def _restore(self, failed: FailedStep) -> None:
        load_arrays(self._updater.state(), failed.state, "the fault's state")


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
    key = next(key for shard in shards.values() for key in non_finite_names(shard))
    rows = [row for shard in shards.values() for row in shard[key]]
    spoilt = [str(index) for index, row in enumerate(rows) if not np.isfinite(row).all()]
    evidence = (
        f"In the batch, {key} is not finite in {len(spoilt)} of {len(rows)} examples, first in "
        f"row {spoilt[0]}. With those values replaced, the step is finite."
    )
    return "input", key, evidence


def _in_forward(boundaries: list[Boundary], statistics: list[str]) -> Place | None:
    received: dict[str, Reading] = {}
    for boundary in boundaries:
        layer, share = boundary.layer, _share(boundary.values)
        if boundary.is_input:
            received[layer] = boundary.values
            if boundary.values.non_finite:
                evidence = f"{share} that its own code passes to {layer} are not finite."
                return "forward", _named(boundary.caller), evidence
            continue
        came = f"Its inputs were finite, up to {received[layer].largest:.3g}, but " if layer else ""
        if boundary.values.non_finite:
            return "forward", _named(layer), f"{came}{share} that it returns are not finite."
        own = [name for name in statistics if name.rpartition("/")[0] == layer]
        if own:
            return "forward", _named(layer), f"{came}{own[0]} is not finite."
    return None


def _in_loss(probed: ProbeResult) -> Place | None:
    spoilt = [name for name, value in probed.losses.items() if not math.isfinite(value)]
    if not spoilt:
        return None
    name = min(spoilt, key=lambda name: name == "total")
    evidence = (
        f"The model's outputs were finite, up to {probed.boundaries[-1].values.largest:.3g}, but "
        f"this term is {probed.losses[name]}."
    )
    return "loss", f"losses/{name}", evidence


def _in_backward(probed: ProbeResult, order: list[str]) -> Place | None:
    spoilt = [name for name in reversed(order) if probed.gradients[name].non_finite]
    if not spoilt:
        return None  # A gradient that reaches no variable does no harm.
    first_calls = {b.layer: b for b in reversed(probed.boundaries) if b.is_input}
    sound = "The loss and the gradient that reaches it are finite, but"
    for boundary in reversed(probed.boundaries):
        layer, share = boundary.layer, _share(boundary.gradients)
        if boundary.gradients.non_finite and boundary.caller is None:
            return "backward", "loss", f"The loss is finite, but {share} of its gradient are not."
        if boundary.gradients.non_finite:
            where = layer if boundary.is_input else _named(boundary.caller)
            to = "its inputs" if boundary.is_input else layer
            return "backward", where, f"{sound} {share} of the gradient for {to} are not."
        own = [name for name in spoilt if name.rpartition("/")[0] == layer]
        if own and boundary is first_calls.get(layer):  # Only now is a shared layer's sum whole.
            return "backward", layer, f"{sound} the gradient of {own[0]} is not."
    where = _named(spoilt[0].rpartition("/")[0])
    return "backward", where, f"{sound} the gradient of {spoilt[0]} is not."


def _share(reading: Reading) -> str:
    return f"{reading.non_finite:,} of the {reading.size:,} values"


def _named(layer: str | None) -> str:
    return layer or "model"


def _largest(state: Arrays, variables: Iterable[str]) -> tuple[str, float]:
    sizes = {name: float(np.abs(state[f"model/{name}"]).max(initial=0)) for name in variables}
    return max(sizes.items(), key=lambda item: item[1])
