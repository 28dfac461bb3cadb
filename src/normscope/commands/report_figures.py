"""The options of `normscope report` that describe a figure, or a result against a setting."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from normscope.commands.output_files import FIGURES, PAGES, kind_of
from normscope.errors import UserError
from normscope.review.against_setting import (
    Plot,
    against_setting,
    in_panels,
    sorted_by,
    with_best_points,
)
from normscope.review.baseline import Comparison
from normscope.review.coordinate_check import CHECKED, Check, coordinate_checks
from normscope.review.coordinate_summary import unchecked_runs
from normscope.review.report import Report
from normscope.review.settings import FOLD, SEEDS, swept_key
from normscope.review.tables import Table
from normscope.runs.tags import EXAMPLES_SEEN

_FIGURE_OPTIONS = ("tag", "step", "smoothing", "x", "by", "panels", "best", "scale", "x_scale")
_PAGE_OPTIONS = ("tag", "step", "x", "by", "scale")  # With a setting as --x.
_SCALES = ("log", "linear")


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("figures").add_argument
    add(
        "--tag",
        action="append",
        help="a tag for its curves, a collection such as gradients for maps, or with a setting as "
        "--x a result, a tag, or changes or rms for a coordinate check; may be repeated",
    )
    add(
        "--x",
        metavar="KEY",
        help="step (the default) or examples_seen for curves, or a setting such as learning_rate "
        "to draw results against; a page opens on it, and a table is sorted by it",
    )
    add("--by", metavar="KEY", help="with a setting as --x: the one whose values colour the lines")
    add("--panels", metavar="KEY", help="with a setting as --x: one whose values each get a panel")
    add(
        "--best",
        action="store_const",
        const=True,
        help="with a setting as --x: ring each line's best point",
    )
    add("--step", type=int, help="draw against depth, or against the setting, at this step")
    add("--smoothing", type=float, metavar="WEIGHT", help="of curves, from 0 to below 1")
    add("--scale", choices=_SCALES, help="of the values; by default log if they span decades")
    add("--x-scale", choices=_SCALES, help="of the steps, the examples or the setting")


def check_options(options: argparse.Namespace, outputs: Sequence[Path]) -> None:
    figures = [path for path in outputs if kind_of(path) in FIGURES]
    unused = [name for name in _FIGURE_OPTIONS if getattr(options, name) is not None]
    if _wants_checks(options):
        unused = [name for name in unused if name not in ("tag", "step", "x")]
        unused += [name for name in ("baseline", "each_run", "result") if getattr(options, name)]
        others = [f"--{name.replace('_', '-')}" for name in unused]
        others += [f"--tag {tag}" for tag in options.tag if tag not in CHECKED]
        if others:
            raise UserError(
                f"--x {options.x} with --tag {' or '.join(CHECKED)} is a coordinate check, which "
                f"takes no {others[0]}."
            )
    elif _has_a_setting(options):
        has_page = any(kind_of(path) in PAGES for path in outputs)
        unused = [name for name in unused if name not in (_PAGE_OPTIONS if has_page else ["x"])]
        if options.smoothing is not None:
            raise UserError(f"--smoothing is for curves, but --x is the setting {options.x}.")
    elif given := [name for name in ("by", "panels", "best") if name in unused]:
        raise UserError(f"--{given[0]} needs a setting as --x, such as --x learning_rate.")
    elif figures and not options.tag and options.baseline:
        if unused:
            raise UserError(f"--{unused[0].replace('_', '-')} needs a --tag, or a setting as --x.")
    elif figures and not options.tag:
        raise UserError(
            f"{figures[0]} needs a --tag: losses/total for curves, say, or gradients for maps. "
            "Or draw the result against a setting, as with --x learning_rate, or against a "
            "--baseline."
        )
    if unused and not figures:
        option = unused[0].replace("_", "-")
        raise UserError(f"--{option} is for a figure, but no -o ends in .pdf, .svg or .png.")
    if not 0 <= (options.smoothing or 0) < 1:
        raise UserError(f"--smoothing is {options.smoothing}, but should be from 0 to below 1.")


def asked_checks(report: Report, options: argparse.Namespace) -> list[Check]:
    tags = dict.fromkeys(options.tag) if _wants_checks(options) else ()
    return [one for tag in tags for one in coordinate_checks(report, options.x, tag, options.step)]


def figure(
    kind: str,
    report: Report,
    compared: Sequence[Comparison],
    checks: Sequence[Check],
    options: argparse.Namespace,
) -> bytes:
    # Imported here, because matplotlib takes longer to load than a page takes to write.
    from normscope.review.figures.coordinates import draw_checks
    from normscope.review.figures.differences import draw_differences
    from normscope.review.figures.document import FigureRequest, draw_figure
    from normscope.review.figures.panels import file_content
    from normscope.review.figures.series import series_of
    from normscope.review.figures.setting_figure import draw_against_setting

    scales, averaged = {"scale": options.scale, "x_scale": options.x_scale}, _averaged(report)
    if checks:
        remark = unchecked_runs(report.runs, checks)
        return file_content(lambda: draw_checks(checks, remark), kind)
    if _has_a_setting(options):
        plots = _plots(report, options)
        if options.panels:
            key = swept_key(report.entries, options.panels, "--panels")
            plots = [panel for plot in plots for panel in in_panels(plot, key)]
        if options.best:
            plots = [with_best_points(plot, report) for plot in plots]
        return file_content(lambda: draw_against_setting(plots, averaged, **scales), kind)
    if not options.tag:
        labels = _labels_with_counts(report)
        return file_content(lambda: draw_differences(compared, labels, averaged), kind)
    series = series_of(report, joined=not options.each_run)
    smoothing, x = options.smoothing or 0.0, options.x or "step"
    request = FigureRequest(options.tag, options.step, smoothing, x, averaged=averaged, **scales)
    return file_content(lambda: draw_figure(series, request), kind)


def page_view(
    report: Report, checks: Sequence[Check], options: argparse.Namespace
) -> dict[str, str]:
    """What the page shows when it opens, by the keys of its address."""
    if checks:
        view = {"section": "coordinates", "check-collection": checks[0].collection}
        return view | ({"check-step": str(options.step)} if options.step else {})
    if not _has_a_setting(options):
        return {}
    plot = _plots(report, options)[0]
    view = {"section": "against-setting", "against-x": plot.key, "against-tag": plot.tag}
    if options.by:
        view["against-by"] = swept_key(report.entries, options.by, "--by")
    if options.step is not None:
        view["against-step"] = str(options.step)
    if options.scale:
        view["against-log"] = str(int(options.scale == "log"))
    return view


def in_order_of_x(table: Table, report: Report, options: argparse.Namespace) -> Table:
    if not _has_a_setting(options):
        return table
    return sorted_by(table, swept_key(report.entries, options.x, "--x"))


def _has_a_setting(options: argparse.Namespace) -> bool:
    return options.x not in (None, "step", EXAMPLES_SEEN)


def _wants_checks(options: argparse.Namespace) -> bool:
    return _has_a_setting(options) and any(tag in CHECKED for tag in options.tag or ())


def _plots(report: Report, options: argparse.Namespace) -> list[Plot]:
    choices = {"step": options.step, "by": options.by, "each_run": options.each_run}
    return [against_setting(report, options.x, tag, **choices) for tag in options.tag or [None]]


def _labels_with_counts(report: Report) -> list[str]:
    """A mean lacks the runs that failed, so a reader needs to know of them."""
    labels = []
    for group, label in enumerate(report.group_labels):
        averaged, failed, *_ = report.counts(group)
        labels.append(
            f"{label} (n={averaged}, {failed} failed)" if failed else f"{label} (n={averaged})"
        )
    return labels


def _averaged(report: Report) -> str:
    """What the means are over, in words."""
    words = dict.fromkeys(SEEDS, "seeds") | {FOLD: "folds"}
    keys = [key for key in report.averaged_keys if key in report.chosen]
    return " and ".join(dict.fromkeys(words.get(key, key) for key in keys)) or "runs"
