"""`normscope evaluate RUN`."""

import argparse
import json
import sys
from collections.abc import Sequence

from normscope.commands.run_options import add_run_arguments
from normscope.config.checks import check_inputs
from normscope.config.stored import EVALUABLE
from normscope.config.trust import allowing_changed_code, trusting
from normscope.files import local_path, new_folder_at, require_new_folder, write_json, write_text
from normscope.inference.stored import ORIGIN_FILE, config_for_use, origin
from normscope.loggers.console import Console
from normscope.runs.checkpoints import chosen_checkpoint, find_checkpoint
from normscope.runs.directory import RunDirectory
from normscope.runs.metrics import to_json
from normscope.startup import load_tensorflow


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "normscope evaluate", description="Score a run's weights. The run is left unchanged."
    )
    add_run_arguments(parser)
    allowed = f"any of: {', '.join(EVALUABLE)}, and the model's keys that its spec calls evaluable"
    add = parser.add_argument
    add("overrides", nargs="*", metavar="KEY=VALUE", help=allowed)
    add("--split", choices=["test", "validation"], default="test")
    add("--json", action="store_true", help="print every metric as JSON")
    add("--predictions", type=local_path, metavar="DIR", help="write predictions here")
    add("--config-dir", help="your own folder of config groups")
    options = parser.parse_intermixed_args(arguments)
    run = RunDirectory(options.run)
    with trusting(options.trust), allowing_changed_code(options.allow_changed_code):
        config = config_for_use(run, options.overrides, options.weights, options.config_dir)
        check_inputs(config, with_model_files=False)
        if options.predictions:
            require_new_folder(options.predictions, "--predictions")
        checkpoint = find_checkpoint(run.path, chosen_checkpoint(run, options.checkpoint))
        load_tensorflow()
        from normscope.inference.evaluation import evaluate

        evaluation = evaluate(
            run, config, options.split, checkpoint, with_examples=bool(options.predictions)
        )
    step = checkpoint.progress.step
    if options.predictions:
        with new_folder_at(options.predictions) as folder:
            for name, text in evaluation.files().items():
                write_text(folder / name, text)
            write_json(folder / ORIGIN_FILE, origin(config, step))
    scalars = evaluation.summary.scalars
    print(f"With the weights of step {step}:", file=sys.stderr if options.json else sys.stdout)
    if options.json:
        print(json.dumps(to_json(scalars), indent=1))
    else:
        Console().results(scalars, config)
    return 0
