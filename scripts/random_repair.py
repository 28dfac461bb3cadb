"""The baseline of the repair study: a random search, with the repair's budget and its score.

Each trial draws one to three kinds of change, and runs for a quarter of its length. The best one is
trained to its end, and kept if it beats the run. All that takes at most five times the run's steps.
A draw that `train` refuses before its first step costs nothing. The search reads no finding: it
knows only the layers, the present settings, and whether the targets are classes.
"""

import math
import os
import zlib
from collections.abc import Callable, Sequence
from glob import escape
from pathlib import Path
from random import Random
from typing import Any

from normscope.config.overrides import literal
from normscope.diagnosis.curves import Curves
from normscope.repairing.scores import Score
from normscope.runs import tags
from normscope.runs.directory import RunDirectory
from normscope.runs.repairs import Repair, Trial, repair_folder, write_repair
from normscope.runs.task import stored_task
from normscope.sweeps.fork_server import start_training

_BUDGET = 5  # Times the run's steps.
_SHORT = 0.25  # Of a trial's length.
_MOST_DRAWS = 50
_OFTEN = {"rate": 3}  # Times as often as any other kind of change.
_FOR_CLASSES = (
    "binary_crossentropy",
    "categorical_crossentropy",
    "sparse_categorical_crossentropy",
)
_FOR_AMOUNTS = ("mean_absolute_error", "mean_squared_error", "huber")

Settings = dict[str, Any]  # By dotted key.


def random_search(run: RunDirectory, *, trials: int, keeps_best: bool, quiet: bool) -> Repair:
    """Stands in for `repair_run` inside `normscope.repair`."""
    folder, state, planned = repair_folder(run), run.state(), run.config()["trainer"]["steps"]
    folder.mkdir()
    found = Repair(
        run=str(run.path),
        run_created=state["created"],
        run_steps=state["step"],
        planned_steps=planned,
    )
    random = Random(zlib.crc32(str(run.path.parts[-3:]).encode()))  # By the program's name.
    score, best, lowest, remainder = _score_of(run), None, math.inf, 0
    kinds = _kinds_of_change(run, random, keeps_the_loss=bool(score and score.depends_on_the_loss))
    for number in range(_MOST_DRAWS):
        drawn = random.choices(
            list(kinds), [_OFTEN.get(kind, 1) for kind in kinds], k=random.randint(1, 3)
        )
        settings = {key: value for kind in drawn for key, value in kinds[kind]().items()}
        length = settings.get("trainer.steps", planned)
        stop = math.ceil(_SHORT * length)
        is_affordable = found.steps + stop + max(remainder, length - stop) <= _BUDGET * planned
        if len(found.trials) == trials or not is_affordable:
            continue
        changes = [f"{key}={value}" for key, value in settings.items()]
        trial = RunDirectory(folder / str(number))
        start = [literal("fork", str(run.path)), "fork_step=0", "logger=local", "logger.samples=0"]
        place = literal("hydra.run.dir", str(trial.path))
        step = _train(trial, [*start, place, *changes], stop)
        if not step:
            continue
        found.steps += step
        score = score or _score_of(trial)
        error = _error(trial, score, keeps_best)
        found.trials.append(
            Trial(
                directory=trial.path.name,
                purpose="general",
                reason="It was drawn at random.",
                changes=changes,
                step=step,
                score=score.value(error) if score else None,
                result="measured",
            )
        )
        if error < lowest:
            best, lowest, remainder = found.trials[-1], error, length - step
    if best:
        trial = RunDirectory(folder / best.directory)
        step = _train(trial, [literal("resume", str(trial.path))], best.step + remainder)
        found.steps += step - best.step
        if _error(trial, score, keeps_best) < _error(run, score, keeps_best):
            found.changes, found.best_run, best.result = best.changes, best.directory, "kept"
    found.is_finished = True
    write_repair(folder, found)
    return found


