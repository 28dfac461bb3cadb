"""`normscope diagnose RUN`."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import asdict

from normscope.config.checks import check_inputs, parse_stored
from normscope.config.compose import Composer
from normscope.config.schema import Config
from normscope.config.stored import resumable_keys, with_overrides
from normscope.config.trust import CHANGED_CODE_HELP, FLAG_HELP, allowing_changed_code, trusting
from normscope.diagnosis.curves import Curves
from normscope.diagnosis.verdict import diagnose
from normscope.errors import UserError
from normscope.files import local_path
from normscope.inference.stored import config_for_use
from normscope.loggers.console import Console, short_path
from normscope.loggers.ended_runs import store_findings
from normscope.loggers.verdict import FindingsPrinter
from normscope.runs.batch_advice import ADVICE_TAGS, batch_advice
from normscope.runs.directory import RunDirectory
from normscope.runs.faults import read_failed_step
from normscope.runs.repairs import stored_repair, with_outcome
from normscope.runs.sweep import runs_under
from normscope.startup import load_tensorflow


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "normscope diagnose", description="Say what went wrong in a run, where and when."
    )
    parser.add_argument("run", type=local_path, help="a run directory, or a folder of them")
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    parser.add_argument("--replay", action="store_true", help="take the step again that diverged")
    parser.add_argument("--eager", action="store_true", help="replay op by op, for a debugger")
    parser.add_argument("--step", type=int, metavar="N", help="list that step's batch by loss")
    parser.add_argument(
        "overrides", nargs="*", metavar="data.KEY=VALUE", help="with --step: where the data is now"
    )
    parser.add_argument("--trust", action="store_true", help=f"to replay or list: {FLAG_HELP}")
    parser.add_argument("--allow-changed-code", action="store_true", help=CHANGED_CODE_HELP)
    options = parser.parse_intermixed_args(arguments)
    if options.step is not None and (options.replay or options.eager):
        parser.error("--step lists a batch, and goes with neither --replay nor --eager")
    for override in options.overrides:
        if options.step is None or not override.startswith("data."):
            parser.error(f"found {override}, but only --step takes settings, such as data.root=DIR")
    if options.step is not None:
        with trusting(options.trust), allowing_changed_code(options.allow_changed_code):
            run = RunDirectory(options.run)
            return _list_step(run, options.step, options.overrides, as_json=options.json)
    if options.replay or options.eager:
        with trusting(options.trust):
            return _replay(RunDirectory(options.run), eager=options.eager, as_json=options.json)
    runs, console = runs_under([options.run]), Console(quiet=options.json)
    found = {}
    for run in runs:
        curves = Curves(run.metrics_path)
        findings = diagnose(run, curves)
        hints = store_findings(run, findings)
        repair = stored_repair(run)
        found[str(run.path)] = [with_outcome(finding, repair) for finding in findings]
        count = f"{len(findings) or 'no'} finding{'' if len(findings) == 1 else 's'}"
        console.say(f"{short_path(run.path)}: {run.status()}, {count}.", "bold")
        printer = FindingsPrinter(console)
        printer.verdict(run, findings)
        printer.ranking(run)
        if run.status() != "diverged" and (advice := batch_advice(curves.last_values(ADVICE_TAGS))):
            console.say(advice)
        console.note_skipped_checks(run)
        console.replay_hint(run)
        for hint in hints:
            console.say(hint)
    if options.json:
        print(json.dumps(found.get(str(RunDirectory(options.run).path), found), indent=1))
    return 0


def _list_step(run: RunDirectory, step: int, overrides: Sequence[str], *, as_json: bool) -> int:
    config = _config_for_step(run, step, overrides)
    load_tensorflow()
    from normscope.training.stored_step import examples_of_step

    examples, weights_step = examples_of_step(run, config, step)
    if as_json:
        listed = list(map(asdict, examples))
        print(
            json.dumps({"step": step, "weights_step": weights_step, "examples": listed}, indent=1)
        )
        return 0
    console = Console()
    console.say(f"The batch of step {step}, under the weights of step {weights_step}:", "bold")
    for example in examples:
        console.say(f"  {example.in_words}")
    return 0


def _config_for_step(run: RunDirectory, step: int, overrides: Sequence[str]) -> Config:
    """Refuses all that it can before TensorFlow loads."""
    if run.state().get("watched"):
        raise UserError(
            f"{run.path} was written by normscope.watch, which keeps neither the model nor its "
            "batches, so --step cannot list one. After a fit on arrays, `normscope diagnose` "
            "without --step names the rows that stand out."
        )
    last = max([run.state()["step"], *Curves(run.metrics_path).steps[-1:].tolist()])
    if not 1 <= step <= last:
        steps = f"has the steps 1 to {last}" if last else "has taken no step"
        raise UserError(f"--step is {step}, but {run.path} {steps}.")
    stored = run.config_to_build()
    with_overrides(stored, overrides, resumable_keys(stored), Composer())  # Paths alone may change.
    config = config_for_use(run, overrides, weights="live")
    config.hardware.threads = stored["hardware"]["threads"]
    try:
        check_inputs(config, with_model_files=False)
    except UserError as error:
        raise UserError(f"{error} If the data has moved, add data.root=NEW_PLACE.") from None
    return config


def _replay(run: RunDirectory, *, eager: bool, as_json: bool) -> int:
    config, failed = parse_stored(run.config_to_build()), read_failed_step(run)
    load_tensorflow()
    from normscope.training.divergence.locate import replay

    finding, console = replay(run, config, failed, eager=eager), Console(quiet=as_json)
    if finding:
        finding = diagnose(run, fault=finding)[0]  # The history tells the cause.
    if as_json:
        print(json.dumps([finding.to_json()] if finding else [], indent=1))
    if finding is None:
        console.say(f"Step {failed.step} stays finite here. The code or the hardware may differ.")
        return 1
    FindingsPrinter(console).verdict(run, [finding])
    return 0
