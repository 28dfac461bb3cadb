"""`normscope repair RUN`."""

import argparse
import json
import math
import sys
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout

from normscope.config.trust import FLAG_HELP, trusting
from normscope.files import local_path
from normscope.loggers.console import Console
from normscope.loggers.ended_runs import announce_repair
from normscope.repairing.repair import range_test_of, repair_run
from normscope.repairing.summary import print_range_test, print_repair
from normscope.runs.directory import RunDirectory
from normscope.runs.repairs import repair_folder, stored_repair


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "normscope repair", description="Try fixes for a run, and keep those that help."
    )
    parser.add_argument("run", type=local_path, help="a run directory")
    parser.add_argument("--trials", type=int, default=10, metavar="N", help="at most so many (10)")
    parser.add_argument("--range-test", action="store_true", help="only search for a rate")
    parser.add_argument("--json", action="store_true", help="print the outcome as JSON")
    parser.add_argument("--trust", action="store_true", help=FLAG_HELP)
    options = parser.parse_args(arguments)
    run = RunDirectory(options.run)
    # Under --json, the progress goes to standard error.
    with trusting(options.trust), redirect_stdout(sys.stderr) if options.json else nullcontext():
        try:
            outcome = _range_test(run) if options.range_test else _repair(run, options.trials)
        except KeyboardInterrupt:
            Console().say("Interrupted. The same command goes on from here.", "bold red")
            raise
    if options.json:
        print(json.dumps(outcome, indent=1))
    return 0


def _repair(run: RunDirectory, trials: int) -> dict[str, object]:
    earlier, console = stored_repair(run), Console()
    repair = repair_run(run, trials=trials)
    print_repair(console, repair)
    if repair != earlier:
        for hint in announce_repair(run, repair, repair_folder(run)):
            console.say(hint)
    return repair.model_dump()


def _range_test(run: RunDirectory) -> dict[str, object]:
    test = range_test_of(run)
    print_range_test(Console(), test)
    losses = [loss if math.isfinite(loss) else None for loss in test.losses.tolist()]
    return {"best_rate": test.best_rate, "rates": test.rates.tolist(), "losses": losses}
