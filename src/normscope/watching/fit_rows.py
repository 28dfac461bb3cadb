"""Naming the rows of the arrays that `fit` was given, once it has ended."""

import heapq
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import keras
import numpy as np

from normscope.interface import Array
from normscope.measuring.ranking import FEWEST_STEPS, finite_or_none, keep_ranking, rows_to_rank
from normscope.measuring.spikes import Jump, culprits, lone_culprits
from normscope.measuring.wrong_labels import likely_wrong
from normscope.runs.directory import RunDirectory
from normscope.runs.examples import MOST_NAMED, Blame, Example, add_blame
from normscope.runtime.arrays import non_finite_rows
from normscope.watching.row_scores import RowScorer, RowScores, name_of_row

_MOST_JUMPS = 20
_OUTLYING = 20  # Times the size that nearly all rows stay under.
_MOST_COPIED = 2**24  # Numbers, in the weights that stand in if training wrecks the last ones.


class FitRows:
    """`fit` shuffles unseen, so the batch of a step is known only with `shuffle=False`."""

    def __init__(self, model: keras.Model, given: Mapping[str, Any], first_step: int) -> None:
        self._model, self._first_step, self._steps = model, first_step, 0
        self._data = keras.tree.lists_to_tuples((given["x"], given["y"], given["sample_weight"]))
        self._size = len(keras.tree.flatten(self._data)[0])
        self._batch_size = min(given["batch_size"] or 32, self._size)
        self._is_in_order = not (given["shuffle"] or given["steps_per_epoch"])
        self._early_weights: list[Array] = []

    @classmethod
    def of(cls, model: Any, given: Mapping[str, Any], first_step: int) -> Self | None:
        """From the arguments of `fit`. None for other data, or a step or a loss of the user's."""
        parts = keras.tree.flatten((given.get("x"), given.get("y")))
        are_arrays = all(hasattr(part, "__array__") for part in parts)
        is_plain = isinstance(model, keras.Model) and all(
            getattr(type(model), name) is getattr(keras.Model, name)
            for name in ("train_step", "compute_loss")
        )
        can_be_traced = is_plain and model.loss is not None and not model.run_eagerly
        return cls(model, given, first_step) if are_arrays and can_be_traced else None

    def note_steps(self, steps: int) -> None:
        """Weights are copied after the first step, since before it the model may have none."""
        is_first, self._steps = not self._steps, self._steps + steps
        if is_first and sum(math.prod(w.shape) for w in self._model.weights) <= _MOST_COPIED:
            self._early_weights = self._model.get_weights()

    def keep(
        self, run: RunDirectory, jumps: Sequence[Jump], weights_step: int, diverged_at: int
    ) -> None:
        """The model has the weights of `weights_step`."""
        own = (jump for jump in jumps if jump.step > self._first_step)
        jumps = sorted(heapq.nlargest(_MOST_JUMPS, own, key=lambda jump: jump.height))
        is_ranked = self._steps >= FEWEST_STEPS and not diverged_at
        self._data = keras.tree.map_structure(_as_array, self._data)
        scorer = RowScorer(self._model, self._data, self._batch_size)
        if (is_ranked or jumps) and scorer.is_pure():
            # Any row may be behind a spike.
            rows = rows_to_rank(self._size, self._steps * self._batch_size, thorough=bool(jumps))
            last = RowScores(scorer, self._model.get_weights(), weights_step, rows)
            early = RowScores(scorer, self._early_weights, self._first_step + 1, rows)
            usable = [scores for scores in (last, early) if scores.has_finite_weights]
            for jump in jumps if usable else ():
                blame = self._blame(jump, usable[0])
                others = () if blame.count else (self._blame(jump, s) for s in usable[1:])
                blame = next((other for other in others if other.count), blame)
                if not blame.count and not blame.batch_size:
                    blame = self._outlying_inputs(jump.step, usable[0]) or blame
                add_blame(run, blame)
            if is_ranked:
                losses, wrong = last.found[0], likely_wrong(*last.found)
                keep_ranking(run, losses, wrong, last.described, size=self._size, step=last.step)
        if diverged_at > self._first_step:
            blame = self._not_finite(diverged_at)
            if blame.count or not jumps:  # Or else a jump may have led up to it.
                add_blame(run, blame)

    def _blame(self, jump: Jump, scores: RowScores) -> Blame:
        losses, batch_size = scores.found[0], None
        if self._is_in_order and len(losses) == self._size:
            batches = math.ceil(self._size / self._batch_size)
            start = (jump.step - self._first_step - 1) % batches * self._batch_size
            batch = np.argsort(scores.rows)[start : start + self._batch_size]
            usual = losses[np.isfinite(losses)]
            places, batch_size = batch[culprits(losses[batch], usual, jump.height)], len(batch)
        else:
            places = lone_culprits(losses, jump.height, self._batch_size)
        return Blame(
            step=jump.step,
            weights_step=scores.step,
            batch_size=batch_size,
            count=len(places),
            examples=scores.described(places[:MOST_NAMED]),
        )

    @cached_property
    def _sizes(self) -> Array:
        """The largest input of each row. Ids and tokens have no size."""
        parts = [part for part in keras.tree.flatten(self._data[0]) if part.dtype.kind == "f"]
        rows = [part.reshape(self._size, -1) for part in parts if part.size]
        ends = [end for part in rows for end in (part.max(axis=1), -part.min(axis=1))]
        return np.asarray(np.max([np.zeros(self._size), *ends], axis=0))

    def _outlying_inputs(self, step: int, scores: RowScores) -> Blame | None:
        """The model may have learnt such a row by heart, so that its loss does not show it."""
        usual = np.quantile(self._sizes, 0.99, method="lower")
        rows = np.flatnonzero((self._sizes > _OUTLYING * usual) & (usual > 0))
        is_scored = np.isin(scores.rows, rows)
        losses = dict(zip(scores.rows[is_scored], scores.found[0][is_scored], strict=True))
        examples = [
            Example(
                name_of_row(row),
                finite_or_none(losses.get(row, math.nan)),
                {"largest input": f"{self._sizes[row]:.3g}"},
            )
            for row in rows[np.argsort(-self._sizes[rows])][:MOST_NAMED]
        ]
        blame = Blame(
            step=step, weights_step=None, batch_size=None, count=len(rows), examples=examples
        )
        return blame if examples else None

    def _not_finite(self, step: int) -> Blame:
        roles = zip(("x", "y", "sample_weight"), self._data, strict=True)
        are_bad = {
            role: np.any([non_finite_rows(part) for part in keras.tree.flatten(nest)], axis=0)
            for role, nest in roles
            if nest is not None
        }
        rows = np.flatnonzero(np.any(list(are_bad.values()), axis=0))
        examples = [
            Example(
                name_of_row(row),
                None,
                {role: "not finite" for role in are_bad if are_bad[role][row]},
            )
            for row in rows[:MOST_NAMED]
        ]
        return Blame(
            step=step, weights_step=None, batch_size=None, count=len(rows), examples=examples
        )


def _as_array(given: Any) -> Array | None:
    """As `fit` takes it: a pandas series is a column."""
    if given is None:
        return None
    array = np.asarray(given)
    if type(given).__name__ == "DataFrame" and array.dtype == object:
        array = array.astype(float)
    return array[:, None] if type(given).__name__ == "Series" else array
