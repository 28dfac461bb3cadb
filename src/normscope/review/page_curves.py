"""A run's curves, as the page's scripts get them: with all rows, unless a file has no room."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from normscope.interface import Array
from normscope.review.layer_names import LEADING
from normscope.review.loaded_run import Block, LoadedRun
from normscope.review.page_encoding import as_float32, as_gaps, as_uint32
from normscope.runs.tags import EVAL, LOSS, LOSSES

FILE_BYTES = 64_000_000  # For the curves of all runs in a report file.

# A reduced curve is cut into stretches of steps, and keeps four rows of each.
_FEWEST_STRETCHES, _MOST_STRETCHES = 16, 512
_LAST_ROWS = 12  # Always kept, since they may be the steps that led to a divergence.
_VALUE_BYTES = 4 * 4 / 3  # A float32, in base64.


def blocks(run: LoadedRun, tags: Collection[str]) -> list[dict[str, Any]]:
    """With all rows."""
    return [_whole(block) for block in _blocks_of(run, tags)]


def file_blocks(runs: Sequence[LoadedRun], budget: int) -> list[list[dict[str, Any]]]:
    """The blocks of each run, within `budget` bytes if the coarsest reduction allows that."""
    whole_tags, stretches = _plan(runs, budget)
    found = []
    for run in runs:
        others = [
            _reduced(block, stretches) if _is_long(len(block.steps), stretches) else _whole(block)
            for block in _blocks_of(run, run.curves.keys() - whole_tags)
        ]
        found.append(blocks(run, whole_tags) + others)
    return found


def _blocks_of(run: LoadedRun, tags: Collection[str]) -> list[Block]:
    found = []
    for block in run.blocks:
        rows = [row for row, tag in enumerate(block.tags) if tag in tags]
        if rows:
            found.append(Block(block.steps, [block.tags[row] for row in rows], block.values[rows]))
    return found


def _plan(runs: Sequence[LoadedRun], budget: int) -> tuple[set[str], int]:
    """The tags that keep all rows, and the number of stretches of the others.

    All tags, reduced, get up to half of the budget. The rest makes whole what is most wanted.
    """
    lengths = defaultdict(list)
    for run in runs:
        for tag, curve in run.curves.items():
            lengths[tag].append(len(curve.steps))

    def whole_bytes(tags: Collection[str]) -> float:
        return _VALUE_BYTES * sum(sum(lengths[tag]) for tag in tags)

    def reduced_bytes(tags: Collection[str], stretches: int) -> float:
        most = _reduced_size(stretches)
        return _VALUE_BYTES * sum(min(rows, most) for tag in tags for rows in lengths[tag])

    stretches = _MOST_STRETCHES
    while stretches > _FEWEST_STRETCHES and reduced_bytes(lengths, stretches) > budget / 2:
        stretches //= 2
    whole_tags, room = set[str](), budget - reduced_bytes(lengths, stretches)
    for tags in _most_wanted_first(runs):
        extra = whole_bytes(tags) - reduced_bytes(tags, stretches)
        if extra <= room:
            whole_tags.update(tags)
            room -= extra
    return whole_tags, stretches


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


def _reduced_size(stretches: int) -> int:
    """In values. A row that is kept takes the room of two, because it comes with its number."""
    return 2 * (4 * stretches + _LAST_ROWS)


def _is_long(rows: int, stretches: int) -> bool:
    return rows > _reduced_size(stretches)


def _whole(block: Block) -> dict[str, Any]:
    """`values` is [tags, steps]."""
    return {"steps": as_gaps(block.steps), "tags": block.tags, "values": as_float32(block.values)}


def _reduced(block: Block, stretches: int) -> dict[str, Any]:
    """Each tag in turn has `counts` of the `rows` and `values`. All have the steps of `ends`."""
    # A power of two, so that a longer run's stretches end where some of a shorter one's do.
    width = 2 ** math.ceil(math.log2((block.steps[-1] - block.steps[0]) / stretches))
    rows = np.arange(len(block.steps))
    last_of_stretches = np.flatnonzero(np.diff(-(-block.steps // width)))
    ends = np.union1d(last_of_stretches, [0, *rows[-_LAST_ROWS:]])
    is_kept = _telling_rows(block.values, ends)
    # With the rows on both sides of a border, a mean there is exact whichever steps a seed logged.
    is_kept[:, ends] = is_kept[:, ends[:-1] + 1] = True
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
