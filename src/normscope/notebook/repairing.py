"""`normscope.repair`: `normscope repair` for a user of `fit`, who gets the trained model back."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import keras

from normscope.config.overrides import literal, merged, sets, written
from normscope.diagnosis.curves import Curves
from normscope.diagnosis.verdict import diagnose
from normscope.errors import UserError, some_of
from normscope.families.generic.entries import by_output
from normscope.loggers.console import Console, short_path
from normscope.notebook import mending
from normscope.notebook.caller import SEED, in_the_caller
from normscope.notebook.fit_arguments import FitArguments, FitCall
from normscope.notebook.fit_callbacks import follow_callbacks
from normscope.notebook.repair_folder import RepairFolder
from normscope.notebook.repaired_model import repaired_model
from normscope.repairing.code_lines import code_lines
from normscope.repairing.repair import repair_run
from normscope.repairing.summary import print_repair
from normscope.review.results import Place
from normscope.runs import tags
from normscope.runs.directory import RunDirectory
from normscope.runs.repairs import Repair, repair_folder
from normscope.sweeps.fork_server import shut_down

_ALWAYS = ("model=keras", "data=arrays", "logger=local", "logger.samples=0", f"seed={SEED}")
_FAILURES = {"no_learning", "dead_units", "stuck", "rising_loss"}
_PRECISIONS = ("float32", "mixed_float16", "mixed_bfloat16")


class RepairedModel(Repair):
    """What `normscope.repair` returns."""

    model: Any
    directory: Path

    def __repr__(self) -> str:
        before, after = ("none" if s is None else f"{s:.4g}" for s in (self.before, self.after))
        lines = [
            f"Changes: {' '.join(self.changes) or 'none helped'}",
            f"{self.score or 'Score'}: {before} before, {after} after. Trials: {len(self.trials)}",
            *(f"    {line}" for line in self.code),
            *self.notes,
            f"Directory: {short_path(self.directory)}",
        ]
        return "\n".join(lines)

    __str__ = __repr__


def repair(
    make: Callable[[], keras.Model],
    x: Any,
    y: Any = None,
    *,
    directory: Place | None = None,
    trials: int = 10,
    **fit_arguments: Any,
) -> RepairedModel:
    """Trains `make()` as `fit(x, y, **fit_arguments)` would, and tries changes that might help."""
    if isinstance(make, keras.Layer) or not callable(make):
        raise UserError(
            f"make is a {type(make).__name__}, but should be a function that returns a new, "
            "compiled model."
        )
    if not isinstance(trials, int) or trials < 1:
        raise UserError(f"trials is {trials!r}, but should be a whole number above 0.")
    call = FitCall(x, y, FitArguments.of(fit_arguments))
    is_quiet = not call.arguments.verbose
    console, folder = Console(quiet=is_quiet), RepairFolder(directory)
    with folder.claimed():
        overrides, mends = _program(make, call, folder)
        try:
            console.say(f"Training the model as it is, in {short_path(folder.path)}.")
            first = _ended(folder.trained("run", overrides))
            found = repair_run(first, trials=trials, keeps_best=False, quiet=is_quiet)
            found.notes[:0] = call.notes
            best = RunDirectory(repair_folder(first) / found.best_run) if found.best_run else first
            final = best
            if best.status() == "diverged":
                found.notes.append("Every run diverged. The model has the last finite weights.")
            elif call.spares_rows:
                console.say("Training on all examples.")
                final = _on_all_rows(folder, best, found)
        finally:
            shut_down()
    which: Literal["best", "last"] = "best" if final.config()["trainer"]["patience"] else "last"
    precision = final.config()["hardware"]["precision"]
    model = in_the_caller(precision, partial(repaired_model, final, which, found.notes))
    if mends:
        found.changes, found.before = merged(mends, found.changes), None
    found.code = [*_recoding(best, found), *code_lines(found.changes, first, best)]
    print_repair(console, found)
    return RepairedModel(**dict(found), model=model, directory=folder.path)


def _program(
    make: Callable[[], keras.Model], call: FitCall, folder: RepairFolder
) -> tuple[list[str], list[str]]:
    """Stores it. Returns its overrides, and those among them without which it would not start."""
    precision = keras.config.dtype_policy().name
    if precision not in _PRECISIONS:
        call.notes.append(f"The model was made under the policy float32, not {precision}.")
        precision = "float32"
    factory, mends = folder.keep_function(make), list[str]()

    def ask_the_model() -> None:
        model = mending.first_model(factory, folder.path, call.train)
        follow_callbacks(call, mending.constant_rate(model))
        mending.weigh_classes(model, call)
        for settings, reason in mending.mends(model, call):
            mends.extend(_as_overrides(settings))
            call.notes.append(f"{reason} That was mended before the first run.")

    in_the_caller(precision, ask_the_model)
    places = {"model.factory": factory, "model.folder": folder.path, "data.root": folder.data_path}
    overrides = merged(
        [*_ALWAYS, f"hardware.precision={precision}"],
        [literal(key, str(place)) for key, place in places.items()],
        _as_overrides(call.settings),
        mends,
    )
    folder.keep_program(call.arrays(), overrides)
    return overrides, mends


def _as_overrides(settings: Mapping[str, Any]) -> list[str]:
    """Their texts are all plain words."""
    return [f"{k}={v if isinstance(v, str) else written(v)}" for k, v in settings.items()]


def _ended(run: RunDirectory) -> RunDirectory:
    if run.status() in ("finished", "diverged"):
        return run
    reason = run.state().get("error") or f"It is {run.status()}."
    raise UserError(f"The model cannot be trained. {reason}")


def _on_all_rows(folder: RepairFolder, best: RunDirectory, found: Repair) -> RunDirectory:
    """Returns the `best` trial again, if the same settings do much worse this time."""
    state = best.state()
    stops_early = best.config()["trainer"]["patience"] and state.get("best_step")
    step = state["best_step"] if stops_early else state["step"]
    overrides = [literal("fork", str(best.path)), "fork_step=0", "logger=local"]
    overrides += ["data.validation_fraction=0", "trainer.patience=null"]
    run = folder.trained("repaired", [*overrides, *[f"trainer.stop_at={step}"] * bool(stops_early)])
    if run.status() in ("finished", "stopped", "diverged"):
        found.steps += run.state()["step"]
    if run.status() in ("finished", "stopped") and not _went_worse(run, best, step):
        found.notes.append("The model was then trained on all examples.")
        return run
    found.notes.append(
        f"Training on all examples went worse (see {short_path(run.path)}), so the model has not "
        "seen those that were held out."
    )
    return best


def _went_worse(run: RunDirectory, trial: RunDirectory, step: int) -> bool:
    """It has no validation data to show that."""
    ours, theirs = ({f.kind for f in diagnose(each, has_ended=True)} for each in (run, trial))
    return bool((ours - theirs) & _FAILURES) or _ends_far_above(run, trial, step)


def _ends_far_above(run: RunDirectory, trial: RunDirectory, step: int) -> bool:
    """Near 0, a few times the trial's loss is still nothing beside the loss at the start."""
    ours, theirs = (Curves(each.metrics_path).until(step) for each in (run, trial))
    tag = tags.LOSS_MEAN if tags.LOSS_MEAN in theirs else tags.LOSS
    constant = theirs[f"{tags.LOSSES_CONSTANT}/total"].values
    start = min(abs(value) for value in (theirs[tags.LOSS].first, *constant[:1]))
    reached = theirs[tag].late_mean
    return not ours[tag].late_mean - reached <= max(1.5 * abs(reached), 0.02 * start)


def _recoding(run: RunDirectory, found: Repair) -> Sequence[str]:
    """The lines that code classes as the loop has. Adds the reason to the notes."""
    lines, notes = [], found.notes
    loss = None if sets(found.changes, "loss.name") else run.config()["loss"]["name"]
    for name, target in by_output((run.data() or {})["assets"]["target"]).items():
        if target["classes"] and not target["keeps_given"]:
            notes.append(
                f"The classes {some_of(target['classes'])} were numbered from 0, in this order. "
                "fit would fail on them as they are, or learn the wrong thing."
            )
            lines.append(f"y = np.unique(y, return_inverse=True)[1]{f'  # {name}' * bool(name)}")
        if target["task"] == "classification" and not target["keeps_given"]:
            if loss == "categorical_crossentropy" and not target["is_one_hot"]:
                lines.append("y = keras.utils.to_categorical(y)")
            elif loss == "sparse_categorical_crossentropy" and target["is_one_hot"]:
                lines.append("y = y.argmax(axis=-1)")
    return lines
