"""Training a small transfer from each source's encoder to each target task, and comparing them."""

import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from normscope.config.checks import parse_stored
from normscope.config.compose import Composer
from normscope.config.fields import flatten
from normscope.config.overrides import key_of, literal, merged, parse_override, quoted
from normscope.config.schema import Config
from normscope.config.tasks import task_table
from normscope.data.images import image_size_of
from normscope.errors import UserError, suggest
from normscope.families.siamese.image_folder import PAIR_KEYS
from normscope.families.taskonomy.study import SCRATCH, Study, Transfer, summary_rows, write_study
from normscope.families.taskonomy.tasks import ViewTask
from normscope.interface import Array
from normscope.loggers.console import Console
from normscope.runs.checkpoints import find_checkpoint
from normscope.runs.directory import RunDirectory
from normscope.runs.metrics import partial_scores
from normscope.startup import load_tensorflow
from normscope.training import launch

_DEFAULT_LENGTH = "trainer.steps=400"
_DEFAULTS = (_DEFAULT_LENGTH, "trainer.batch_size=32", "data.train_split=validation")
_SET_PER_JOB = ("model", "name", "resume", "hydra.run.dir", "data.task", "data.representations")
_KEYS_THAT_NAME_IMAGES = {"_target_", "root", "rooms_seed"}
_KEYS_THAT_SPLIT = {"validation_fraction", "test_fraction", "split_file", "rooms"}
_NOT_INHERITED = (
    *("_target_", "spec", "task", "representations", "train_split", "flip", "normal_axes"),
    *PAIR_KEYS,
)


def run_study(
    paths: Sequence[str],
    given: Sequence[str],
    target_names: str | None,
    folder: Path | None,
    composer: Composer,
) -> int:
    """Trains from the runs at `paths` with the `given` overrides, and returns an exit code."""
    fixed = [key_of(override) for override in given if key_of(override) in _SET_PER_JOB]
    if fixed:
        raise UserError(f"{fixed[0]} cannot be given: transfer sets it for each job.")
    sources = _named_sources(paths)
    common = merged(_inherited_data(next(iter(sources.values())), given), _DEFAULTS, given)
    if "trainer.epochs" in map(key_of, given):
        common = [override for override in common if override != _DEFAULT_LENGTH]
    own = ",".join(run.config_to_build()["data"]["task"] for run in sources.values())
    targets = _targets(target_names or own, common, composer)
    folder = folder or Path("outputs/transfer", f"{datetime.now():%Y-%m-%d_%H-%M-%S_%f}")

    def jobs(grid: int) -> dict[tuple[str, str], list[str]]:
        return {
            (source, target): merged(
                _job_overrides(task, sources.get(source), grid),
                [f"data.task={target}", literal("name", f"{source}__{target}")],
                common,
            )
            for target, task in targets.items()
            for source in (*sources, SCRATCH)
        }

    configs = [composer.compose(job).config for (s, _), job in jobs(1).items() if s == SCRATCH]
    load_tensorflow()
    if not any(folder.glob("*/run.json")):  # A study that has begun goes on as it is.
        _require_unseen_tests(sources.values(), configs[0])
    from normscope.inference.evaluation import example_losses

    console = Console()
    study: Study = {target: {} for target in targets}
    planned = jobs(_shared_grid(list(sources.values()), configs[0]))
    for number, ((source, target), overrides) in enumerate(planned.items(), start=1):
        run = RunDirectory(folder / f"{source}__{target}")
        console.say(f"{number}/{len(planned)}  {source} to {target}")
        code = _finish_job(run, overrides, composer)
        if code:
            print(f"error: {run.path} did not finish. Continue with -o {folder}.", file=sys.stderr)
            return code
        config = parse_stored(run.config_to_build())
        losses = example_losses(run, config, "test")
        expert = _expert_losses(sources.values(), config) if source == SCRATCH else None
        study[target][source] = Transfer(losses, expert, run.state()["metrics"])
    write_study(folder, study)
    console.table(summary_rows(study))
    for remark in dict.fromkeys(partial_scores(study[t][s].metrics) for s, t in planned):
        if remark:
            console.say(remark, "yellow")
    console.say(f"Study: {folder} (transfers.csv, win_rates.csv, affinity.csv, affinity.png)")
    return 0


def _named_sources(paths: Sequence[str]) -> dict[str, RunDirectory]:
    """By their task, and numbered where several share one."""
    sources: dict[str, RunDirectory] = {}
    for path in paths:
        run = RunDirectory(path)
        config = run.config_to_build()
        if config["model"].get("decoder_only", True):
            raise UserError(
                f"{path} has no encoder to transfer from. It should be a run of siamese, "
                "taskonomy_feedforward or taskonomy_dense, without model.decoder_only."
            )
        find_checkpoint(run.path, "best")
        task = config["data"]["task"]
        if not re.fullmatch(r"\w+", str(task)):  # It becomes part of the jobs' names and folders.
            raise UserError(f"{run.path / 'config.yaml'} has data.task={task!r}, which is no task.")
        names = (task if n == 1 else f"{task}_{n}" for n in range(1, len(paths) + 1))
        sources[next(name for name in names if name not in sources)] = run
    if not sources:
        raise UserError("transfer needs at least one run directory as a source.")
    return sources


def _inherited_data(source: RunDirectory, given: Sequence[str]) -> list[str]:
    config = source.config_to_build()
    data = {key: value for key, value in config["data"].items() if key not in _NOT_INHERITED}
    if "data" in map(key_of, given):
        data = {"image_size": data["image_size"]}
    inherited = [literal(f"data.{key}", value) for key, value in data.items()]
    return [f"data={config['choices']['data']}", *inherited]


