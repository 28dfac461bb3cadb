"""`normscope evaluate RUN`."""

import argparse
import json
import logging
from collections.abc import Sequence
from pathlib import Path

from normscope.config.amend import EVALUABLE, amend
from normscope.config.checks import check_inputs
from normscope.config.compose import Composer
from normscope.config.overrides import key_of
from normscope.errors import UserError
from normscope.files import write_text
from normscope.loggers.console import Console
from normscope.runs.directory import RunDirectory
from normscope.runs.metrics import to_json
from normscope.startup import load_tensorflow

log = logging.getLogger(__name__)


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "normscope evaluate", description="Score a run's weights. The run is left unchanged."
    )
    parser.add_argument("run", type=Path, help="a run directory")
    parser.add_argument(
        "overrides", nargs="*", metavar="KEY=VALUE", help=f"any of: {', '.join(EVALUABLE)}"
    )
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    parser.add_argument("--checkpoint", choices=["best", "last"], default="best")
    parser.add_argument("--json", action="store_true", help="print every metric as JSON")
    parser.add_argument("--predictions", type=Path, metavar="DIR", help="write predictions here")
    parser.add_argument("--config-dir", help="your own folder of config groups")
    options = parser.parse_intermixed_args(arguments)
    run = RunDirectory(options.run)
    stored = run.config()
    # A run from any hardware is scored on what this machine has, unless told otherwise.
    stored["hardware"] |= {"devices": "auto", "cpu_replicas": 1, "threads": None}
    stored["choices"]["hardware"] = "auto"
    if any(key_of(override).split(".")[0] == "data" for override in options.overrides):
        stored["trainer"]["eval_batches"] = None  # A debug run's limit was for its own data.
    config = amend(stored, options.overrides, EVALUABLE, Composer(options.config_dir))
    changed = [key for key, value in stored["data"].items() if config.data.get(key) != value]
    if "root" not in changed and any(key.endswith("_fraction") for key in changed):
        log.warning(
            "The run's own data is split anew, so examples that it trained on may be scored."
        )
    check_inputs(config, with_model_files=False)
    if options.predictions and options.predictions.exists() and any(options.predictions.glob("*")):
        raise UserError(f"--predictions is {options.predictions}, but should be a new folder.")
    load_tensorflow()
    from normscope.inference.evaluation import evaluate

    evaluation = evaluate(run, config, options.split, options.checkpoint)
    for name, text in evaluation.files.items() if options.predictions else ():
        write_text(options.predictions / name, text)
    scalars = evaluation.summary.scalars
    if options.json:
        print(json.dumps({tag: to_json(value) for tag, value in scalars.items()}, indent=1))
    else:
        Console().results(scalars)
    return 0
