"""Finding the training examples behind a spike or a NaN, and those with the highest loss."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import chain

import numpy as np

from normscope.data.batches import Batches, joined
from normscope.interface import Array, Arrays, DataSource
from normscope.measuring.ranking import FEWEST_STEPS, in_full_batches, keep_ranking, rows_to_rank
from normscope.measuring.spikes import Jump, by_falling_loss, culprits
from normscope.measuring.wrong_labels import Answers, likely_wrong
from normscope.runs.checkpoints import weights_in
from normscope.runs.directory import RunDirectory
from normscope.runs.examples import (
    MOST_NAMED,
    Blame,
    Example,
    add_blame,
    add_suspects,
    stored_examples,
)
from normscope.runs.faults import FailedStep
from normscope.runs.findings import Finding
from normscope.runs.progress import Progress
from normscope.runtime.arrays import non_finite_rows, swapped_in
from normscope.runtime.example_scorer import ExampleScorer, Scored, described, names_in_batch
from normscope.training.divergence.rewind import Snapshot
from normscope.training.step import TrainStep

_USUAL_EXAMPLES, _MOST_USUAL_BATCHES = 32, 8  # A spike's batch is held against those before it.
_FIRST_LOOK, _LAST_LOOK = 4, 128  # Epochs.


class ExampleSearch:
    """Only the chief searches. That takes no other worker, and leaves the state as it was."""

    def __init__(
        self, step: TrainStep, data: DataSource, batches: Batches, run: RunDirectory
    ) -> None:
        self._step, self._data, self._batches, self._run = step, data, batches, run
        given = step.objective.loss.supervision or []
        self._supervisions = given if isinstance(given, list) else [given]
        self._looked = max(stored_examples(run).suspects, default=0)  # The last look's step.

    def blame_jump(self, jump: Jump, before: Snapshot, now: int) -> None:
        """By the weights from `before` it, since the step may have wrecked those of `now`."""
        count = min(math.ceil(_USUAL_EXAMPLES / self._batches.batch_size), _MOST_USUAL_BATCHES)
        steps = range(max(jump.step - count, 1), jump.step + 1)
        *recalled, batch = map(self._batches.recall, steps)
        earlier = [other for other in recalled if other]
        if not (batch and earlier):
            return
        # Untrained weights have yet to tell a wrong label from a right one.
        candidates = {before.progress.step: weights_in(before.arrays, ema=False)}
        candidates |= {} if before.progress.step else {now: {}}
        blames = []
        for weights_step, weights in candidates.items():
            with self._using(weights, weights_step):
                usual = np.concatenate([self._score(other).losses for other in earlier])
                scored = self._score(batch)
            places = culprits(scored.losses, usual, jump.height, is_calm=weights_step < jump.step)
            blames.append(self._blame(jump.step, weights_step, scored, places))
        add_blame(self._run, next((blame for blame in blames if blame.count), blames[0]))

    def blame_fault(self, fault: Finding, failed: FailedStep) -> None:
        """By the step's own weights. If those have run away, its batch says nothing."""
        if fault.cause == "learning_rate_high":
            return
        with self._using(weights_in(failed.state, ema=False), failed.step - 1):
            scored = self._score(joined(failed.shards))
        is_bad = ~np.isfinite(scored.losses)
        if fault.phase == "input":
            is_bad = non_finite_rows(scored.batch[fault.where])
        elif is_bad.mean() > 0.5:
            is_bad[:] = False
        order = by_falling_loss(scored.losses)
        add_blame(
            self._run, self._blame(failed.step, failed.step - 1, scored, order[is_bad[order]])
        )

    def look_early(self, step: int) -> None:
        """After 4, 8, 16 and more epochs, since the model may yet learn wrong labels by heart."""
        if not (self._can_rank(step) and any(s.kind != "other" for s in self._supervisions)):
            return
        epochs_per_step = self._batches.batch_size / len(self._data.splits["train"])
        earlier, now = (int(at * epochs_per_step).bit_length() for at in (self._looked, step))
        if now > earlier and _FIRST_LOOK <= step * epochs_per_step < _LAST_LOOK:
            self._looked = step
            with self._using({}, step):
                rows, losses, answers = self._pass(step)
            are_wrong = likely_wrong(losses, answers)
            add_suspects(self._run, step, [] if are_wrong is None else rows[are_wrong].tolist())

    def rank(self, progress: Progress, best_weights: Callable[[], Arrays]) -> None:
        """By the best weights. What was likely wrong at an early look still counts as such."""
        if not self._can_rank(progress.step):
            return
        step = progress.best_step or progress.step
        with self._using(best_weights(), step):
            rows, losses, answers = self._pass(progress.step)
            are_wrong = likely_wrong(losses, answers)
            if are_wrong is not None:
                are_wrong |= np.isin(rows, [*chain(*stored_examples(self._run).suspects.values())])
            keep_ranking(
                self._run,
                losses,
                are_wrong,
                lambda places: self._described(rows[places], losses[places]),
                size=len(self._data.splits["train"]) - len(self._batches.left_out),
                step=step,
            )

    def _can_rank(self, step: int) -> bool:
        split = None if self._data.stream else self._data.splits["train"]
        return split is not None and not split.is_drawn and step >= FEWEST_STEPS

    def _pass(self, steps: int) -> tuple[Array, Array, list[Answers]]:
        """The rows that so many `steps` can afford, unaugmented, with their losses and answers."""
        rows = rows_to_rank(len(self._data.splits["train"]), steps * self._batches.batch_size)
        rows = rows[~np.isin(rows, self._batches.left_out)]
        answers = [Answers(each.kind, from_logits=each.from_logits) for each in self._supervisions]
        read, losses = [], []
        for indices, scored, is_new in self._scored(rows):
            read.append(indices[is_new])
            losses.append(scored.losses[is_new])
            for each, gathered in zip(self._supervisions, answers, strict=True):
                gathered.add(scored.batch[each.target][is_new], scored.outputs[each.output][is_new])
        return np.concatenate(read), np.concatenate(losses), answers

    @cached_property
    def _score(self) -> ExampleScorer:
        return ExampleScorer(self._step.network, self._step.objective, self._step.devices)

    @contextmanager
    def _using(self, weights: Arrays, step: int) -> Iterator[None]:
        network = self._step.network
        trained, network.trained_steps = network.trained_steps, step
        statistics = network.read_statistics()  # A layer may change them even in evaluation.
        try:
            with swapped_in(network.weights, weights):
                yield
        finally:
            network.restore_statistics(statistics)
            network.trained_steps = trained

    def _scored(self, rows: Array) -> Iterator[tuple[Array, Scored, Array]]:
        """Batch by batch, with the examples that count: no filler, and no stand-in."""
        split = self._data.splits["train"]
        for indices, count in in_full_batches(rows, self._batches.batch_size):
            scored = self._score(split.load(indices, None))
            is_own = np.array([index not in split.unread for index in indices.tolist()])
            yield indices, scored, is_own & (np.arange(len(indices)) < count)

    def _described(self, rows: Array, losses: Array) -> list[Example]:
        """With these `losses`, since one that compares examples is another in another batch."""
        examples: list[Example] = []
        for indices, scored, _ in self._scored(rows):
            own = np.resize(losses[len(examples) :], len(indices))
            names = self._data.example_names("train", indices)
            examples += described(self._data, names, scored._replace(losses=own))
        return examples[: len(rows)]

    def _blame(self, step: int, weights_step: int, scored: Scored, places: Array) -> Blame:
        size = len(scored.losses)
        names = names_in_batch(self._data, step, self._batches.examples_of(step), size)
        examples = described(self._data, names, scored)
        return Blame(
            step=step,
            weights_step=weights_step,
            batch_size=size,
            count=len(places),
            examples=[examples[place] for place in places[:MOST_NAMED]],
        )
