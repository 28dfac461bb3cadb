"""`normscope similarity A B`."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from normscope.commands.output_files import (
    FIGURES,
    PAGES,
    add_output_options,
    check_output,
    table_bytes,
    write_outputs,
)
from normscope.commands.run_options import add_loading_options
from normscope.config.trust import trusting
from normscope.inference.stored import config_for_use, run_and_checkpoint
from normscope.review.page_html import report_page
from normscope.review.report import load_report
from normscope.review.similarity import ESTIMATORS, USUAL_EXAMPLES, Similarity, cell_table
from normscope.review.tables import FORMATS
from normscope.startup import load_tensorflow


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    for path in options.output:
        check_output(path, (*PAGES, *FIGURES, *FORMATS, "json"), options.overwrite)
    runs = [run_and_checkpoint(side)[0] for side in (options.first, options.second)]
    with trusting(options.trust):  # A bad run is refused before TensorFlow loads.
        for run in runs:
            config_for_use(run, weights=options.weights)
    load_tensorflow()
    from normscope.inference.similarity import similarity

    found = similarity(
        options.first,
        options.second,
        split=options.split,
        examples=options.examples,
        estimator=options.estimator,
        layers=options.layers,
        every_layer=options.every_layer,
        weights=options.weights,
        trust=options.trust,
        allow_changed_code=options.allow_changed_code,
    )
    paths = list(dict.fromkeys(run.path for run in runs))
    write_outputs(options.output, lambda kind: _content(kind, found, paths))
    print(json.dumps(found.as_dict(), indent=1) if options.json else found)
    if options.output and not options.json:
        print(f"Wrote {', '.join(map(str, options.output))}")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "normscope similarity",
        description="Measure how alike two runs or checkpoints are, layer by layer (linear CKA).",
        epilog="example: normscope similarity outputs/a@500 outputs/a@last -o map.png",
    )
    add = parser.add_argument
    add("first", metavar="A", help="a run at its best checkpoint, or RUN@STEP, or RUN@last")
    add("second", metavar="B", help="likewise")
    add("--split", choices=["validation", "train", "test"], default="validation")
    add("--examples", type=int, default=USUAL_EXAMPLES, metavar="N", help="at most (%(default)s)")
    add(
        "--estimator",
        choices=ESTIMATORS,
        default="unbiased",
        help="under plain, even unrelated layers score high if they are wide (unbiased)",
    )
    add("--layers", action="append", default=[], metavar="PATTERN", help="only those that match")
    add("--every-layer", action="store_true", help="not only those that the model marks")
    add("--json", action="store_true", help="print the whole map as JSON")
    add_output_options(
        parser,
        "the runs' page with the map as .html, the map as .pdf, .svg or .png, or its numbers as "
        ".csv, .json, .md or .tex",
    )
    add_loading_options(parser)
    return parser


def _content(kind: str, found: Similarity, runs: Sequence[Path]) -> bytes:
    if kind in PAGES:
        view = {"section": "similarity"}
        return report_page(load_report(runs), view=view, similarity=found).encode(errors="replace")
    if kind in FIGURES:
        # Imported here, because matplotlib is slow to load.
        from normscope.review.figures.panels import file_content
        from normscope.review.figures.similarity import draw_similarity

        return file_content(lambda: draw_similarity(found), kind)
    if kind == "json":
        return json.dumps(found.as_dict(), indent=1).encode()
    return table_bytes(cell_table(found), kind)
