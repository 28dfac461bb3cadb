"""Each setting's difference from its baseline, with its intervals: a panel for each result."""

from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from normscope.review.baseline import SEVERAL_BASELINES, Comparison
from normscope.review.figures.legend import add_legend
from normscope.review.figures.lettering import NAMES, width_of, wrapped
from normscope.review.figures.panels import laid_out
from normscope.review.significance import Difference, holm

_OF_RUNS: dict[str, Any] = {"color": "#2456c9", "lw": 1.8, "marker": "o", "ms": 4}
_OF_EXAMPLES: dict[str, Any] = {"color": "#8b93a1", "lw": 1.0, "marker": "|", "ms": 4}
_PANEL_WIDTH, _ROW_HEIGHT = 3.6, 0.3  # Inches.


def draw_differences(rows: Sequence[Comparison], labels: Sequence[str], averaged: str) -> Figure:
    """`labels` are those of the report's groups, and `averaged` says what the means are over."""
    compared = [row for row in rows if row.baseline not in (None, row.group)]
    results = list(dict.fromkeys(row.result for row in compared))
    groups = list(dict.fromkeys(row.group for row in compared))
    names = [labels[group] for group in groups]
    width = 0.3 + max(map(width_of, names)) + _PANEL_WIDTH * len(results)
    figure = Figure((width, 0.9 + _ROW_HEIGHT * len(groups)), layout="constrained")
    panels = figure.subplots(1, len(results), sharey=True, squeeze=False)[0]
    for axes, result in zip(panels, results, strict=True):
        axes.axvline(0, color="black", lw=0.8)
        axes.set_xlabel(wrapped(f"difference in {result}", _PANEL_WIDTH - 1))
    for row, p in zip(compared, holm([row.over_runs.p for row in compared]), strict=True):
        axes, place = panels[results.index(row.result)], groups.index(row.group)
        _draw_interval(axes, row.over_runs, place, _OF_RUNS)
        if row.over_examples.p is not None:
            _draw_interval(axes, row.over_examples, place + 0.25, _OF_EXAMPLES)
        text = "no test" if p is None else "p < 0.001" if p < 0.001 else f"p = {p:.3f}"
        axes.text(1.02, place, text, va="center", transform=axes.get_yaxis_transform())
    panels[0].set_yticks(range(len(groups)), names, parse_math=False)
    panels[0].set_ylim(len(groups) - 0.4, -0.5)
    panels[0].yaxis.set_gid(NAMES)
    keys = [Line2D([], [], label=f"over {averaged}", **_OF_RUNS)]
    if any(row.over_examples.p is not None for row in compared):
        keys.append(Line2D([], [], label="over test examples", **_OF_EXAMPLES))
    baselines = dict.fromkeys(labels[row.group] for row in rows if row.baseline == row.group)
    sentences = [f"Differences from {'; '.join(baselines)}, with 95% intervals."]
    sentences += [SEVERAL_BASELINES] if len(baselines) > 1 else []
    add_legend(figure, keys, [*sentences, f"Each p is over {averaged}, adjusted by Holm's method."])
    return laid_out(figure)


def _draw_interval(axes: Any, found: Difference, place: float, style: dict[str, Any]) -> None:
    if found.low is not None:
        axes.plot([found.low, found.high], [place, place], **style | {"marker": ""})
    if found.value is not None:
        axes.plot(found.value, place, **style)
