"""Scoring a split, each example exactly once, and drawing samples of it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from normscope.config.components import loading_workers
from normscope.data.batches import evaluation_batches, without_stand_ins
from normscope.interface import DataSource, Sample, Tensor, Tensors
from normscope.measuring.aggregates import merge, summarize
from normscope.measuring.measurer import Measurer
from normscope.measuring.recorder import record
from normscope.measuring.summary import Aggregate, Aggregates, Summary
from normscope.runs.metrics import SCORED_SHARE
from normscope.runtime.devices import Devices, as_tensors, gather, merge_over_replicas, replica_id
from normscope.runtime.network import Network
from normscope.runtime.objective import Objective

PREFIXES = {"validation": "eval/", "test": "test/"}


@dataclass(frozen=True)
class Evaluation:
    summary: Summary
    files: Callable[[], dict[str, str]]  # Made only for a pass whose files are kept.


class Evaluator:
    """Every worker computes the same result, so all take the same decisions from it."""

    def __init__(
        self, network: Network, objective: Objective, data: DataSource, devices: Devices
    ) -> None:
        self._config, self._network, self._objective = network.config, network, objective
        self._data, self._devices = data, devices
        self._measurer = Measurer(network.config.collections, network)
        self._forward = devices.compiled(self._forward_recorded)
        self._run_batch = devices.graph(self._batch)
        # Accumulation is there because a whole batch does not fit in memory.
        slices = 1 if objective.loss.compares_examples else network.config.optimizer.accumulate
        self._batch_size = network.config.trainer.batch_size // slices

    def __call__(
        self, split: str, batches: int | None = None, *, eagerly: bool = False
    ) -> Evaluation:
        """For a single batch, running `eagerly` is sooner done than tracing."""
        trainer, prefix = self._config.trainer, PREFIXES[split]
        run_batch = self._batch if eagerly and self._devices.replicas == 1 else self._run_batch
        scorer = self._data.scorer(split)
        scorers = [scorer, *filter(None, [self._objective.loss.scorer()])]
        totals: Counter[str] = Counter()
        counts: Counter[str] = Counter()
        aggregates: Aggregates = {}
        limit, scored = batches or trainer.eval_batches, 0
        examples, workers = self._data.splits[split], loading_workers(self._config.data)
        for indices, batch in evaluation_batches(examples, self._batch_size, limit, workers):
            given = (batch, np.int32(self._network.trained_steps), indices.astype(np.int32))
            outputs, terms, found = run_batch(*as_tensors(given))
            scored += len(indices)
            outputs = {name: value.numpy() for name, value in outputs.items()}
            for each in scorers:
                each.update(indices, batch, outputs)
            totals.update({name: float(total) for name, (total, _) in terms.items()})
            counts.update({name: float(count) for name, (_, count) in terms.items()})
            found = {
                tag: Aggregate(t.sums.numpy().astype(float), t.maxima) for tag, t in found.items()
            }
            aggregates = merge(aggregates, found) if aggregates else found
        losses = {name: totals[name] / counts[name] if counts[name] else 0.0 for name in counts}
        losses["weight_decay"] = float(self._objective.weight_decay())
        # Collections describe training and validation. The test pass is only scored.
        summary = summarize(aggregates if split == "validation" else {}, prefix)
        for name, value in self._objective.with_total(losses).items():
            # An unlabelled test set has no loss, rather than one of 0.
            if self._measurer.logs_loss(name) and (split != "test" or counts.total()):
                summary.scalars[f"{prefix}losses/{name}"] = value
        for each in scorers:
            summary.scalars.update({prefix + name: v for name, v in each.metrics().items()})
        scored -= getattr(scorer, "unscored", 0)
        if scored < len(examples):
            summary.scalars[prefix + SCORED_SHARE] = scored / len(examples)
        return Evaluation(summary, scorer.files)

    def samples(self, split: str) -> list[Sample]:
        """The same evenly spread examples each time, so that a dashboard shows them change."""
        examples = self._data.splits[split]
        count = min(self._config.logger.samples, len(examples))
        if not count:
            return []
        indices, arrays = without_stand_ins(examples, np.arange(count) * len(examples) // count)
        if not len(indices):
            return []
        batch = as_tensors(arrays)
        with self._network.running(batch, training=False, rows=tf.constant(indices)):
            with record("end_points") as found:
                outputs = self._network(batch, training=False)
            outputs |= self._network.generate(batch)
        outputs, end_points = tf.nest.map_structure(np.asarray, (outputs, found["end_points"]))
        return self._data.samples(split, indices, outputs, end_points)

    def _batch(self, batch: Tensors, step: Tensor, rows: Tensor) -> tuple[Any, ...]:
        size, replicas = next(iter(batch.values())).shape[0], self._devices.replicas

        def on_replica() -> tuple[Any, ...]:
            shard, own_rows = tf.nest.map_structure(
                lambda v: tf.reshape(v, [replicas, size // replicas, *v.shape[1:]])[replica_id()],
                (batch, rows),
            )
            outputs, auxiliary, aggregates = self._forward(shard, step, own_rows)
            return (
                tf.nest.map_structure(gather, outputs),
                {name: tf.reduce_mean(gather(value[None])) for name, value in auxiliary.items()},
                merge_over_replicas(aggregates),
            )

        if replicas == 1:
            outputs, auxiliary, aggregates = self._forward(batch, step, rows)
        elif size % replicas:
            # One device takes all of a last, ragged batch: padding would need a mask in every
            # model, loss and metric. XLA could not reseed the other devices' generators from it.
            outputs, auxiliary, aggregates = self._forward_recorded(batch, step, rows)
        else:
            on_replicas = self._devices.strategy.run(on_replica)
            outputs, auxiliary, aggregates = self._devices.first(on_replicas)
        self._network.added.clear()
        with self._network.running(batch, training=False, step=step, rows=rows):
            with self._measurer.forward_pass() as aggregate:
                terms: dict[str, Any] = self._objective.terms(batch, outputs, training=False)
            for name, value in self._objective.auxiliary().items():  # What the loss has added.
                auxiliary[name] = auxiliary.get(name, 0.0) + value
            # On one device and outside XLA, so that it may loop freely and give strings.
            outputs = outputs | self._network.generate(batch)
        terms |= {name: (value * size, size) for name, value in auxiliary.items()}
        return outputs, terms, {**aggregates, **aggregate()}

    def _forward_recorded(
        self, batch: Tensors, step: Tensor, rows: Tensor
    ) -> tuple[Tensors, Tensors, Aggregates]:
        self._network.reseed(tf.stack([self._config.seed, rows[0]]))
        with (
            self._network.running(batch, training=False, step=step, rows=rows),
            self._measurer.forward_pass() as aggregate,
        ):
            outputs = self._network(batch, training=False)
        return outputs, self._objective.auxiliary(), aggregate()
