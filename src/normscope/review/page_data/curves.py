"""A run's curves, as the page's scripts get them: with all rows, unless a file has no room."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from normscope.interface import Array
from normscope.review.layer_names import LEADING
from normscope.review.loaded_run import Block, LoadedRun
from normscope.review.page_data.encoding import as_float32, as_gaps, as_uint32
from normscope.runs.tags import EVAL, LOSS, LOSSES

FILE_BYTES = 64_000_000  # For the curves of all runs in a report file.

# A reduced curve is cut into stretches of steps, and keeps four rows of each.
_STRETCHES = (math.inf, 1024, 512, 256, 128, 64, 32, 16)  # With the first, nothing is reduced.
_LAST_ROWS = 12  # Always kept, since they may be the steps that led to a divergence.
_VALUE_BYTES = 4 * 4 / 3  # A float32, in base64.


def blocks(run: LoadedRun, tags: Collection[str]) -> list[dict[str, Any]]:
    """With all rows."""
    return [_whole(block) for block in _blocks_of(run, tags)]


def file_blocks(runs: Sequence[LoadedRun], budget: int) -> list[list[dict[str, Any]]]:
    """The blocks of each run, within `budget` bytes if the coarsest reduction allows that."""
    plan = _plan(runs, budget)
    return [
        [
            _reduced(block, stretches) if len(block.steps) > _size(stretches) else _whole(block)
            for stretches, tags in plan.items()
            for block in _blocks_of(run, tags)
        ]
        for run in runs
    ]


def _blocks_of(run: LoadedRun, tags: Collection[str]) -> list[Block]:
    found = []
    for block in run.blocks:
        rows = [row for row, tag in enumerate(block.tags) if tag in tags]
        if rows:
            found.append(Block(block.steps, [block.tags[row] for row in rows], block.values[rows]))
    return found


def _plan(runs: Sequence[LoadedRun], budget: int) -> dict[float, set[str]]:
    """The tags by their number of stretches.

    All tags alike get up to half of the budget. The rest goes to those that are most wanted.
    """
    lengths = defaultdict(list)
    for run in runs:
        for tag, curve in run.curves.items():
            lengths[tag].append(len(curve.steps))

    def cost(tags: Collection[str], stretches: float) -> float:
        most = _size(stretches)
        return _VALUE_BYTES * sum(min(rows, most) for tag in tags for rows in lengths[tag])

    least = next((n for n in _STRETCHES if cost(lengths, n) <= budget / 2), _STRETCHES[-1])
    room, plan = max(budget - cost(lengths, least), 0), defaultdict(set)
    for tags in _most_wanted_first(runs):
        available = room + cost(tags, least)
        stretches = next(n for n in _STRETCHES if cost(tags, n) <= available)
        plan[stretches].update(tags)
        room = available - cost(tags, stretches)
    return plan


def _most_wanted_first(runs: Sequence[LoadedRun]) -> list[set[str]]:
    """Each tag that is not per layer, then each collection, since a map needs all of its layers."""
    collections: dict[str, set[str]] = {name: set() for name in LEADING}
    for run in runs:
        for name in run.layers.keys() - {LOSSES}:
            collections.setdefault(name, set()).update(f"{name}/{one}" for one in run.layers[name])
    single = {tag for run in runs for tag in run.curves}.difference(*collections.values())
    in_order = sorted(single, key=lambda tag: (tag != LOSS, not tag.startswith(f"{EVAL}/"), tag))
    names = [*LEADING, *sorted(collections.keys() - LEADING)]
    return [{tag} for tag in in_order] + [collections[name] for name in names]


def _size(stretches: float) -> float:
    """Of a reduced curve, in values. A row takes the room of two, as it comes with its number."""
    return 2 * (4 * stretches + _LAST_ROWS)


def _whole(block: Block) -> dict[str, Any]:
    """`values` is [tags, steps]."""
    return {"steps": as_gaps(block.steps), "tags": block.tags, "values": as_float32(block.values)}


def _reduced(block: Block, stretches: float) -> dict[str, Any]:
    """Each tag in turn has `counts` of the `rows` and `values`. All have the steps of `ends`."""
    # A power of two, so that a longer run's stretches end where some of a shorter one's do.
    width = 2 ** math.ceil(math.log2((block.steps[-1] - block.steps[0]) / stretches))
    last_of_stretches = np.flatnonzero(np.diff(-(-block.steps // width)))
    ends = np.union1d(last_of_stretches, [0, len(block.steps) - 1])
    is_kept = _telling_rows(block.values, ends)
    # With the rows on both sides of a border, a mean there is exact whichever steps a seed logged.
    is_kept[:, ends] = is_kept[:, ends[:-1] + 1] = is_kept[:, -_LAST_ROWS:] = True
    return {
        "steps": as_gaps(block.steps),
        "ends": as_gaps(block.steps[ends]),
        "tags": block.tags,
        "counts": is_kept.sum(axis=1).tolist(),
        "rows": as_uint32(np.nonzero(is_kept)[1]),
        "values": as_float32(block.values[is_kept]),
    }


def _telling_rows(values: Array, ends: Array) -> Array:
    """[tags, rows]: the least, the greatest and the first non-finite value of each stretch."""
    is_kept, tags = np.zeros(values.shape, bool), np.arange(len(values))
    is_finite = np.isfinite(values)
    lows, highs = np.where(is_finite, values, np.inf), np.where(is_finite, values, -np.inf)
    for start, stop in zip([0, *(ends[:-1] + 1)], ends + 1, strict=True):
        is_kept[tags, start + lows[:, start:stop].argmin(axis=1)] = True
        is_kept[tags, start + highs[:, start:stop].argmax(axis=1)] = True
        is_kept[tags, start + is_finite[:, start:stop].argmin(axis=1)] = True
    is_kept[tags, (is_finite & (values != 0)).argmax(axis=1)] = True  # A relative map's base.
    return is_kept