def _kinds_of_change(
    run: RunDirectory, random: Random, *, keeps_the_loss: bool
) -> dict[str, Callable[[], Settings]]:
    """For each kind that applies to the run, a function that draws one change."""
    config, task = run.config(), stored_task(run)
    trainer, terms = config["trainer"], list(task.terms.values())
    described = (run.data() or {})["sizes"]["target"]
    targets = described["outputs"].values() if "outputs" in described else [described]
    has_classes = any(target["kind"] in ("label", "labels") for target in targets)
    weighted = [p for p, each in task.layers.items() if each.kind.startswith(("Dense", "Conv"))]
    hidden = [path for path in weighted if path not in task.output_layers]
    last = [term.layer for term in terms if term.layer in weighted]
    dropouts = [path for path, layer in task.layers.items() if layer.rate is not None]

    def between(low: float, high: float) -> float:
        return float(f"{math.exp(random.uniform(math.log(low), math.log(high))):.2g}")

    def one_of(*options: str, but: object = None) -> str:
        return random.choice([option for option in options if option != but])

    def of_layers(paths: Sequence[str], argument: str, value: Any) -> Settings:
        return {f"model.layers.{escape(path)}.{argument}": value for path in paths}

    def activation(paths: Sequence[str], *options: str) -> Settings:
        return of_layers(
            paths, "activation", one_of(*options, but=task.layers[paths[0]].activation)
        )

    def batch() -> Settings:
        size = random.choice(
            [size for size in (8, 16, 32, 64, 128) if size != trainer["batch_size"]]
        )
        return {"trainer.batch_size": size}

    def schedule() -> Settings:
        if config["schedule"]["_target_"].endswith("Constant"):
            return {"schedule": "cosine", "schedule.warmup_steps": 0}
        return {"schedule": "constant"}

    def loss() -> Settings:
        names = _FOR_CLASSES if has_classes else _FOR_AMOUNTS
        return {"loss.name": one_of(*names, but=config["loss"].get("name"))}

    kinds: dict[str, Callable[[], Settings]] = {
        "rate": lambda: {"optimizer.learning_rate": between(1e-4, 0.3)},
        "optimizer": lambda: {"optimizer": one_of("adam", "sgd", "rmsprop")},
        "schedule": schedule,
        "clipping": lambda: {"optimizer.clip_global_norm": between(0.1, 10)},
        "batch": batch,
        "length": lambda: {"trainer.steps": math.ceil(between(1.5, 3) * trainer["steps"])},
        "input scale": lambda: {"data.scale_inputs": "true"},
        "initializer": lambda: of_layers(
            weighted, "kernel_initializer", one_of("glorot_uniform", "he_normal")
        ),
        "hidden activation": lambda: activation(hidden, "relu", "tanh", "elu"),
        "last activation": lambda: activation(last, "linear", "sigmoid", "softmax"),
        "dropout": lambda: of_layers(dropouts, "rate", round(random.uniform(0, 0.5), 2)),
        "target scale": lambda: {"data.scale_targets": "true"},
        "loss": loss,
        "order": lambda: {"trainer.shuffle": "true"},
    }
    applies = {
        "initializer": weighted,
        "hidden activation": hidden,
        "last activation": last and (has_classes or any(term.functions for term in terms)),
        "dropout": dropouts,
        "target scale": not has_classes and not keeps_the_loss,
        "loss": len(terms) == 1 and not keeps_the_loss,
        "order": not trainer["shuffle"],
    }
    return {kind: draw for kind, draw in kinds.items() if applies.get(kind, True)}


def _train(trial: RunDirectory, arguments: Sequence[str], stop: int) -> int:
    """Returns the step that it has reached."""
    arguments = [*arguments, f"trainer.stop_at={stop}"]
    with Path(f"{trial.path}.log").open("ab") as log:
        start_training(arguments, Path.cwd(), dict(os.environ), log, shown=False).wait()
    return int(trial.state()["step"]) if trial.metrics_path.exists() else 0


def _score_of(run: RunDirectory) -> Score | None:
    """None if the run diverged before its first evaluation."""
    curves = Curves(run.metrics_path)
    return Score.of(curves, stored_task(run)) if tags.VALIDATION_LOSS in curves else None


def _error(run: RunDirectory, score: Score | None, keeps_best: bool) -> float:
    if score is None or run.status() not in ("finished", "stopped"):
        return math.inf
    errors = score.errors(Curves(run.metrics_path)).values
    return float(min(errors) if keeps_best or run.config()["trainer"]["patience"] else errors[-1])
