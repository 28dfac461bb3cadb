"""Two settings compared example by example, where their runs were tested on the same examples."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from normscope.errors import UserError
from normscope.interface import Array
from normscope.review.loaded_run import LoadedRun
from normscope.review.significance import Difference, mcnemar, paired_examples


class Examples(NamedTuple):
    """What one or several runs were tested on, in the order of the names."""

    names: pa.Array
    targets: pa.Array | None
    fingerprints: set[str | None]

    def can_be_joined(self, other: "Examples") -> bool:
        """Whether a name stands for the same example in both, as "row 7" need not.

        The fingerprint also changes with the training data, so equal targets will do as well.
        """
        if self.fingerprints == other.fingerprints and None not in self.fingerprints:
            return True
        has_same_targets = self.targets is not None and self.targets == other.targets
        return bool(has_same_targets and self.names == other.names)


class ExampleScores(NamedTuple):
    """Of one setting."""

    examples: Examples
    scores: Array  # Each example's mean over the runs that were tested on it.
    groups: Array  # Numbered from 0.
    is_of_single_runs: bool


def example_scores(runs: Sequence[LoadedRun], result: str) -> ExampleScores | None:
    """None unless every run has a score for each example, of which its `result` is the mean."""
    tables = [_scored_examples(run, result) for run in runs]
    if not tables or any(table is None for table in tables):
        return None
    rows = pa.concat_tables(tables, promote_options="default")
    alike = rows.group_by(["name", "target"], use_threads=False)
    found = alike.aggregate([("score", "mean"), ("group", "first")])
    found = found.sort_by([("name", "ascending"), ("target", "ascending")])
    names, targets, groups = (found[c].combine_chunks() for c in ("name", "target", "group_first"))
    fingerprints = {run.entry.fingerprint for run in runs}
    return ExampleScores(
        Examples(names, None if targets.null_count else targets, fingerprints),
        found["score_mean"].to_numpy(),
        groups.dictionary_encode().indices.to_numpy(),
        len(found) == len(rows),
    )


def compare_examples(own: ExampleScores | None, baseline: ExampleScores | None) -> Difference:
    if own is None or baseline is None:
        return Difference("no scores")
    ours, theirs = own.examples, baseline.examples
    if ours.names != theirs.names or not ours.can_be_joined(theirs):
        return Difference("other examples")
    groups = min(own.groups, baseline.groups, key=np.max)  # One side may not know them.
    is_independent = groups.max() + 1 == len(groups)
    sides = own, baseline
    if is_independent and all(
        s.is_of_single_runs and np.isin(s.scores, (0, 1)).all() for s in sides
    ):
        return mcnemar(own.scores, baseline.scores)
    return paired_examples(own.scores, baseline.scores, groups)


def _scored_examples(run: LoadedRun, result: str) -> pa.Table | None:
    column = "loss" if result == "test/losses/total" else result.removeprefix("test/")
    try:
        predictions = run.predictions if result.startswith("test/") else None
        if predictions is None or column not in predictions.columns:
            return None
        scores = predictions.numbers(column)
    except UserError:  # The error analysis says what is wrong with the file.
        return None
    is_scored = ~np.isnan(scores)
    mean = scores[is_scored].mean() if is_scored.any() else math.nan
    if not math.isclose(mean, run.entry.metrics.get(result, math.nan), rel_tol=1e-3, abs_tol=1e-6):
        return None
    cells = predictions.columns.arrays
    names = cells[predictions.name_column].cast(pa.string())
    output, slash, _ = column.rpartition("/")
    targets = cells.get(f"{output}{slash}target", pa.nulls(len(names))).cast(pa.string())
    rows = {"name": names, "target": targets, "group": predictions.groups, "score": scores}
    return pa.table(rows).filter(is_scored)
