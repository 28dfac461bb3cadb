"""One run, read once into what the page, the tab and the figures show of it."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from normscope.diagnosis.curves import Curve, Curves
from normscope.diagnosis.verdict import diagnose
from normscope.errors import UserError
from normscope.interface import Array
from normscope.review.entries import RunEntry, read_entry
from normscope.review.layer_names import layers_by_collection
from normscope.runs import migrate
from normscope.runs.directory import RunDirectory
from normscope.runs.examples import Ranking, stored_examples
from normscope.runs.findings import Finding
from normscope.runs.predictions import Predictions, read_predictions
from normscope.runs.repairs import Repair, stored_repair
from normscope.runs.skipped_checks import skipped_checks
from normscope.runs.tags import (
    CHANGES,
    EFFECTIVE_RANK,
    GRADIENTS,
    NORMS,
    RMS,
    SPECTRAL_NORM,
    STABLE_RANK,
    UPDATES,
    WEIGHTS,
)

# Within a step, causes come before effects: activations forwards, gradients backwards, the update.
_CAUSAL_ORDER = (
    *(NORMS, RMS, GRADIENTS, UPDATES, WEIGHTS),
    *(SPECTRAL_NORM, STABLE_RANK, CHANGES, EFFECTIVE_RANK),  # Of the updated model.
)


class Block(NamedTuple):
    """Tags that were logged at the same steps. `values` is [tags, steps]."""

    steps: Array
    tags: list[str]
    values: Array


class NormTable(NamedTuple):
    """`values` is [tags, steps], NaN where nothing was logged and inf where it is not finite."""

    rows: dict[str, int]  # By tag, in the order in which a step computes them.
    steps: Array
    values: Array

    def at(self, tags: Sequence[str], steps: Array) -> Array:
        rows = self.values[[self.rows[tag] for tag in tags]]
        return rows.take(np.searchsorted(self.steps, steps), axis=1)


@dataclass
class LoadedRun:
    entry: RunEntry
    findings: list[Finding] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)
    layers: dict[str, list[str]] = field(default_factory=dict)  # By collection, in order.
    ranking: Ranking | None = None  # Of the training examples.
    version: str = ""  # In the tab, this changes with the run's files.
    skipped_checks: str | None = None
    repair: Repair | None = None

    @cached_property
    def curves(self) -> dict[str, Curve]:
        return {
            tag: Curve(block.steps, values)
            for block in self.blocks
            for tag, values in zip(block.tags, block.values, strict=True)
        }

    @cached_property
    def layer_norms(self) -> NormTable:
        tags: list[str] = []
        for collection in _CAUSAL_ORDER:
            own = [f"{collection}/{name}" for name in self.layers.get(collection, ())]
            tags += reversed(own) if collection == GRADIENTS else own
        logged = (block.steps for block in self.blocks if not set(tags).isdisjoint(block.tags))
        steps = np.unique(np.concatenate([np.zeros(0, np.int64), *logged]))
        table = np.full((len(tags), len(steps)), np.nan, np.float32)
        with np.errstate(over="ignore"):
            for row, curve in enumerate(self.curves[tag] for tag in tags):
                sizes = np.where(np.isnan(curve.values), np.inf, np.abs(curve.values))
                table[row, np.searchsorted(steps, curve.steps)] = sizes
        return NormTable({tag: row for row, tag in enumerate(tags)}, steps, table)

    @cached_property
    def predictions(self) -> Predictions | None:
        """Read only when they are needed, since a sweep's files hold millions of rows."""
        return read_predictions(RunDirectory(self.entry.path))

    def profile(self, tags: Sequence[str], step: int) -> Curve:
        """Indices into `tags`, with the value of each at its last logged step up to `step`."""
        steps = {row: self.curves[tag].steps for row, tag in enumerate(tags) if tag in self.curves}
        rows = [row for row, own in steps.items() if own[0] <= step <= own[-1]]
        return Curve(np.array(rows), np.array([self.value_at(tags[row], step) for row in rows]))

    def value_at(self, tag: str, step: int) -> float:
        """The last value that was logged up to `step`."""
        steps, values = self.curves[tag]
        return float(values[np.searchsorted(steps, step, side="right") - 1])


def load_run(run: RunDirectory, *, findings: list[Finding] | None = None) -> LoadedRun:
    """Whatever state the run is in. Without `findings`, it is diagnosed from its whole history."""
    curves = Curves(run.metrics_path)
    entry, order, skipped, repair = read_entry(run, curves), {}, None, None
    if entry.status != "unreadable":
        with suppress(UserError):
            repair = stored_repair(run)
            order, skipped = run.layer_order(), skipped_checks(run)
            if findings is None:
                findings = diagnose(run, curves)
    if findings and not entry.note:
        entry.note = findings[0].headline
    blocks = _blocks(curves, migrate.later_curves(entry.settings, curves.steps))
    layers = layers_by_collection(curves.tags, order)
    ranking = stored_examples(run).ranking
    return LoadedRun(
        entry, findings or [], blocks, layers, ranking, skipped_checks=skipped, repair=repair
    )


def _blocks(curves: Curves, derived: dict[str, Array]) -> list[Block]:
    """`derived` has values at all steps, which take the place of any that were logged."""
    alike: dict[bytes, list[int]] = defaultdict(list)
    for column, logged in enumerate(np.ascontiguousarray(curves.logged.T)):
        if curves.tags[column] not in derived:
            alike[logged.tobytes()].append(column)
    blocks = [Block(curves.steps, [tag], values[None]) for tag, values in derived.items()]
    for columns in alike.values():
        rows = np.flatnonzero(curves.logged[:, columns[0]])
        values = curves.values[rows[:, None], columns].T
        blocks.append(Block(curves.steps[rows], [curves.tags[c] for c in columns], values))
    return blocks
