"""What `watch` shows the task probe: samples of the batches that pass through the user's step."""

from collections import Counter
from collections.abc import Callable, Sequence

import keras
import tensorflow as tf

from normscope.interface import Array, Arrays, Tensor, Tensors
from normscope.internals.keras import (
    compiled_loss_weights,
    logits_for_losses,
    loss_arguments,
)
from normscope.measuring.excerpts import coordinates
from normscope.measuring.labelled import Head, Labelled, joint_weights
from normscope.measuring.loss_behaviour import LOSS_KINDS
from normscope.measuring.naming import named_layers
from normscope.measuring.output_tracker import Output
from normscope.measuring.reach import logits_of
from normscope.measuring.softmax import made_again
from normscope.measuring.task_probe import FEATURES, TaskProbe, describe_optimizer
from normscope.runs.task import TaskDescription
from normscope.watching.accumulator import Gate, Samples
from normscope.watching.sample_loss import SampleLoss
from normscope.watching.validation_sample import ValidationSample

_ROLES = ("targets", "outputs", "logits", "weights", "mask")

Counts = Callable[[Array, Array | None], bool]
"""Says whether a sample of a term's targets and weights is to be used."""


class SampledBatches:
    """The `keep` methods run inside the step, and the `read` methods on the host after it."""

    def __init__(self, model: keras.Layer, gate: Gate) -> None:
        self.probe, self.training = TaskProbe(), Samples()
        self._model, self._gate, self._validation = model, gate, ValidationSample()
        self._terms: dict[str, tuple[Head, keras.Loss]] = {}
        self._counts: dict[str, Counts] = {}
        self._callable: dict[keras.Loss, SampleLoss] = {}
        self._validated: Counter[keras.Loss] = Counter()  # How often a validation step called each.
        self._shapes: dict[str, list[int | None]] = {}  # Of one example, by input.
        self._examples: Counter[int] = Counter()  # By the size of the batch that they came in.

    def keep_inputs(self, inputs: Tensors) -> None:
        """Call this behind the gate."""
        self._shapes |= {name: list(tensor.shape[1:]) for name, tensor in inputs.items()}
        _keep_inputs(self.training, inputs)

    def keep_term(
        self,
        name: str,
        loss: keras.Loss,
        output: Output,
        tensors: Tensors,
        counts: Counts = lambda targets, weights: True,
    ) -> None:
        """`tensors` holds the `targets`, and the `weights` and the `mask` if there are any."""
        self._counts[name] = counts
        self._terms[name] = _head(loss, output), loss
        self._gate.if_open(lambda: _keep_term(self.training, name, loss, output.tensor, tensors))

    def keep_validation_inputs(self, inputs: Tensors) -> None:
        self._validation.gate.if_open(lambda: _keep_inputs(self._validation.samples, inputs))

    def keep_validation_term(self, loss: keras.Loss, outputs: Tensor, tensors: Tensors) -> None:
        """Several outputs may share one loss, which validation then calls in the same order."""
        if names := self._terms_of(loss):
            name, samples = names[self._validated[loss] % len(names)], self._validation.samples
            self._validated[loss] += 1
            self._validation.gate.if_open(lambda: _keep_term(samples, name, loss, outputs, tensors))

    def begin_fit(self) -> None:
        """Its batches may be of another size."""
        self._examples.clear()

    def share_of_usual(self, batch_size: int) -> float:
        """Call this once a step. It is under 1 for a short batch, such as an epoch's last."""
        self._examples[batch_size] += batch_size
        return min(batch_size / self._usual_size(), 1.0) if batch_size else 1.0

    def read_training(self) -> dict[str, float]:
        """Returns the tags that set each term's loss on the sample beside the constant's."""
        samples = self.training.drain()
        inputs = _of_role("inputs", samples)
        self.probe.add_inputs(inputs, self._shapes)
        scores: dict[str, float] = {}
        for name, (head, _) in self._terms.items():
            if found := self._labelled(name, samples):
                batch, outputs, loss = found
                self.probe.add_head(name, head, outputs, batch)
                scores |= self.probe.scores(name, batch, loss())
                self.probe.add_targets(name, batch, inputs)
        return scores

    def read_validation(self) -> None:
        """After each batch of validation."""
        self._validation.end_batch()

    def end_validation(self) -> None:
        if not self._validation.end_pass():
            return
        batches = self._validation.batches
        targets = {
            name: [found[0] for samples in batches if (found := self._labelled(name, samples))]
            for name in (self._terms if self._validation.is_fair else ())
        }
        self.probe.set_validation([_of_role("inputs", samples) for samples in batches], targets)

    def describe(self, optimizers: Sequence[keras.Optimizer]) -> TaskDescription:
        layers = named_layers(self._model, numbering=True)
        task = self.probe.describe(self._model, layers, list(map(describe_optimizer, optimizers)))
        for name, term in task.terms.items():
            if size := self._usual_size():  # A sample may hold fewer.
                term.output_shape, term.target_shape = (
                    [size, *shape[1:]] for shape in (term.output_shape, term.target_shape)
                )
            if term.validation_constant is not None:  # As its part of the validation loss.
                term.validation_constant *= self._weight_of(name)
                term.validation_floor *= self._weight_of(name)
        return task

    def _terms_of(self, loss: keras.Loss) -> list[str]:
        return [name for name, (_, own) in self._terms.items() if own is loss]

    def _weight_of(self, name: str) -> float:
        _, loss = self._terms[name]
        weights = [weight for own, weight in compiled_loss_weights(self._model) if own is loss]
        return dict(zip(self._terms_of(loss), weights, strict=False)).get(name, 1.0)

    def _usual_size(self) -> int:
        return max(self._examples, key=self._examples.__getitem__, default=0)

    def _labelled(
        self, name: str, samples: Arrays
    ) -> tuple[Labelled, Array, Callable[[], float]] | None:
        """Beside the examples: the model's outputs for them, and what computes their loss."""
        kept = {role: samples[key] for role in _ROLES if (key := f"{role}:{name}") in samples}
        if "targets" not in kept or "outputs" not in kept:
            return None
        (head, loss), count = self._terms[name], min(map(len, kept.values()))
        if not self._counts[name](kept["targets"], kept.get("weights")):
            return None
        data = {role: values[:count] for role, values in kept.items()}
        outputs, logits = data.pop("outputs"), data.pop("logits", None)
        if loss not in self._callable:
            is_textbook = head.kind != "other"
            self._callable[loss] = SampleLoss(
                loss, data["targets"], outputs, is_textbook=is_textbook
            )
        compute = self._callable[loss]

        def on_made_up(data: Arrays, values: Array) -> float:
            function = "".join(head.functions[-1:])
            return compute(data, values, None if logits is None else logits_of(function, values))

        ignored = loss_arguments(loss).get("ignore_class")
        is_label = None if ignored is None else data["targets"] != ignored
        weights = joint_weights([data.get("weights"), data.get("mask"), is_label])
        batch = Labelled(data["targets"], weights, outputs.shape, on_made_up, data)
        return batch, outputs, lambda: compute(data, outputs, logits)


