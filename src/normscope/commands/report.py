"""`normscope report RUN_OR_SWEEP...`."""

import argparse
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from normscope.data.csv_output import for_spreadsheets
from normscope.errors import UserError
from normscope.files import local_path, replacing
from normscope.review.page_html import SIGNATURE, report_page
from normscope.review.report import Report, load_report
from normscope.review.tables import FORMATS

_PAGES, _FIGURES = ("html", "htm"), ("pdf", "svg", "png")
_FIGURE_OPTIONS = ("tag", "step", "smoothing", "x", "scale")
_DOTS_PER_INCH = 300


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    outputs = options.output or [Path("report.html")]
    for path in outputs:
        _check_output(path, options.overwrite)
    _check_figure_options(options, [path for path in outputs if _kind(path) in _FIGURES])
    report = load_report(options.paths)
    # Nothing is written until all is drawn, so that a mistyped tag leaves no files behind.
    contents = {path: _content(_kind(path), report, options) for path in outputs}
    for path, content in contents.items():
        _write(path, content)
    counts = Counter(entry.status for entry in report.entries)
    print(", ".join(f"{count} {status}" for status, count in counts.items()) + ".")
    for entry in (entry for entry in report.entries if entry.note):
        print(f"{entry.label}: {entry.status}. {entry.note}")
    print(f"Wrote {', '.join(map(str, outputs))}")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "normscope report",
        description="Compare runs: on one page that opens offline, in a table, or in a figure.",
    )
    add = parser.add_argument
    add("paths", nargs="+", type=local_path, metavar="RUN_OR_SWEEP", help="or any folder of them")
    add(
        "-o",
        "--output",
        type=local_path,
        action="append",
        metavar="FILE",
        help="the page as .html (report.html), its table as .csv, .md or .tex, or a figure as "
        ".pdf, .svg or .png; may be repeated",
    )
    add("--overwrite", action="store_true", help="replace files that exist")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--over-seeds", action="store_true", help="means over seeds, as in .tex and figures")
    add("--each-run", action="store_true", help="each run by itself, as in .csv and .md")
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
    return parser


def _kind(path: Path) -> str:
    return path.suffix.lower().removeprefix(".")


def _content(kind: str, report: Report, options: argparse.Namespace) -> bytes:
    if kind in _PAGES:
        return report_page(report).encode(errors="replace")
    if kind in _FIGURES:
        return _figure(kind, report, options)
    is_for_a_paper = kind == "tex" and report.has_seeds and not options.each_run
    table = report.seeds_table if options.over_seeds or is_for_a_paper else report.runs_table
    text = table.export(kind).text()
    return (for_spreadsheets(text) if kind == "csv" else text).encode(errors="replace")


def _figure(kind: str, report: Report, options: argparse.Namespace) -> bytes:
    # Imported here, because matplotlib takes longer to load than a page takes to write.
    from normscope.review.figures.document import FigureRequest, figure_bytes
    from normscope.review.figures.series import series_of

    series = series_of(report, joined=not options.each_run)
    request = FigureRequest(
        options.tag, options.step, options.smoothing or 0.0, options.x or "step", options.scale
    )
    return figure_bytes(series, request, kind, _DOTS_PER_INCH)


def _check_figure_options(options: argparse.Namespace, figures: Sequence[Path]) -> None:
    given = [name for name in _FIGURE_OPTIONS if getattr(options, name) is not None]
    if given and not figures:
        raise UserError(f"--{given[0]} is for a figure, but no -o ends in .pdf, .svg or .png.")
    if figures and not options.tag:
        raise UserError(
            f"{figures[0]} needs a --tag: losses/total for curves, say, or gradients for maps."
        )
    if not 0 <= (options.smoothing or 0) < 1:
        raise UserError(f"--smoothing is {options.smoothing}, but should be from 0 to below 1.")


def _check_output(path: Path, overwrite: bool) -> None:
    """An earlier page is renewed. A table or a figure may have been edited since."""
    if _kind(path) not in (*_PAGES, *FORMATS, *_FIGURES):
        raise UserError(
            f"-o is {path}, but should end in .html, .csv, .md, .tex, .pdf, .svg or .png."
        )
    if not path.exists() or (path.is_file() and (overwrite or not path.stat().st_size)):
        return
    if path.is_file() and _kind(path) in _PAGES:
        with path.open("rb") as file:
            if SIGNATURE.encode() in file.read(500):
                return
    raise UserError(
        f"{path} exists and is not a report page. Choose another -o, or add --overwrite."
    )


def _write(path: Path, content: bytes) -> None:
    try:
        with replacing(path) as scratch:
            scratch.write_bytes(content)
    except OSError as error:
        raise UserError(f"{path} cannot be written: {error.strerror}.") from None
