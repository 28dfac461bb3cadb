"""What `train` shows the task probe: its first batches, and its loss on made-up outputs."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import tensorflow as tf

from normscope.config.components import spec_of
from normscope.data.batches import Batches, evaluation_batches, joined
from normscope.interface import Array, Arrays, Split
from normscope.measuring.best_constant import Labelled
from normscope.measuring.task_probe import Head, TaskProbe, describe_optimizer
from normscope.runs.task import TaskDescription
from normscope.training.step import TrainStep

_EXAMPLES, _BYTES = 512, 2**24  # Loading stops at whichever comes first.
_TERM = "total"


class FirstBatches:
    """It reads the same first batches at every launch, so a resumed run logs the same numbers."""

    def __init__(self, step: TrainStep, batches: Batches) -> None:
        self._step, self._batches, self._probe = step, batches, TaskProbe()
        self._supervision = step.objective.loss.supervision
        self._supervised_terms: set[str] = set()
        takes = spec_of(step.config.model).takes
        self._input_keys = {key for take in takes for key in take.split("|")}

    def describe(self, validation: Split | None) -> TaskDescription:
        config, network = self._step.config, self._step.network
        batch_size, count, loaded = config.trainer.batch_size, 0, 0
        while count * batch_size < _EXAMPLES and loaded < _BYTES and count < 16:
            count += 1
            batch = joined(self._batches.everywhere(count))
            loaded += sum(array.nbytes for array in batch.values())
            self._add_training(batch)
        if self._supervision is not None:  # The first batch that it scores settles the constant.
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
        task = self._probe.describe(network.model, network.layers, optimizers)
        task.has_players = any(group.minimizes for group in network.groups)
        return task

    def scores(
        self, step: int, shards: dict[int, Arrays], losses: Mapping[str, float]
    ) -> dict[str, float]:
        """The tags that set the model's loss on a step's batch beside the constant's."""
        if self._supervision is None:
            return {}
        if len(shards) < self._step.devices.replicas:
            shards = self._batches.everywhere(step)
        own_loss = sum(value for name, value in losses.items() if name in self._supervised_terms)
        return self._probe.scores(_TERM, self._labelled(joined(shards)), own_loss)

    def _add_training(self, batch: Arrays) -> None:
        inputs, supervision = self._inputs(batch), self._supervision
        self._probe.add_inputs(inputs)
        if supervision is not None:
            labelled, output = self._labelled(batch), self._step.network.ends[supervision.output]
            name = self._step.config.choices["loss"] or "loss"
            is_classified = supervision.kind in ("sparse", "categorical", "binary")
            head = Head(
                name, supervision.kind, is_classified, output.layer or "model", output.functions
            )
            self._probe.add_head(_TERM, head, np.asarray(output.tensor, np.float32), labelled)
            self._probe.add_targets(_TERM, labelled, inputs)

    def _inputs(self, batch: Arrays) -> Arrays:
        """A model's `spec.takes` may also name the targets that it is made for."""
        target = self._supervision.target if self._supervision else None
        return {key: batch[key] for key in sorted(self._input_keys & batch.keys() - {target})}

    def _labelled(self, batch: Arrays) -> Labelled:
        supervision, objective = self._supervision, self._step.objective
        assert supervision is not None
        targets = batch[supervision.target]
        weights = batch.get(supervision.mask or "")
        if supervision.padding is not None:
            weights = targets != supervision.padding
        tensors = {key: tf.convert_to_tensor(value) for key, value in batch.items()}

        def loss_of(outputs: Array) -> float:
            given = {supervision.output: tf.convert_to_tensor(outputs)}
            terms = (supervision.terms or partial(objective.terms, training=True))(tensors, given)
            self._supervised_terms = set(terms)
            return sum(
                float(term.total) / float(term.count)
                for term in terms.values()
                if float(term.count)
            )

        shape = self._step.network.ends[supervision.output].tensor.shape
        return Labelled(targets, weights, (len(targets), *shape[1:]), loss_of)