def _keep_inputs(samples: Samples, inputs: Tensors) -> None:
    for name, tensor in inputs.items():
        is_sequence = tensor.shape.rank == 2 and tensor.shape[1] is None
        samples.keep(f"inputs:{name}", tensor if is_sequence else coordinates(tensor, FEATURES))


def _keep_term(
    samples: Samples, name: str, loss: keras.Loss, outputs: Tensor, tensors: Tensors
) -> None:
    tensors = tensors | {"outputs": made_again(outputs)}
    logits = logits_for_losses(outputs)
    if logits is not outputs and outputs.dtype == loss.dtype:  # A cast would hide them.
        tensors["logits"] = logits
    for role, tensor in tensors.items():
        samples.keep(f"{role}:{name}", tf.convert_to_tensor(tensor))


def _head(loss: keras.Loss, output: Output) -> Head:
    function = getattr(loss, "fn", type(loss))
    name = getattr(function, "__name__", loss.name)
    is_from_keras = (getattr(function, "__module__", None) or "").startswith("keras.")
    has_classes_last = loss_arguments(loss).get("axis", -1) in (-1, len(output.tensor.shape) - 1)
    kind = LOSS_KINDS.get(name, "other") if is_from_keras and has_classes_last else "other"
    from_logits = bool(loss_arguments(loss).get("from_logits"))
    return Head(name, kind, from_logits, output.layer or "model", output.functions)


def _of_role(role: str, samples: Arrays) -> Arrays:
    prefix = f"{role}:"
    return {name.removeprefix(prefix): v for name, v in samples.items() if name.startswith(prefix)}
