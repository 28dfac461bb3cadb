"""The page's comparisons over test examples, which it cannot make itself."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

from normscope.review.baseline import baselines_of
from normscope.review.loaded_run import LoadedRun
from normscope.review.page_data.encoding import held_key
from normscope.review.paired_examples import compare_examples, example_scores
from normscope.review.report import Report
from normscope.runs.metrics import to_json

_MOST_GROUPS = 50  # For which a file holds all pairs.


def over_examples(*sides: Sequence[LoadedRun], result: str, pairs: Sequence[Sequence[int]]) -> Any:
    """Each of `pairs` numbers two of the sides: a setting, and its baseline."""
    scores = [example_scores(runs, result) for runs in sides]
    return to_json([compare_examples(scores[own], scores[other]) for own, other in pairs])


def held_over_examples(report: Report) -> dict[str, Any]:
    """For the leading results. Of two groups, the earlier one stands for the setting."""
    count = len(report.groups)
    pairs = set(combinations(range(min(count, _MOST_GROUPS)), 2))
    if report.baseline:
        chosen = enumerate(baselines_of(report, report.baseline))
        pairs |= {(min(a, b), max(a, b)) for a, b in chosen if b is not None and a != b}
    indices = list(map(report.indices, report.counted))
    held: dict[str, Any] = {held_key(indices[a], indices[b]): {} for a, b in sorted(pairs)}
    for result in (column.name for column in report.results if not column.extra and pairs):
        scores = [example_scores(runs, result) for runs in report.counted]
        for a, b in pairs:
            found = compare_examples(scores[a], scores[b])
            held[held_key(indices[a], indices[b])][result] = to_json(found)
    return held
