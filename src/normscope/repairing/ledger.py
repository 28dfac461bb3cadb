"""Keeping the record of a repair's runs, and telling the user of each."""

import shlex
from collections.abc import Sequence

from normscope.loggers.console import Console
from normscope.loggers.progress_bar import in_digits
from normscope.runs.repairs import Purpose, Repair, Trial


class Ledger:
    """It fills in the trials, the controls and the steps of `repair`."""

    def __init__(self, repair: Repair, console: Console, most_trials: int) -> None:
        self.repair, self.console, self._most_trials = repair, console, most_trials
        self.records: dict[str, Trial] = {}  # By directory.

    @property
    def trials_left(self) -> int:
        return self._most_trials - len(self.repair.trials)

    def announce(self, purpose: Purpose, reason: str, overrides: Sequence[str]) -> None:
        name = f"Trial {len(self.repair.trials) + 1} of at most {self._most_trials}"
        self.console.say(f"{'Control' if purpose == 'control' else name}: {reason}", "bold")
        if overrides:
            self.console.say(f"    {shlex.join(overrides)}", "dim")

    def note(self, record: Trial) -> None:
        """It replaces that of the same run at an earlier step."""
        self.records[record.directory] = record
        records = self.records.values()
        self.repair.controls = [each for each in records if each.purpose == "control"]
        self.repair.trials = [each for each in records if each.purpose != "control"]
        self.repair.steps = sum(each.step - each.fork_step for each in records)
        self.console.say(f"    {_in_words(record)}")


def _in_words(trial: Trial) -> str:
    if trial.result == "failed":
        return f"It failed: {trial.remark}"
    if trial.purpose == "range_test":
        return trial.remark
    if trial.result == "diverged":
        return f"It diverged at step {trial.step}."
    if trial.score is None:
        return f"At step {trial.step}, it has no score that can be compared."
    beside = "" if trial.rival is None else f", against {in_digits(trial.rival)}"
    return f"At step {trial.step}, it scores {in_digits(trial.score)}{beside}."
