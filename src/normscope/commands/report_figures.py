"""The options of `normscope report` that describe a figure."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from normscope.errors import UserError
from normscope.review.report import Report

_FIGURE_OPTIONS = ("tag", "step", "smoothing", "x", "scale")
_DOTS_PER_INCH = 300


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("figures").add_argument
    add(
        "--tag",
        action="append",
        help="a tag for its curves, or a collection such as gradients for maps; may be repeated",
    )
    add("--step", type=int, help="draw a collection against depth at this step")
    add("--smoothing", type=float, metavar="WEIGHT", help="of curves, from 0 to below 1")
    add("--x", choices=("step", "examples_seen"), help="what curves are drawn over (step)")
    add("--scale", choices=("log", "linear"), help="by default log if the values span decades")


def figure(kind: str, report: Report, options: argparse.Namespace) -> bytes:
    # Imported here, because matplotlib takes longer to load than a page takes to write.
    from normscope.review.figures.document import FigureRequest, figure_bytes
    from normscope.review.figures.series import series_of

    series = series_of(report, joined=not options.each_run)
    request = FigureRequest(
        options.tag, options.step, options.smoothing or 0.0, options.x or "step", options.scale
    )
    return figure_bytes(series, request, kind, _DOTS_PER_INCH)


def check_options(options: argparse.Namespace, figures: Sequence[Path]) -> None:
    given = [name for name in _FIGURE_OPTIONS if getattr(options, name) is not None]
    if given and not figures:
        raise UserError(f"--{given[0]} is for a figure, but no -o ends in .pdf, .svg or .png.")
    if figures and not options.tag:
        raise UserError(
            f"{figures[0]} needs a --tag: losses/total for curves, say, or gradients for maps."
        )
    if not 0 <= (options.smoothing or 0) < 1:
        raise UserError(f"--smoothing is {options.smoothing}, but should be from 0 to below 1.")
