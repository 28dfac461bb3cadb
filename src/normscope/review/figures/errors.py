"""The figure of an error analysis: a row of panels for each output of the model."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from normscope.errors import UserError
from normscope.review.error_analysis.analysis import Analysis
from normscope.review.figures.legend import add_legend
from normscope.review.figures.lettering import width_of
from normscope.review.figures.panels import laid_out
from normscope.review.figures.series import PALETTE

_PANEL, _CELL = 3.0, 0.27  # In inches.
_MOST_POINTS, _MOST_LABELS, _LONGEST_NAME = 5000, 15, 30
_DIAGONAL: dict[str, Any] = {"color": "grey", "ls": "dotted", "lw": 1}

Panel = Callable[[Any, Analysis], str]  # Draws on the axes, and returns words for the caption.


def draw_errors(analyses: Sequence[Analysis]) -> Figure:
    rows = [(analysis, panels) for analysis in analyses if (panels := _panels(analysis))]
    if not rows:
        raise UserError("There is no figure to draw, since the predictions have no scores.")
    heights = [_side(analysis) for analysis, _ in rows]
    columns = max(len(panels) for _, panels in rows)
    widths = [max(heights), _PANEL][:columns]
    figure = Figure((max(sum(widths) + 0.6, 4.0), sum(heights)), layout="constrained")
    grid = figure.add_gridspec(len(rows), columns, width_ratios=widths, height_ratios=heights)
    sentences = []
    for row, (analysis, panels) in enumerate(rows):
        for column, panel in enumerate(panels):
            axes = figure.add_subplot(grid[row, column])
            sentences.append(panel(axes, analysis))
            axes.set_title(": ".join(filter(None, [analysis.output.name, axes.get_title()])))
    sentences += [one.method for one, own in rows if _labels in own or _calibration in own]
    add_legend(figure, [], list(dict.fromkeys(sentences)))
    return laid_out(figure)


def _panels(analysis: Analysis) -> list[Panel]:
    suits = {
        _matrix: analysis.matrix is not None,
        _labels: analysis.output.kind == "labels" and "classes" in analysis.tables,
        _predicted_against_true: analysis.output.kind == "amounts",
        _calibration: "calibration" in analysis.tables,
        _distribution: "distribution" in analysis.tables,
    }
    return [panel for panel, is_suited in suits.items() if is_suited]


def _side(analysis: Analysis) -> float:
    if analysis.matrix is None:
        return _PANEL
    names = _short(analysis.matrix.classes)
    return max(_PANEL, 0.5 + _CELL * len(names) + max(map(width_of, names)))


def _short(names: Sequence[str]) -> list[str]:
    lines = (" ".join(name.split()) for name in names)
    return [one if len(one) <= _LONGEST_NAME else f"{one[: _LONGEST_NAME - 1]}…" for one in lines]


def _matrix(axes: Any, analysis: Analysis) -> str:
    assert analysis.matrix is not None
    classes, counts, has_others = analysis.matrix
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    edges = np.arange(len(classes) + 1) - 0.5
    axes.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=1)
    size = 6.5 if counts.max() < 10_000 else 5
    for row, column in zip(*np.nonzero(counts), strict=True):
        colour = "white" if shares[row, column] > 0.55 else "black"
        axes.text(column, row, counts[row, column], c=colour, size=size, ha="center", va="center")
    names = _short(classes)
    are_upright = max(map(width_of, names)) > max(_CELL, 2.2 / len(names))
    axes.set_xticks(range(len(names)), names, rotation=90 * are_upright, parse_math=False)
    axes.set_yticks(range(len(names)), names, parse_math=False)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_gid("names")
    axes.set(xlabel="prediction", ylabel="target", title="confusions", ylim=edges[[-1, 0]])
    axes.grid(False)
    others = f" The {len(names) - 1} commonest targets are named." if has_others else ""
    return f"A cell's colour is its share of its row.{others}"


def _labels(axes: Any, analysis: Analysis) -> str:
    every = analysis.tables["classes"].rows
    rows = every[:_MOST_LABELS]
    for name, colour, shift in (("precision", PALETTE[0], -0.15), ("recall", PALETTE[1], 0.15)):
        means, low, high = (
            np.array([row[name + end] for row in rows], float) for end in ("", "_low", "_high")
        )
        style = {"color": colour, "ms": 3.5, "elinewidth": 0.8, "clip_on": False, "ls": ""}
        marker = "o" if name == "precision" else "s"
        places = np.arange(len(rows)) + shift
        axes.errorbar(means, places, xerr=[means - low, high - means], marker=marker, **style)
    axes.set_yticks(range(len(rows)), _short([row["class"] for row in rows]), parse_math=False)
    axes.yaxis.set_gid("names")
    axes.set(xlabel="precision (dots) and recall (squares)", title="scores by label")
    axes.set(xlim=(0, 1), ylim=(len(rows) - 0.5, -0.5))
    return f"The {len(rows)} commonest labels are drawn." if len(rows) < len(every) else ""


def _predicted_against_true(axes: Any, analysis: Analysis) -> str:
    truths, answers, count = analysis.points(_MOST_POINTS)
    axes.scatter(truths, answers, s=6, color=PALETTE[0], alpha=0.5, linewidths=0)
    if count:
        axes.plot(*[[truths.min(), truths.max()]] * 2, **_DIAGONAL)
    axes.set(xlabel="target", ylabel="prediction", title="predicted against true")
    part = f"{len(truths):,} of {count:,} values are drawn, among them those of the largest errors."
    return part if len(truths) < count else ""


def _calibration(axes: Any, analysis: Analysis) -> str:
    table = analysis.tables["calibration"]
    bins = {name: np.array([row[name] for row in table.rows], float) for name in table.rows[0]}
    widths, shares = bins["to"] - bins["from"], bins["count"] / bins["count"].sum()
    axes.bar(bins["from"] + widths / 2, shares, 0.94 * widths, color="#d5d9e2")
    axes.plot([0, 1], [0, 1], **_DIAGONAL)
    reach = [abs(bins[f"accuracy_{end}"] - bins["accuracy"]) for end in ("low", "high")]
    style = {"color": PALETTE[0], "marker": "o", "ms": 3.5, "elinewidth": 0.8, "clip_on": False}
    axes.errorbar(bins["probability"], bins["accuracy"], reach, **style)
    axes.set(xlabel="probability of the prediction", ylabel="accuracy", xlim=(0, 1), ylim=(0, 1))
    axes.set_title(f"expected calibration error {analysis.summary['calibration_error']:.3g}")
    axes.set_box_aspect(1)
    return f"{table.method} A grey bar is its bin's share of the examples."


def _distribution(axes: Any, analysis: Analysis) -> str:
    rows = analysis.tables["distribution"].rows
    edges = [rows[0]["from"], *(row["to"] for row in rows)]
    axes.stairs([row["count"] for row in rows], edges, fill=True, color=PALETTE[0], lw=1)
    axes.set(
        xlabel=analysis.output.score_name, ylabel="examples", title="distribution of the score"
    )
    return ""
