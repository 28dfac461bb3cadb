"""`normscope compare A B`."""

import argparse
import json
from collections.abc import Sequence

from normscope.commands.output_files import (
    add_output_options,
    check_output,
    table_bytes,
    write_outputs,
)
from normscope.errors import some_of
from normscope.files import local_path
from normscope.review.comparison_sides import PLACES, two_sides
from normscope.review.comparison_summary import FACTOR, Summary, summary_of
from normscope.review.layer_names import LEADING
from normscope.review.report import load_report
from normscope.review.tables import FORMATS
from normscope.runs.metrics import to_json

_PRINTED_ROWS = 15


def main(arguments: Sequence[str]) -> int:
    parser = _parser()
    options = parser.parse_intermixed_args(arguments)
    if len(options.sides) not in (2, 3):
        parser.error("name two runs, two folders of seeds, or a sweep and two filters")
    for path in options.output:
        check_output(path, FORMATS, options.overwrite)
    filters = options.sides[1:] if len(options.sides) == 3 else []
    paths = options.sides[:1] if filters else options.sides
    summary = summary_of(
        *two_sides(load_report(list(map(local_path, paths)), over=options.over), filters),
        factor=options.factor,
        step=options.step,
        collection=options.collection,
    )
    write_outputs(options.output, lambda kind: table_bytes(summary.table, kind))
    if options.json:
        print(json.dumps(to_json(summary.as_dict()), indent=1))
        return 0
    _print(summary)
    if options.output:
        print(f"Wrote {', '.join(map(str, options.output))}")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "normscope compare",
        usage="%(prog)s (A B | SWEEP FILTER FILTER) [options]",
        description="Say where two runs part, or which layers differ between two sets of seeds.",
        epilog="example: normscope compare outputs/steps num_steps=1 num_steps=4",
    )
    add = parser.add_argument
    add(
        "sides",
        nargs="+",
        metavar="A B",
        help="two runs, two folders of seeds, or a sweep and two filters or names of runs",
    )
    add("--json", action="store_true", help="print the verdict and all curves as JSON")
    add_output_options(parser, "write the table of all curves as .csv, .md or .tex")
    add = parser.add_argument_group("two runs").add_argument
    add("--factor", type=float, help=f"by more than which two values must differ ({FACTOR})")
    add = parser.add_argument_group("two sets of seeds").add_argument
    add("--step", type=int, help="rank by the later half of the steps up to this one (the last)")
    add("--collection", choices=LEADING, help="rank only its curves")
    add("--over", action="append", default=[], metavar="KEY", help="what varies within a side")
    return parser


def _print(summary: Summary) -> None:
    for place, side in zip(PLACES, summary.sides, strict=True):
        count = f" (n={len(side.runs)})" if len(side.runs) > 1 else ""
        print(f"{place + ':':8}{side.label}{count}")
        if names := [f"{run.entry.name} ({run.entry.status})" for run in side.left_out]:
            print(f"{'':8}Left out, as unfinished or a repeated seed: {some_of(names)}.")
    print(f"\n{summary.verdict}")
    if rows := summary.table.rows:
        print(f"\n{summary.table._replace(rows=rows[:_PRINTED_ROWS]).for_a_terminal()}")
    if len(rows) > _PRINTED_ROWS:
        print(f"These are the first {_PRINTED_ROWS} of {len(rows)} rows. --json and -o give all.")
