"""What the console says at the end of a repair, and of a range test."""

import math
import shlex

import numpy as np

from normscope.loggers.console import Console
from normscope.loggers.progress_bar import in_digits
from normscope.repairing.range_test import RangeTest
from normscope.runs.repairs import Repair, Trial

_BAR = 40  # Characters.


def print_repair(console: Console, repair: Repair) -> None:
    numbered = [*(("control", t) for t in repair.controls), *enumerate(repair.trials, 1)]
    rows = [_row(str(name), trial) for name, trial in numbered]
    if rows:
        console.table(
            [["trial", "folder", "changes", "steps", "score", "against", "result"], *rows]
        )
    for finding in repair.findings:
        name = f"{finding.kind.replace('_', ' ')} in {finding.where}"
        console.say(f"{finding.outcome.capitalize()}: {name}. {finding.sentence}")
    for note in repair.notes:
        console.say(note, "yellow")
    console.say(_scores(repair))
    console.say(
        f"The repair took {repair.steps / repair.planned_steps:.1f} times the steps of the run.",
        "dim",
    )
    if not repair.changes:
        console.say("No change helped.", "bold")
        if repair.ruled_out:
            console.say("These were ruled out:")
        for sentence in repair.ruled_out:
            console.say(f"  - {sentence}")
        return
    console.say(f"Repaired by: {shlex.join(repair.changes)}", "bold green")
    console.say(f"Train it with: {repair.command}")
    if repair.code:
        console.say("Or change these lines of your code:")
    for line in repair.code:
        console.say(f"  {line}")


def print_range_test(console: Console, test: RangeTest) -> None:
    rates, losses = test.rates[::4], test.losses[::4]
    ceiling = losses[0] + abs(losses[0]) / 2
    heights = (np.minimum(losses, ceiling) - losses.min()) / (ceiling - losses.min() or 1)
    rows = [
        [f"{rate:.1e}", in_digits(loss), "#" * (1 + round(_BAR * height))]
        for rate, loss, height in zip(rates, losses, heights, strict=True)
        if math.isfinite(loss)
    ]
    console.table([["rate", "loss", ""], *rows])
    if test.best_rate:
        console.say(f"Try optimizer.learning_rate={test.best_rate:g}", "bold")


def _row(name: str, trial: Trial) -> list[str]:
    changes = shlex.join(trial.changes) or "none"
    if trial.purpose == "range_test":
        changes = f"a range test{f' with {changes}' if trial.changes else ''}"
    steps = f"{trial.fork_step} to {trial.step}" if trial.fork_step else str(trial.step)
    scores = ["" if score is None else in_digits(score) for score in (trial.score, trial.rival)]
    result = trial.remark if trial.result == "measured" else trial.result
    return [name, trial.directory, changes, steps, *scores, result]


def _scores(repair: Repair) -> str:
    before = "no score, since the run did not finish"
    if repair.before is not None:
        before = in_digits(repair.before)
    better = "higher" if repair.higher_is_better else "lower"
    text = (
        f"Scores are {repair.score or 'of validation'}, where {better} is better. Before: {before}."
    )
    if repair.changes and repair.after is not None:
        text += f" After: {in_digits(repair.after)}."
    if repair.seed_spread is not None:
        text += f" Two seeds of the unchanged run differ by {in_digits(repair.seed_spread)}."
    return text
