"""Scoring a split, each example exactly once, and drawing samples of it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from normscope.config.components import loading_workers
from normscope.data.batches import evaluation_batches, without_stand_ins
from normscope.data.example_columns import free_name
from normscope.interface import Array, Arrays, DataSource, Sample, Scorer, Tensor, Tensors
from normscope.measuring.aggregates import merge, packed, summarize, unpacked
from normscope.measuring.example_losses import Losses
from normscope.measuring.measurer import Measurer
from normscope.measuring.recorder import record
from normscope.measuring.summary import Aggregates, Summary
from normscope.runs.metrics import SCORED_SHARE
from normscope.runtime.devices import Devices, as_tensors, gather, merge_over_replicas, replica_id
from normscope.runtime.example_scorer import ExampleScorer
from normscope.runtime.example_table import ExampleTable
from normscope.runtime.network import Network
from normscope.runtime.objective import Objective

PREFIXES = {"validation": "eval/", "test": "test/"}
_WORST_SHOWN = 12


@dataclass(frozen=True)
class Evaluation:
    summary: Summary
    examples: ExampleTable | None  # Only from a pass `with_examples`.

    def files(self) -> dict[str, str]:
        return self.examples.files() if self.examples else {}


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
        self,
        split: str,
        batches: int | None = None,
        *,
        eagerly: bool = False,
        with_examples: bool = False,
        is_final: bool = False,
    ) -> Evaluation:
        """For a single batch, running `eagerly` is sooner done than tracing.

        `with_examples` is for a pass whose files are kept. It also finds each example's own loss.
        A pass `is_final` unless it is a validation in the course of training.
        """
        prefix = PREFIXES[split]
        run_batch = self._batch if eagerly and self._devices.replicas == 1 else self._run_batch
        scorer = self._data.final_scorer(split) if is_final else self._data.scorer(split)
        scorers = [scorer, *filter(None, [self._objective.loss.scorer()])]
        table = self._new_table(split, scorers) if with_examples else None
        totals: Counter[str] = Counter()
        counts: Counter[str] = Counter()
        aggregates: Aggregates = {}
        examples, scored, is_pure = self._data.splits[split], 0, False
        for indices, batch in self._batches(split, batches):
            outputs, generated, terms, found = run_batch(*self._given(indices, batch))
            outputs, generated = tf.nest.map_structure(lambda t: t.numpy(), (outputs, generated))
            for each in scorers:
                each.update(indices, batch, outputs | generated)
            if table:
                table.add_examples(indices, batch, outputs | generated)
            if table and not scored:
                is_pure = self._example_scorer.is_pure(batch, outputs, indices)
            if table and is_pure:
                table.add_losses(map(self._example_scorer.losses, [batch], [outputs], [indices]))
            scored += len(indices)
            totals.update({name: float(total) for name, (total, _) in terms.items()})
            counts.update({name: float(count) for name, (_, count) in terms.items()})
            aggregates = merge(aggregates, unpacked(found)) if aggregates else unpacked(found)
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
        if table and not is_pure:
            table.add_losses(self._losses_in_another_pass(split, batches))
        return Evaluation(summary, table)

    def samples(self, split: str) -> list[Sample]:
        """The same evenly spread examples each time, so that a dashboard shows them change."""
        size = len(self._data.splits[split])
        count = min(self._config.logger.samples, size)
        return self._drawn(split, np.arange(count) * size // count) if count else []

    def worst_samples(self, split: str, evaluation: Evaluation) -> list[Sample]:
        """The examples of highest loss, with the pictures that the data has for them."""
        table = evaluation.examples
        worst = table.worst(_WORST_SHOWN) if table and self._config.logger.samples else []
        drawn = self._drawn(split, np.array([each.place for each in worst])) if worst else []
        if len(drawn) != len(worst):  # Then it is not known which sample shows which example.
            drawn = [Sample(None, {})] * len(worst)
        samples = []
        for example, sample in zip(worst, drawn, strict=True):
            fields: dict[str, str | float] = {"example": example.name, "loss": example.loss}
            for name, value in sample.fields.items():
                fields[free_name(name, fields)] = value
            samples.append(replace(sample, fields=fields))
        return samples

    @cached_property
    def _example_scorer(self) -> ExampleScorer:
        return ExampleScorer(self._network, self._objective, self._devices)

    def _losses_in_another_pass(self, split: str, limit: int | None) -> Iterator[Losses]:
        """Among the batches of the first, a model or a loss with state would change its scores."""
        scorer = ExampleScorer(self._network, self._objective, self._devices, in_turn=True)
        for indices, batch in self._batches(split, limit):
            outputs = {}
            if self._objective.term_names:  # Otherwise the model makes the whole loss.
                outputs, *_ = self._run_batch(*self._given(indices, batch))
            outputs = tf.nest.map_structure(np.asarray, outputs)
            yield scorer.losses(batch, outputs, indices)

    def _given(self, indices: Array, batch: Arrays) -> tuple[Tensors, Tensor, Tensor]:
        given = (batch, np.int32(self._network.trained_steps), indices.astype(np.int32))
        return tuple(as_tensors(given))

    def _new_table(self, split: str, scorers: list[Scorer]) -> ExampleTable:
        root = Path(str(self._config.data.get("root")))  # A path in a config is always absolute.
        return ExampleTable(self._data, split, scorers, root if root.is_absolute() else None)

    def _batches(self, split: str, limit: int | None) -> Iterator[tuple[Array, Arrays]]:
        limit, workers = (
            limit or self._config.trainer.eval_batches,
            loading_workers(self._config.data),
        )
        return evaluation_batches(self._data.splits[split], self._batch_size, limit, workers)

    def _drawn(self, split: str, chosen: Array) -> list[Sample]:
        indices, arrays = without_stand_ins(self._data.splits[split], chosen)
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
            generated = self._network.generate(batch)
        terms |= {name: (value * size, size) for name, value in auxiliary.items()}
        return outputs, generated, terms, packed({**aggregates, **aggregate()})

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
