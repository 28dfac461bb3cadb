"""`normscope report RUN_OR_SWEEP...`."""

import argparse
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from normscope.commands import report_figures
from normscope.commands.output_files import (
    FIGURES,
    PAGES,
    add_output_options,
    check_output,
    table_bytes,
    write_outputs,
)
from normscope.errors import UserError, some_of
from normscope.files import local_path
from normscope.review.baseline import Comparison, baseline_table, comparisons
from normscope.review.coordinate_check import Check, checks_of, size_keys
from normscope.review.coordinate_summary import slopes_table, titled_verdict, unchecked_runs
from normscope.review.filters import filtered
from normscope.review.page_html import report_page
from normscope.review.report import Report, load_report
from normscope.review.tables import FORMATS, Table
from normscope.runs.tags import CHANGES


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    outputs = options.output or [Path("report.html")]
    for path in outputs:
        check_output(path, (*PAGES, *FORMATS, *FIGURES), options.overwrite)
    report_figures.check_options(options, outputs)
    if options.each_run and (options.baseline or options.over):
        raise UserError("--each-run averages nothing, so it goes with no --over or --baseline.")
    whole = load_report(options.paths, over=options.over, results=options.result)
    report = filtered(whole, options.filter)
    report.baseline = options.baseline
    compared = comparisons(report, options.baseline) if options.baseline else []
    checks = report_figures.asked_checks(report, options)
    if checks:
        report.checked_key, report.checked_step = checks[0].key, options.step
    write_outputs(outputs, lambda kind: _content(kind, report, compared, checks, options))
    _print_summary(report, whole)
    if compared:
        print(f"\n{baseline_table(report, compared).for_a_terminal()}\n")
    _print_checks(report, checks)
    print(f"Wrote {', '.join(map(str, outputs))}")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "normscope report",
        description="Compare runs: on one page that opens offline, in a table, or in a figure.",
    )
    add = parser.add_argument
    add("paths", nargs="+", type=local_path, metavar="RUN_OR_SWEEP", help="or any folder of them")
    add_output_options(
        parser,
        "the page as .html (report.html), its table as .csv, .md or .tex, or a figure as "
        ".pdf, .svg or .png",
    )
    add(
        "--filter",
        default="",
        metavar="FILTER",
        help="only the runs that match, as 'optimizer=adam,sgd accuracy>0.7'",
    )
    add(
        "--baseline",
        default="",
        metavar="FILTER",
        help="test each setting's difference from this one, as optimizer=adam",
    )
    add(
        "--over",
        action="append",
        default=[],
        metavar="KEY",
        help="the setting that is averaged (seed and data.fold); may be repeated",
    )
    add(
        "--result",
        action="append",
        default=[],
        metavar="TAG",
        help="a result for tables, in place of the leading ones; may be repeated",
    )
    add = parser.add_mutually_exclusive_group().add_argument
    add("--over-seeds", action="store_true", help="means over seeds, as in .tex and figures")
    add("--each-run", action="store_true", help="each run by itself, as in .csv and .md")
    report_figures.add_options(parser)
    return parser


def _content(
    kind: str,
    report: Report,
    compared: Sequence[Comparison],
    checks: Sequence[Check],
    options: argparse.Namespace,
) -> bytes:
    if kind in PAGES:
        view = report_figures.page_view(report, checks, options)
        return report_page(report, view=view).encode(errors="replace")
    if kind in FIGURES:
        return report_figures.figure(kind, report, compared, checks, options)
    if checks:
        return table_bytes(slopes_table(checks), kind)
    table = baseline_table(report, compared) if compared else _table(kind, report, options)
    return table_bytes(report_figures.in_order_of_x(table, report, options), kind)


def _table(kind: str, report: Report, options: argparse.Namespace) -> Table:
    is_for_a_paper = kind == "tex" and report.has_seeds and not options.each_run
    is_averaged = options.over_seeds or options.over or is_for_a_paper
    return report.seeds_table if is_averaged else report.runs_table


def _print_summary(report: Report, whole: Report) -> None:
    counts = Counter(entry.status for entry in report.entries)
    print(", ".join(f"{count} {status}" for status, count in counts.items()) + ".")
    for run in report.runs:
        outcome = f" Repair: {run.repair.outcome(run.findings)}." if run.repair else ""
        if run.entry.note or outcome:
            note = f" {run.entry.note.removesuffix('.')}." if run.entry.note else ""
            print(f"{run.entry.label}: {run.entry.status}.{note}{outcome}")
    if repeats := some_of(entry.name for entry in report.repeats):
        print(f"Not averaged, since a newer run has the same settings and seed: {repeats}.")
    if dropped := _dropped_seeds(report, whole):
        print(f"--filter leaves out {some_of(dropped)}, so the means of their settings lack them.")


def _print_checks(report: Report, asked: Sequence[Check]) -> None:
    """A sweep over a size gets its verdicts without being asked, and its table if it is."""
    if asked:
        print(f"\n{slopes_table(asked).for_a_terminal()}\n")
    checks = asked or [one for key in size_keys(report) for one in checks_of(report, key, CHANGES)]
    for check in checks:
        print(titled_verdict(check))
    if unchecked := unchecked_runs(report.runs, checks):
        print(unchecked)


def _dropped_seeds(report: Report, whole: Report) -> list[str]:
    """A filter such as `accuracy>0.7` can keep a setting's lucky runs, and so flatter its mean."""
    kept = set(whole.indices(report.runs))
    groups = (members for members in whole.groups if kept.intersection(members))
    return [
        whole.entries[index].name for members in groups for index in members if index not in kept
    ]
