"""`normscope diagnose RUN`."""

import argparse
import json
from collections.abc import Sequence

from normscope.config.checks import parse_stored
from normscope.config.trust import FLAG_HELP, trusting
from normscope.diagnosis.verdict import diagnose
from normscope.files import local_path
from normscope.loggers.console import Console, short_path
from normscope.loggers.ended_runs import store_findings
from normscope.loggers.verdict import FindingsPrinter
from normscope.runs.directory import RunDirectory
from normscope.runs.faults import read_failed_step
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
    parser.add_argument("--trust", action="store_true", help=f"to replay: {FLAG_HELP}")
    options = parser.parse_args(arguments)
    if options.replay or options.eager:
        with trusting(options.trust):
            return _replay(RunDirectory(options.run), eager=options.eager, as_json=options.json)
    runs, console = runs_under([options.run]), Console(quiet=options.json)
    found = {}
    for run in runs:
        findings = diagnose(run)
        hints = store_findings(run, findings)
        found[str(run.path)] = [finding.to_json() for finding in findings]
        count = f"{len(findings) or 'no'} finding{'' if len(findings) == 1 else 's'}"
        console.say(f"{short_path(run.path)}: {run.status()}, {count}.", "bold")
        FindingsPrinter(console).verdict(findings)
        console.note_skipped_checks(run)
        console.replay_hint(run)
        for hint in hints:
            console.say(hint)
    if options.json:
        print(json.dumps(found.get(str(RunDirectory(options.run).path), found), indent=1))
    return 0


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
    FindingsPrinter(console).verdict([finding])
    return 0