def _targets(names: str, common: Sequence[str], composer: Composer) -> dict[str, ViewTask]:
    data = [override for override in common if key_of(override) == "data"]
    config = composer.compose(["model=constant", *data], with_inputs=False).config
    table: dict[str, Any] = dict(task_table(config.data))
    usable = {
        n: task for n, task in table.items() if isinstance(task, ViewTask) and not task.sees.alter
    }
    wanted = names.replace(",", " ").split()
    name = next((name for name in wanted or [""] if name not in usable), None)
    if name is not None:
        reason = "cannot be learnt from stored representations" if name in table else "is no task"
        raise UserError(f"The target {name!r} {reason}. {suggest(name, usable)} See --targets.")
    return {name: usable[name] for name in wanted}


def _shared_grid(sources: Sequence[RunDirectory], job: Config) -> int:
    """The side of their representations. On unequal grids, the transfers would differ in size."""
    from normscope.runtime.devices import Devices  # Both load TensorFlow.
    from normscope.runtime.restoring import source_encoder

    devices, grids = Devices(job.hardware), {}
    image = np.zeros((1, *image_size_of(job.data["image_size"]), 3), np.uint8)
    for run in sources:
        _, encoder = source_encoder(run.path, devices)
        grids[run.path] = encoder.encode(image).shape[1:3]
    if len(set(grids.values())) > 1:
        listed = ", ".join(f"{path} {rows}x{columns}" for path, (rows, columns) in grids.items())
        raise UserError(f"The sources' representations should share one grid, but are: {listed}.")
    return max(grids[sources[0].path])


def _job_overrides(task: ViewTask, source: RunDirectory | None, grid: int) -> list[str]:
    model = "siamese" if task.sees.count > 1 else "taskonomy_dense"
    if task.sees.count == 1 and task.target.kind in ("vector", "label", "distribution"):
        model = "taskonomy_feedforward"
    reads = ["model.transfer=pixels", f"model.pixels_grid={grid}"]
    if source:
        path = str(source.path.absolute())
        reads = ["model.transfer=representation", literal("data.representations", path)]
    return [f"model={model}", "model.decoder_only=true", *reads]


def _finish_job(run: RunDirectory, overrides: Sequence[str], composer: Composer) -> int:
    """Trains or continues a job, with its console output in a log beside it."""
    arguments = [*overrides, literal("hydra.run.dir", str(run.path))]
    started = (run.path / "run.json").is_file()
    if started and not _has_settings(run, overrides):
        raise UserError(f"{run.path} belongs to a study with other settings. Choose a new -o.")
    run.path.parent.mkdir(parents=True, exist_ok=True)
    with Path(f"{run.path}.log").open("a", encoding="utf-8") as file, redirect_stdout(file):
        if started:
            return launch.resume([quoted("resume", str(run.path))], composer)
        return launch.start(arguments, composer)


def _has_settings(run: RunDirectory, overrides: Sequence[str]) -> bool:
    """Whether it was started with them, or has by default those that it was not given."""
    given, wanted = _settings(run.state().get("overrides", [])[:-1]), _settings(overrides)
    own = flatten(run.config()) | given
    return given.keys() <= wanted.keys() and all(own.get(k) == v for k, v in wanted.items())


def _settings(overrides: Sequence[str]) -> dict[str, Any]:
    """Whichever way their lists and texts are written."""
    return {key_of(override): parse_override(override).value() for override in overrides}


def _require_unseen_tests(sources: Iterable[RunDirectory], job: Config) -> None:
    """All transfers are compared on the same examples, so none can be left out for one source."""
    from normscope.runtime.devices import Devices  # Both load TensorFlow.
    from normscope.runtime.stored_splits import tested_on_seen

    for run in (run for run in sources if not _split_like(run, job)):
        seen, own = tested_on_seen(run, job, Devices(job.hardware)), run.config()["data"]
        changed = {key for key, value in job.data.items() if own.get(key) != value}
        is_split_anew = changed & _KEYS_THAT_SPLIT and not changed & _KEYS_THAT_NAME_IMAGES
        if seen or (seen is None and is_split_anew):
            raise UserError(
                f"{run.path} was trained on another split of the transfers' images, and so on "
                f"{seen or 'some'} of their test examples. Give the transfers other images, or "
                "train the sources on one split."
            )


def _split_like(run: RunDirectory, job: Config) -> bool:
    own = run.config_to_build()["data"]
    ignored = (*_NOT_INHERITED, "cache", "workers", "bit_depth")
    keys = [key for key in job.data if key not in ignored]
    # Pairs hold out whole classes, and the other tasks some images of each.
    return own["task"] != "pairs" and all(own.get(key) == job.data[key] for key in keys)


def _expert_losses(sources: Iterable[RunDirectory], job: Config) -> Array | None:
    """Of a source that was trained on this very task, seen through the job's own loss."""
    from normscope.inference.evaluation import example_losses

    for run in sources:
        if run.config_to_build()["data"]["task"] == job.data["task"] and _split_like(run, job):
            config = parse_stored(run.config_to_build())
            config.loss, config.hardware = job.loss, job.hardware
            config.trainer.batch_size = job.trainer.batch_size
            config.trainer.eval_batches = job.trainer.eval_batches
            return example_losses(run, config, "test")
    return None
