"""One run, read once into what the page, the tab and the figures show of it."""

import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from normscope.diagnosis.curves import Curve, Curves
from normscope.diagnosis.verdict import diagnose
from normscope.errors import UserError
from normscope.interface import Array
from normscope.review.comparison import RunEntry
from normscope.review.entries import read_entry
from normscope.review.layer_names import layers_by_collection
from normscope.runs.directory import RunDirectory
from normscope.runs.findings import Finding
from normscope.runs.metrics import EXAMPLES_SEEN

_MOST_POINTS = 1000  # Of a thinned curve.
_LAST_POINTS = 12  # Never thinned, since they may be the steps that led to a divergence.


class Block(NamedTuple):
    """Tags that were logged at the same steps. `values` is [tags, steps]."""

    steps: Array
    tags: list[str]
    values: Array


@dataclass
class LoadedRun:
    entry: RunEntry
    findings: list[Finding] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)
    layers: dict[str, list[str]] = field(default_factory=dict)  # By collection, in order.

    @cached_property
    def curves(self) -> dict[str, Curve]:
        return {
            tag: Curve(block.steps, values)
            for block in self.blocks
            for tag, values in zip(block.tags, block.values, strict=True)
        }


def load_run(
    run: RunDirectory, *, thinned: bool = True, findings: list[Finding] | None = None
) -> LoadedRun:
    """Whatever state the run is in. Without `findings`, it is diagnosed from its whole history."""
    curves = Curves(run.metrics_path)
    entry, order = read_entry(run, curves), {}
    if entry.status != "unreadable":
        with suppress(UserError):
            order = run.layer_order()
            if findings is None:
                findings = diagnose(run, curves)
    if findings and not entry.note:
        entry.note = findings[0].headline
    batch_size = entry.settings.get("trainer.batch_size")
    if isinstance(batch_size, int) and len(curves.steps):  # An earlier version did not log these.
        curves.put(EXAMPLES_SEEN, curves.steps * batch_size)
    blocks = _blocks(curves, thinned)
    return LoadedRun(entry, findings or [], blocks, layers_by_collection(curves.tags, order))


def _blocks(curves: Curves, thinned: bool) -> list[Block]:
    alike: dict[bytes, list[int]] = defaultdict(list)
    for column, logged in enumerate(np.ascontiguousarray(curves.logged.T)):
        alike[logged.tobytes()].append(column)
    blocks = []
    for columns in alike.values():
        rows = _kept(np.flatnonzero(curves.logged[:, columns[0]]), thinned)
        values = curves.values[rows[:, None], columns].T
        blocks.append(Block(curves.steps[rows], [curves.tags[c] for c in columns], values))
    return blocks


def _kept(rows: Array, thinned: bool) -> Array:
    # A power of two, so that a longer run keeps steps that a shorter one has too.
    stride = 2 ** max(0, math.ceil(math.log2(len(rows) / _MOST_POINTS))) if thinned else 1
    return np.union1d(rows[::stride], rows[-_LAST_POINTS:])
