"""Ranking the training examples by their loss at the end of a run, for `train` and `watch`."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from normscope.interface import Array
from normscope.measuring.spikes import by_falling_loss
from normscope.runs.directory import RunDirectory
from normscope.runs.examples import MOST_NAMED, Example, Ranking, write_ranking

FEWEST_STEPS = 50  # Earlier, a loss says more about the first weights than about its example.
_SHARE_OF_SEEN, _CHEAP = 0.25, 4096  # A forward pass takes about a third of a step.
_MOST_LISTED, _MOST_HIGHEST = 10_000, 1000


def rows_to_rank(size: int, seen: int, *, thorough: bool = False) -> Array:
    """Of `size` examples, as many as a run can afford that has trained on `seen` in all.

    Their order is random, since a loss may compare the examples of a batch.
    """
    count = max(int(_SHARE_OF_SEEN * seen), seen if thorough else min(seen, _CHEAP))
    return np.random.default_rng(0).permutation(size)[:count]


def in_full_batches(rows: Array, batch_size: int) -> Iterator[tuple[Array, int]]:
    """Each with the number of its new rows. The last is filled up, to spare another trace."""
    for start in range(0, len(rows), batch_size):
        yield rows[(start + np.arange(batch_size)) % len(rows)], min(batch_size, len(rows) - start)


def finite_or_none(loss: float) -> float | None:
    return float(loss) if math.isfinite(loss) else None


def keep_ranking(
    run: RunDirectory,
    losses: Array,
    are_wrong: Array | None,
    describe: Callable[[Array], list[Example]],
    *,
    size: int,
    step: int,
) -> None:
    """The `losses` are those under the weights of `step`. `describe` takes places in them."""
    flags = np.zeros(len(losses), bool) if are_wrong is None else are_wrong
    order = by_falling_loss(losses)
    listed = order[flags[order] | (np.arange(len(order)) < MOST_NAMED)][:_MOST_LISTED]
    examples, finite = describe(listed), losses[order][np.isfinite(losses[order])]
    ranking = Ranking(
        weights_step=step,
        size=size,
        scored=len(losses),
        mean_loss=finite.mean() if len(finite) else 0.0,
        highest=finite[: min(len(finite) // 20 + 2, _MOST_HIGHEST)].tolist(),
        examples=examples[:MOST_NAMED],
        likely_wrong=None if are_wrong is None else int(flags.sum()),
    )
    write_ranking(run, ranking, examples, flags[listed].tolist())
