"""The arguments of the commands that use a trained run."""

import argparse
from typing import TYPE_CHECKING

from normscope.config.trust import CHANGED_CODE_HELP, FLAG_HELP, trusting
from normscope.files import local_path
from normscope.inference.stored import config_for_use
from normscope.runs.checkpoints import chosen_checkpoint
from normscope.runs.directory import RunDirectory
from normscope.startup import load_tensorflow, native_log_hidden

if TYPE_CHECKING:
    from normscope.inference.trained import TrainedModel


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=local_path, help="a run directory")
    parser.add_argument(
        "--checkpoint", default="best", metavar="best|last|STEP", help="any that is kept (best)"
    )
    add_loading_options(parser)


def add_loading_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--weights", choices=["live", "ema"], help="by default, those that the run was scored with"
    )
    parser.add_argument("--trust", action="store_true", help=FLAG_HELP)
    parser.add_argument("--allow-changed-code", action="store_true", help=CHANGED_CODE_HELP)


def load_model(options: argparse.Namespace) -> "TrainedModel":
    run = RunDirectory(options.run)
    with trusting(options.trust):  # A bad run is refused before TensorFlow loads.
        config_for_use(run, weights=options.weights)
    chosen_checkpoint(run, options.checkpoint)
    load_tensorflow()
    from normscope.inference.trained import TrainedModel

    with native_log_hidden():
        return TrainedModel(
            options.run,
            checkpoint=options.checkpoint,
            weights=options.weights,
            top=options.top,
            trust=options.trust,
            allow_changed_code=options.allow_changed_code,
        )
