"""What `train` shows the task probe: its first batches, and its loss on made-up outputs."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial

import numpy as np
import tensorflow as tf

from normscope.config.components import spec_of
from normscope.data.batches import Batches, evaluation_batches, joined
from normscope.data.strings import size_in_bytes
from normscope.interface import Array, Arrays, Split, Tensors
from normscope.measuring.best_constant import Labelled
from normscope.measuring.task_probe import Head, TaskProbe, describe_optimizer
from normscope.patterns import is_taken
from normscope.runs.task import TaskDescription
from normscope.runtime.devices import as_tensors
from normscope.runtime.lookups import unknown_shares
from normscope.training.step import TrainStep

_EXAMPLES, _BYTES = 512, 2**24  # Loading stops at whichever comes first.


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

    def describe(self, validation: Split | None) -> TaskDescription:
        config, network = self._step.config, self._step.network
        batch_size, count, loaded = config.trainer.batch_size, 0, 0
        while count * batch_size < _EXAMPLES and loaded < _BYTES and count < 16:
            count += 1
            batch = joined(self._batches.everywhere(count))
            loaded += sum(map(size_in_bytes, batch.values()))
            self._add_training(batch)
        if self._supervisions:  # The first batch that it scores settles the constant.
            self.scores(1, self._batches.everywhere(1), {})
        if validation is not None:
            for _, batch in evaluation_batches(validation, batch_size, min(count, 4)):
                self._probe.add_inputs(self._inputs(batch), validation=True)
        optimizers = []
        for group in network.groups:
            limits = group.settings
            clipping = limits.clip_global_norm or limits.clip_variable_norm or limits.clip_value
            optimizer = self._step.updater.optimizers[group.name]
            optimizers.append(describe_optimizer(optimizer, clipping))
        self._probe.add_roles(network.output_layers, network.weighing_layers)
        task = self._probe.describe(network.model, network.layers, optimizers)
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
        self._probe.add_inputs(inputs)
        for name, supervision in self._supervisions.items():
            labelled, output = (
                self._labelled(name, batch),
                self._step.network.ends[supervision.output],
            )
            loss = supervision.name or self._step.config.choices["loss"] or "loss"
            is_classified = supervision.kind in ("sparse", "categorical", "binary")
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

    def _labelled(self, name: str, batch: Arrays) -> Labelled:
        supervision, ends = self._supervisions[name], self._step.network.ends
        tensors, mask = as_tensors(batch), supervision.mask or ""
        given = {mask: self._masks(tensors)[mask]} if mask in ends and mask not in batch else {}
        targets, weights = batch[supervision.target], (batch | given).get(mask)
        weights = None if weights is None else np.asarray(weights)
        if supervision.padding is not None:
            is_label = targets != supervision.padding
            weights = is_label if weights is None else is_label * weights.reshape(is_label.shape)

        def loss_of(outputs: Array) -> float:
            compute = supervision.terms or partial(self._step.objective.terms, training=True)
            terms = compute(tensors, given | {supervision.output: tf.convert_to_tensor(outputs)})
            self._supervised_terms[name] = set(terms)
            return sum(
                float(term.total) / float(term.count)
                for term in terms.values()
                if float(term.count)
            )

        shape = ends[supervision.output].tensor.shape
        return Labelled(targets, weights, (len(targets), *shape[1:]), loss_of)

    def _masks_of_outputs(self, batch: Tensors) -> Tensors:
        """A mask depends on the batch alone, so the graph keeps little of the model."""
        masks = {supervision.mask for supervision in self._supervisions.values()}
        outputs = self._step.network(batch, training=False)
        self._step.network.added.clear()
        return {name: value for name, value in outputs.items() if name in masks}
