"""A repair from start to end: its folder, its control, the search, and the record."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from normscope.config.fields import flatten
from normscope.diagnosis.curves import Curves
from normscope.diagnosis.verdict import diagnose
from normscope.errors import UserError
from normscope.files import close_like
from normscope.loggers.console import Console, short_path
from normscope.repairing.conclusion import conclude
from normscope.repairing.experiments import Experiments
from normscope.repairing.judge import Judge
from normscope.repairing.ledger import Ledger
from normscope.repairing.range_test import RangeTest
from normscope.repairing.search import Search
from normscope.repairing.trials import TrialRunner, is_whole
from normscope.runs import tags
from normscope.runs.directory import RunDirectory
from normscope.runs.repairs import Repair, read_repair, repair_folder, write_repair
from normscope.runs.sweep import SweepDirectory

_EVALUATIONS = 8
_HELD_OUT = "data.validation_fraction"


def repair_run(
    run: RunDirectory, *, trials: int = 10, keeps_best: bool = True, quiet: bool = False
) -> Repair:
    """Without `keeps_best`, a run counts by its last weights, unless it stops early."""
    if isinstance(trials, bool) or not isinstance(trials, int) or trials < 1:
        raise UserError(f"The number of trials is {trials!r}, but should be 1 or more.")
    judge = Judge(keeps_best)
    with _experiments_on(run, judge, trials, Console(quiet=quiet)) as (experiments, repair):
        search = Search(experiments)
        search.run()
        conclude(repair, run, diagnose(run), search, judge)
        write_repair(repair_folder(run), repair)
    return repair


def range_test_of(run: RunDirectory) -> RangeTest:
    """A later repair of the run reuses it."""
    with _experiments_on(run, Judge(keeps_best=True), 1, Console()) as (experiments, _):
        return experiments.whole_range_test(run)


@contextmanager
def _experiments_on(
    run: RunDirectory, judge: Judge, trials: int, console: Console
) -> Iterator[tuple[Experiments, Repair]]:
    settings, state = _settings_of(run), run.state()
    length = _planned_steps(settings, state)
    repair = Repair(
        run=str(run.path),
        run_created=state.get("created"),
        run_steps=state["step"],
        planned_steps=length,
    )
    shared, every = _validation_for(run, settings, repair), settings["trainer.eval_every"]
    if every > length / 2:
        every = math.ceil(length / _EVALUATIONS)
        shared += [f"trainer.eval_every={every}", "trainer.patience=null"]
    if shared:  # The run itself has no such evaluations to choose a checkpoint by.
        judge.keeps_best = False
    sweep = SweepDirectory(repair_folder(run))
    with sweep.claimed():
        close_like(sweep.path, run.path)
        if not read_repair(sweep.path):
            write_repair(sweep.path, repair)
        sweep.keep_only_the_jobs()
        console.say(f"The trials are in {short_path(sweep.path)}.")
        experiments = Experiments(
            run,
            TrialRunner(sweep, shared, console),
            judge,
            Ledger(repair, console, trials),
            eval_every=every,
            can_stand_in=not shared and is_whole(run),
        )
        yield experiments, repair


def _settings_of(run: RunDirectory) -> dict[str, Any]:
    state = run.state()
    if state.get("watched"):
        raise UserError(
            f"{run.path} was written by normscope.watch, which keeps neither the model nor its "
            "data. Call normscope.repair(make, x, y, ...) with the arguments of your fit."
        )
    if "imported_from" in state:
        raise UserError(f"{run.path} was imported, so it has no training to repair.")
    if run.is_being_written():
        raise UserError(f"{run.path} is still running. Repair it once it has ended.")
    return flatten(run.config_to_build())


def _planned_steps(settings: dict[str, Any], state: dict[str, Any]) -> int:
    """A run that is counted in epochs, and ended early, may have been planned longer."""
    if settings["trainer.epochs"]:
        return int(state.get("planned_steps") or state["step"] or 1)
    return int(settings["trainer.steps"])


def _validation_for(run: RunDirectory, settings: dict[str, Any], repair: Repair) -> list[str]:
    """The overrides that give trials a validation split, if the run has none."""
    has_validated = tags.VALIDATION_LOSS in Curves(run.metrics_path)
    if has_validated or run.state().get("has_validation", run.state()["status"] != "finished"):
        return []
    if settings.get(_HELD_OUT) != 0:
        raise UserError(
            f"{run.path} has no validation split, and trials are judged on nothing else. Train it "
            "with one."
        )
    repair.notes.append(
        "The run has no validation split, so the trials hold out a fifth of its training examples."
    )
    return [f"{_HELD_OUT}=0.2"]
