"""`normscope report RUN_OR_SWEEP...`."""

import argparse
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from normscope.commands import report_figures
from normscope.commands.output_files import (
    FIGURES,
    PAGES,
    check_output,
    kind_of,
    write_output,
)
from normscope.files import local_path
from normscope.review.page_html import report_page
from normscope.review.report import Report, load_report
from normscope.review.tables import FORMATS


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    outputs = options.output or [Path("report.html")]
    for path in outputs:
        check_output(path, (*PAGES, *FORMATS, *FIGURES), options.overwrite)
    report_figures.check_options(options, outputs)
    report = load_report(options.paths)
    # Nothing is written until all is drawn, so that a mistyped tag leaves no files behind.
    contents = {path: _content(kind_of(path), report, options) for path in outputs}
    for path, content in contents.items():
        write_output(path, content)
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
    report_figures.add_options(parser)
    return parser


def _content(kind: str, report: Report, options: argparse.Namespace) -> bytes:
    if kind in PAGES:
        view = report_figures.page_view(report, options)
        return report_page(report, view=view).encode(errors="replace")
    if kind in FIGURES:
        return report_figures.figure(kind, report, options)
    is_for_a_paper = kind == "tex" and report.has_seeds and not options.each_run
    table = report.seeds_table if options.over_seeds or is_for_a_paper else report.runs_table
    return report_figures.in_order_of_x(table, report, options).text(kind).encode(errors="replace")
