"""A comparison of layers in sentences and as a table. As in page/two_runs.js and ranking.js."""

import json
import math
import re
from typing import Any, NamedTuple

import numpy as np

from normscope.errors import UserError, some_of
from normscope.review.comparison_sides import PLACES, Side
from normscope.review.layer_comparison import (
    CLEAR,
    Ranking,
    RunComparison,
    compare_runs,
    parted_curves,
    rank_layers,
)
from normscope.review.layer_names import LEADING, merged
from normscope.review.tables import Column, Table

FACTOR = 1.01  # By more than which two runs must differ, unless the user says otherwise.


class Summary(NamedTuple):
    sides: tuple[Side, Side]
    verdict: str
    figures: dict[str, Any]  # Those that the verdict is made from.
    table: Table  # Its caption says how to read it.

    def as_dict(self) -> dict[str, Any]:
        sides = {
            place: {
                "label": side.label,
                "runs": [run.entry.name for run in side.runs],
                "left_out": [run.entry.name for run in side.left_out],
            }
            for place, side in zip(PLACES, self.sides, strict=True)
        }
        return {"verdict": self.verdict, **sides, **self.figures, "curves": self.table.as_dicts()}


def summary_of(
    first: Side,
    second: Side,
    *,
    factor: float | None = None,
    step: int | None = None,
    collection: str | None = None,
) -> Summary:
    """Two runs take a `factor`, and two sets of seeds a `step` and a `collection`."""
    if len(first.runs) == 1:
        if step is not None or collection is not None:
            raise UserError(
                "--step and --collection are for sets of seeds, but these are two runs."
            )
        if factor is not None and not 1 <= factor < math.inf:
            raise UserError(f"--factor is {factor}, but should be 1 or more: 1.1 means 10%.")
        return _two_runs(first, second, factor or FACTOR)
    if factor is not None:
        raise UserError("--factor is for two runs, but these are two sets of seeds.")
    if step is not None and step < 1:
        raise UserError(f"--step is {step}, but should be 1 or more.")
    if collection not in (None, *LEADING):
        raise UserError(f"--collection is {collection!r}, but should be one of {some_of(LEADING)}.")
    return _two_settings(first, second, step, collection or "all")


def _two_runs(first: Side, second: Side, factor: float) -> Summary:
    pair = first.runs[0], second.runs[0]
    found, curves = compare_runs(*pair, [factor]), parted_curves(*pair, factor)
    tags = [f"{c}/{name}" for c in LEADING for name in merged(r.layers.get(c, ()) for r in pair)]
    only = [[tag for tag in tags if tag not in other.curves] for other in reversed(pair)]
    sentences = [_parting_in_words(found)]
    for place, own in zip(PLACES, only, strict=True):
        sentences += [f"Only the {place} has {some_of(own, 6)}."] if own else []
    figures = {
        "factor": factor,
        "step": curves[0].step if curves else None,
        "tag": curves[0].tag if curves else None,
        "shared": found.shared,
        "last_step": found.last_step,
        "only_first": only[0],
        "only_second": only[1],
    }
    columns = [Column("tag", "run"), Column("step", "count")]
    columns += [Column(name, "metric") for name in ("first", "second", "largest_factor")]
    remark = f"Two values differ if one is more than {factor:g} times the other."
    table = Table(columns, [list(curve) for curve in curves], remark)
    return Summary((first, second), " ".join(sentences), figures, table)


def _parting_in_words(found: RunComparison) -> str:
    (difference,), shared, last = found.differences, found.shared, found.last_step
    if not shared:
        return "They logged no step in common."
    if difference is None:
        curves = "curve" if shared == 1 else "curves"
        return f"They agree in every layer up to step {last}, in {shared} shared {curves}."
    step, tag, first, second, at_once, ever = difference
    later = f", and {ever} by step {last}" if ever > at_once else ""
    return (
        f"They first part ways at step {step}, in {tag}: {_shown(first)} against {_shown(second)}. "
        f"{at_once} of {shared} shared curves part at that step{later}."
    )


def _two_settings(first: Side, second: Side, step: int | None, collection: str) -> Summary:
    ranking = rank_layers(first.runs, second.runs, step).of(collection)
    if not ranking.tags:
        what = "layers" if collection == "all" else collection
        raise UserError(f"These runs logged no {what} in steps {ranking.since} to {ranking.until}.")
    tags, has_no_score = np.array(ranking.tags), np.isnan(ranking.score)
    lacks = np.isnan(ranking.first_mean), np.isnan(ranking.second_mean)
    sentences = [
        f"Only {side.label} has {some_of(tags[is_own], 6)}."
        for side, is_own in ((first, lacks[1]), (second, lacks[0]))
        if is_own.any()
    ]
    if len(with_zeros := tags[has_no_score & ~lacks[0] & ~lacks[1]]):
        sentences.append(f"Zero in some runs, but not in all: {some_of(with_zeros, 3)}.")
    sentences.append(_ranking_in_words(ranking, second.label))
    remark = (
        f"Means over steps {ranking.since} to {ranking.until}, and their geometric mean over the "
        "seeds. The noise is the pooled standard deviation between seeds, as a share of the value "
        "and at least 0.01. The score is the difference over the noise."
    )
    figures: dict[str, Any] = {"since": ranking.since, "until": ranking.until}
    figures |= dict(zip(("ranked", "clear", "by_chance"), ranking.counts(), strict=True))
    columns = {
        "first": ranking.first_mean,
        "second": ranking.second_mean,
        "ratio": ranking.ratio,
        "noise": np.expm1(ranking.noise),
        "score": ranking.score,
    }
    rows = [
        [tag, *(None if math.isnan(value) else value for value in values)]
        for tag, values in zip(
            ranking.tags, np.column_stack([*columns.values()]).tolist(), strict=True
        )
    ]
    table = Table(
        [Column("tag", "run"), *(Column(name, "metric") for name in columns)], rows, remark
    )
    return Summary((first, second), " ".join(sentences), figures, table)


def _ranking_in_words(ranking: Ranking, second: str) -> str:
    ranked, clear, by_chance = ranking.counts()
    if not clear:
        return f"None of the {ranked} shared curves differs by {CLEAR} times the seed noise."
    count = (
        f"Of {ranked} shared curves, {clear} differ by {CLEAR} times the seed noise or more. "
        f"Chance alone would give up to {_shown(by_chance, 2)}"
    )
    if clear <= by_chance:
        return f"{count}, so it takes more seeds to tell."
    top = int(np.nanargmax(ranking.score))
    return (
        f"{count}. {ranking.tags[top]} differs most: it is {_shown(ranking.ratio[top], 3)} times "
        f"as large with {second}."
    )


def _shown(value: float, digits: int = 4) -> str:
    """As `shown` in page/basics.js."""
    if not math.isfinite(value):
        return json.dumps(value)
    if value and not 1e-4 <= abs(value) < 1e6:
        return re.sub(r"\.?0*e([+-])0?", r"e\1", f"{value:.{min(digits - 1, 2)}e}")
    return f"{value if value == int(value) else float(f'{value:.{digits}g}'):.10g}"
