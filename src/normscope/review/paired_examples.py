"""Two settings compared example by example, where their runs were tested on the same examples."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from normscope.errors import UserError
from normscope.interface import Array
from normscope.review.loaded_run import LoadedRun
from normscope.review.significance import Difference, mcnemar, paired_examples


class ExampleScores(NamedTuple):
    """Of one setting, in the order of the examples' names."""

    names: pa.Array
    targets: pa.Array | None
    fingerprints: set[str | None]
    scores: Array  # Each example's mean over the runs that were tested on it.
    groups: Array  # Numbered from 0.
    is_of_single_runs: bool


def example_scores(runs: Sequence[LoadedRun], result: str) -> ExampleScores | None:
    """None unless every run has a score for each example, of which its `result` is the mean."""
    tables = [_scored_examples(run, result) for run in runs]
    if not tables or any(table is None for table in tables):
        return None
    rows = pa.concat_tables(tables, promote_options="default")
    examples = rows.group_by(["name", "target"], use_threads=False)
    found = examples.aggregate([("score", "mean"), ("group", "first")])
    found = found.sort_by([("name", "ascending"), ("target", "ascending")])
    names, targets, groups = (found[c].combine_chunks() for c in ("name", "target", "group_first"))
    return ExampleScores(
        names,
        None if targets.null_count else targets,
        {run.entry.fingerprint for run in runs},
        found["score_mean"].to_numpy(),
        groups.dictionary_encode().indices.to_numpy(),
        len(found) == len(rows),
    )


def compare_examples(own: ExampleScores | None, baseline: ExampleScores | None) -> Difference:
    if own is None or baseline is None:
        return Difference("no scores")
    # A name such as "row 7" may stand for another example in other data. But the fingerprint also
    # changes with the training data, so equal targets will do as well.
    is_same_data = own.fingerprints == baseline.fingerprints and None not in own.fingerprints
    has_same_targets = own.targets is not None and own.targets == baseline.targets
    if own.names != baseline.names or not (is_same_data or has_same_targets):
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
    groups = cells.get("group", names).cast(pa.string())
    groups = pc.if_else(pc.equal(groups, ""), names, groups)
    targets = cells.get("target", pa.nulls(len(names))).cast(pa.string())
    rows = pa.table({"name": names, "target": targets, "group": groups, "score": scores})
    return rows.filter(is_scored)
