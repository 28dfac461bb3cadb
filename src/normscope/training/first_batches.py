"""What `train` shows the task probe: its first batches, and its loss on made-up outputs."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial

import numpy as np
import tensorflow as tf

from normscope.config.components import spec_of
from normscope.data.batches import Batches, joined, without_stand_ins
from normscope.data.strings import size_in_bytes
from normscope.interface import CROSS_ENTROPIES, Array, Arrays, Split, Tensors
from normscope.measuring.labelled import Head, Labelled, joint_weights
from normscope.measuring.reach import logits_of
from normscope.measuring.task_probe import TaskProbe, describe_optimizer
from normscope.patterns import is_taken
from normscope.runs.task import TaskDescription
from normscope.runtime.devices import as_tensors
from normscope.runtime.lookups import unknown_shares
from normscope.training.step import TrainStep

_EXAMPLES, _BYTES = 512, 2**24  # Loading stops at whichever comes first.
_VALIDATION_BYTES = 2**20


class FirstBatches:
    """It reads the same first batches at every launch, so a resumed run logs the same numbers."""

    def __init__(self, step: TrainStep, batches: Batches) -> None:
        self._step, self._batches, self._probe = step, batches, TaskProbe()
        given = step.objective.loss.supervision or []
        listed = given if isinstance(given, list) else [given]
        # By the name of the term in task.json. Several are named after their outputs.
        self._supervisions = {
            each.output.rpartition("/")[2] if len(listed) > 1 else "total": each for each in listed
        }
        self._supervised_terms: dict[str, set[str]] = defaultdict(set)
        self._masks = step.devices.graph(self._masks_of_outputs)

    def describe(self, validation: Split | None, *, is_later: bool) -> TaskDescription:
        """`is_later` says that validation follows training in time, and so is bound to differ."""
        config, network = self._step.config, self._step.network
        batch_size, count, loaded = config.trainer.batch_size, 0, 0
        while count * batch_size < _EXAMPLES and loaded < _BYTES and count < 16:
            count += 1
            batch = joined(self._batches.everywhere(count))
            loaded += sum(map(size_in_bytes, batch.values()))
            self._add_training(batch)
        if self._supervisions:  # This fits the constant, and shows which terms are supervised.
            self.scores(1, self._batches.everywhere(1), {})
        if validation is not None:
            affordable = _VALIDATION_BYTES * count // max(loaded, 1)
            self._add_validation(validation, int(np.clip(affordable, min(count, 4), 32)))
        optimizers = []
        for group in network.groups:
            limits = group.settings
            clipping = limits.clip_global_norm or limits.clip_variable_norm or limits.clip_value
            optimizer = self._step.updater.optimizers[group.name]
            optimizers.append(describe_optimizer(optimizer, clipping))
        self._probe.add_roles(network.output_layers, network.weighing_layers)
        task = self._probe.describe(network.model, network.layers, optimizers)
        if is_later:
            for given in task.inputs.values():
                given.shift = None
            for term in task.terms.values():
                term.validation_offset = None
        task.has_players = any(group.minimizes for group in network.groups)
        task.unknown_tokens = unknown_shares(network, joined(self._batches.everywhere(1)))
        return task

    def scores(
        self, step: int, shards: dict[int, Arrays], losses: Mapping[str, float]
    ) -> dict[str, float]:
        """The tags that set the model's loss on a step's batch beside the constant's."""
        if not self._supervisions:
            return {}
        if len(shards) < self._step.devices.replicas:
            shards = self._batches.everywhere(step)
        batch, found = joined(shards), dict[str, float]()
        for name in self._supervisions:
            own_loss = sum(v for term, v in losses.items() if term in self._supervised_terms[name])
            found |= self._probe.scores(name, self._labelled(name, batch), own_loss)
        return found

    def _add_training(self, batch: Arrays) -> None:
        inputs = self._inputs(batch)
        self._probe.add_inputs(inputs, {key: values.shape[1:] for key, values in inputs.items()})
        for name, supervision in self._supervisions.items():
            labelled, output = (
                self._labelled(name, batch),
                self._step.network.ends[supervision.output],
            )
            loss = supervision.name or self._step.config.choices["loss"] or "loss"
            is_classified = supervision.kind in CROSS_ENTROPIES
            from_logits = is_classified and supervision.from_logits
            head = Head(
                loss, supervision.kind, from_logits, output.layer or "model", output.functions
            )
            self._probe.add_head(name, head, np.asarray(output.tensor, np.float32), labelled)
            self._probe.add_targets(name, labelled, inputs)

    def _inputs(self, batch: Arrays) -> Arrays:
        """A model's `spec.takes` may also name the targets that it is made for."""
        takes = spec_of(self._step.config.model).takes
        keys = batch.keys() - {supervision.target for supervision in self._supervisions.values()}
        return {key: batch[key] for key in sorted(keys) if is_taken(key, takes)}

    def _add_validation(self, split: Split, count: int) -> None:
        """`count` batches from all over the part that is evaluated, which may be sorted."""
        trainer = self._step.config.trainer
        size = min(len(split), (trainer.eval_batches or len(split)) * trainer.batch_size)
        chosen = np.random.default_rng(0).permutation(size)[: count * trainer.batch_size]
        parts = np.split(chosen, range(trainer.batch_size, len(chosen), trainer.batch_size))
        loaded = [without_stand_ins(split, np.sort(indices)) for indices in parts]
        batches = [batch for indices, batch in loaded if len(indices)]
        targets = {
            name: [self._labelled(name, batch, training=False) for batch in batches]
            for name in self._supervisions
        }
        self._probe.set_validation(list(map(self._inputs, batches)), targets)

    def _labelled(self, name: str, batch: Arrays, *, training: bool = True) -> Labelled:
        supervision, ends = self._supervisions[name], self._step.network.ends
        end, mask = ends[supervision.output], supervision.mask or ""
        data = dict(batch)
        if is_output := mask in ends and mask not in batch:
            data[mask] = np.asarray(self._masks(as_tensors(batch))[mask])
        targets, factors = batch[supervision.target], [data.get(mask)]
        if supervision.padding is not None:
            factors.append(targets != supervision.padding)
        if supervision.weights and training:
            factors.append(supervision.weights(as_tensors(batch)))
        compute = (not training and supervision.validation_terms) or supervision.terms
        compute = compute or partial(self._step.objective.terms, training=training)

        def loss(data: Arrays, values: Array) -> float:
            tensors, outputs = as_tensors(data), {supervision.output: tf.constant(values)}
            if is_output:
                outputs[mask] = tensors.pop(mask)
            if supervision.logits in ends:
                logits = logits_of("".join(end.functions[-1:]), values)
                outputs[supervision.logits] = tf.constant(logits)
            terms = compute(tensors, outputs)
            if training:
                self._supervised_terms[name] = set(terms)
            return sum(float(total) / float(count) for total, count in terms.values() if count)

        shape = (len(targets), *end.tensor.shape[1:])
        return Labelled(targets, joint_weights(factors), shape, loss, data)

    def _masks_of_outputs(self, batch: Tensors) -> Tensors:
        """A mask depends on the batch alone, so the graph keeps little of the model."""
        masks = {supervision.mask for supervision in self._supervisions.values()}
        outputs = self._step.network(batch, training=False)
        self._step.network.added.clear()
        return {name: value for name, value in outputs.items() if name in masks}
