"""The page's comparisons of layers, between two runs and between two settings."""

from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from normscope.review import layer_names
from normscope.review.layer_comparison import Ranking, compare_runs, rank_layers
from normscope.review.loaded_run import LoadedRun
from normscope.review.page_data.encoding import as_float32, held_key
from normscope.review.report import Report, averaged_seeds
from normscope.review.tables import Table
from normscope.runs.metrics import to_json

TOLERANCES = {1: "nothing", 1.01: "1%", 1.1: "10%", 2: "2 times", 10: "10 times"}  # As factors.
# Pairs grow quadratically. These are all the pairs of 100 runs, and of 50 settings.
_MOST_RUN_PAIRS, _MOST_RANKINGS = 5000, 1250
_MOST_WINDOWS = 4  # Of one pair of settings. Each ends where the one before it begins.


def two_runs(first: Sequence[LoadedRun], second: Sequence[LoadedRun]) -> Any:
    return to_json(compare_runs(first[0], second[0], list(TOLERANCES)))


def two_settings(
    first: Sequence[LoadedRun], second: Sequence[LoadedRun], until: int | None
) -> dict[str, Any]:
    return _ranking(rank_layers(first, second, until))


def _ranking(ranking: Ranking) -> dict[str, Any]:
    """`counts` has, for all curves and for each collection: ranked, clear, and clear by chance."""
    counts = {name: list(ranking.of(name).counts()) for name in ("all", *layer_names.LEADING)}
    columns = ranking.first_mean, ranking.second_mean, ranking.ratio, ranking.noise, ranking.score
    return {
        "since": ranking.since,
        "until": ranking.until,
        "tags": ranking.tags,
        "values": as_float32(np.column_stack(columns)),
        "counts": counts,
    }


def held_two_runs(report: Report) -> dict[str, Any]:
    runs = {index: run for index, run in enumerate(report.runs) if run.layers}
    pairs = nearest_pairs(report.runs_table, runs, _MOST_RUN_PAIRS)
    return {held_key([a], [b]): two_runs([runs[a]], [runs[b]]) for a, b in pairs}


def held_two_settings(report: Report) -> dict[str, Any]:
    """A few windows for each pair. A ranking's tags index `tags`."""
    runs = {index: run for index, run in enumerate(report.runs) if run.layers}
    seeds = {
        row: averaged_seeds([runs[index] for index in group if index in runs])
        for row, group in enumerate(report.groups)
    }
    seeds = {row: own for row, own in seeds.items() if len(own) > 1}
    pairs = nearest_pairs(report.seeds_table, seeds, _MOST_RANKINGS)
    by_settings, numbers = {}, dict[str, int]()
    for a, b in pairs:
        rankings = [rank_layers(seeds[a], seeds[b])]
        for _ in range(min(_MOST_WINDOWS, _MOST_RANKINGS // len(pairs)) - 1):
            rankings.append(rank_layers(seeds[a], seeds[b], rankings[-1].since))
        windows = [_ranking(one) for one in rankings if one.tags or one is rankings[0]]
        for window in windows:
            window["tags"] = [numbers.setdefault(tag, len(numbers)) for tag in window["tags"]]
        by_settings[held_key(report.indices(seeds[a]), report.indices(seeds[b]))] = windows
    return by_settings | {"tags": list(numbers)}


def nearest_pairs(table: Table, rows: Iterable[int], most: int) -> list[tuple[int, int]]:
    """Of these rows of the table, the pairs that differ in the fewest settings."""
    columns = [i for i, c in enumerate(table.columns) if c.role == "setting" and not c.extra]

    def distance(pair: tuple[int, int]) -> int:
        first, second = (table.rows[row] for row in pair)
        return sum(first[column] != second[column] for column in columns)

    return sorted(combinations(rows, 2), key=distance)[:most]
