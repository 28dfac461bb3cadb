"""`normscope transfer RUN... --targets TASK,...`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from normscope.config.compose import Composer
from normscope.config.trust import CHANGED_CODE_HELP, FLAG_HELP, allowing_changed_code, trusting
from normscope.files import local_path
from normscope.transfer.study import run_study


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "normscope transfer",
        description="Train a small transfer from each run's frozen encoder to each target task, "
        "and compare them with each other and with training from scratch.",
        epilog="example: normscope transfer outputs/normals outputs/poses --targets "
        "rgb2depth,room_layout trainer.steps=1000",
    )
    add = parser.add_argument
    add(
        "arguments",
        nargs="+",
        metavar="RUN | KEY=VALUE",
        help="source runs, and settings for all jobs",
    )
    add("--targets", metavar="TASK,...", help="by default, the sources' own tasks")
    add(
        "-o",
        "--output",
        type=local_path,
        help="the study's folder; give it again to continue a study",
    )
    add("--config-dir", help="your own folder of config groups")
    add("--trust", action="store_true", help=FLAG_HELP)
    add("--allow-changed-code", action="store_true", help=CHANGED_CODE_HELP)
    options = parser.parse_intermixed_args(arguments)
    given = [a for a in options.arguments if "=" in a and not Path(a).is_dir()]
    paths = [argument for argument in options.arguments if argument not in given]
    with trusting(options.trust), allowing_changed_code(options.allow_changed_code):
        return run_study(
            paths, given, options.targets, options.output, Composer(options.config_dir)
        )
