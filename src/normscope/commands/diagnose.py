"""`normscope diagnose RUN`."""

import argparse
import json
import logging
from collections.abc import Sequence
from pathlib import Path

from normscope.config.checks import parse_stored
from normscope.config.trust import FLAG_HELP, trusting
from normscope.errors import UserError
from normscope.loggers.console import Console, short_path
from normscope.review.diagnosis import diagnose
from normscope.runs.directory import RunDirectory
from normscope.runs.faults import read_failed_step
from normscope.runs.findings import Finding, stored_findings, write_findings
from normscope.runs.sweep import runs_under
from normscope.startup import load_tensorflow

log = logging.getLogger(__name__)


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "normscope diagnose", description="Say what went wrong in a run, where and when."
    )
    parser.add_argument("run", type=Path, help="a run directory, or a folder of them")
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
        _store(run, findings)
        found[str(run.path)] = [finding.to_json() for finding in findings]
        count = f"{len(findings) or 'no'} finding{'' if len(findings) == 1 else 's'}"
        console.say(f"{short_path(run.path)}: {run.status()}, {count}.", "bold")
        console.findings(findings)
        console.replay_hint(run)
    if options.json:
        print(json.dumps(found.get(str(RunDirectory(options.run).path), found), indent=1))
    return 0


def _store(run: RunDirectory, findings: list[Finding]) -> None:
    """A run that is still going stores its own."""
    is_news = findings != stored_findings(run)
    if run.is_being_written() or not (is_news or not (run.path / "diagnosis.json").exists()):
        return
    from normscope.loggers.ended_runs import update_dashboards

    try:
        with RunDirectory.reopen(run.path):
            write_findings(run, findings)
            if is_news:
                update_dashboards(run, findings)
    except (UserError, OSError) as error:
        log.warning("The findings were not stored: %s", error)


def _replay(run: RunDirectory, *, eager: bool, as_json: bool) -> int:
    config, scene = parse_stored(run.config_to_build()), read_failed_step(run)
    hardware, replicas = config.hardware, len(scene.shards)
    # Dropout differs by replica, so their number is kept, whatever this machine has.
    hardware.devices, hardware.cpu_replicas = "cpu" if replicas > 1 else "auto", replicas
    if eager:
        hardware.eager, hardware.xla = True, False
    load_tensorflow()
    from normscope.training.divergence.replay import replay

    finding, console = replay(run, config, scene), Console(quiet=as_json)
    if as_json:
        print(json.dumps([finding.to_json()] if finding else [], indent=1))
    if finding is None:
        console.say(f"Step {scene.step} stays finite here. The code or the hardware may differ.")
        return 1
    console.findings([finding])
    return 0
