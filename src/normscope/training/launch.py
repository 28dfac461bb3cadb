"""Starting or resuming one run, and turning how it ends into an exit code.

TensorFlow loads only once the input has passed its checks.
"""

import logging
import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from normscope.config import slurm
from normscope.config.checks import check_inputs
from normscope.config.cluster import find_worker, required_server_cluster
from normscope.config.components import spec_of
from normscope.config.compose import Composed, Composer
from normscope.config.overrides import is_under, key_of, parse_override, quoted, sets
from normscope.config.schema import Config
from normscope.config.stored import resumable_keys, with_overrides
from normscope.config.trust import foreign_code, remember_as_own
from normscope.errors import ServerLostError, UserError
from normscope.files import DISK_FULL, close_like
from normscope.loggers.run_logger import state_after
from normscope.runs import provenance
from normscope.runs.checkpoints import saved_steps
from normscope.runs.directory import Announce, RunDirectory
from normscope.startup import load_tensorflow
from normscope.stop_requests import exit_on_signals
from normscope.training.forking import plan_fork

log = logging.getLogger(__name__)

EXIT_FAILED, EXIT_DIVERGED = 1, 3


def start(overrides: Sequence[str], composer: Composer, announce: Announce = lambda _: None) -> int:
    """A new run, from the options or, as a fork, from a stored run."""
    is_fork = sets(overrides, "fork") or sets(overrides, "fork_step")
    fork = plan_fork(overrides, composer) if is_fork else None
    composed = fork.composed if fork else composer.compose(overrides)
    config, is_continued = composed.config, bool(fork and fork.checkpoint)
    if config.resume:
        raise UserError("resume is set in a config file, but belongs on the command line.")
    requeued = _run_before_requeueing(composed, overrides)
    if requeued:
        log.info("SLURM has requeued this job, so it continues %s.", requeued.path)
        return resume([quoted("resume", str(requeued.path))], composer, announce)
    _give_each_worker_a_slice(config)
    if config.init.checkpoint and not (is_continued or Path(config.init.checkpoint).exists()):
        raise UserError(
            f"init.checkpoint is {config.init.checkpoint}, which does not exist. It must be a "
            "run directory or a checkpoint file."
        )
    own_names = foreign_code(config.model_dump())
    remember_as_own(own_names)
    if not find_worker(config.hardware).is_chief:
        return _train(config, None, None)
    folders = [
        Path(part["folder"]) for part in (config.model, config.data) if spec_of(part).factory
    ]
    options = [] if fork else composer.files_used(composed.overrides)
    code = provenance.UsedCode(own_names, [*folders, Path.cwd()], options)
    new_run = RunDirectory.create(
        composed.run_dir,
        config.model_dump(),
        numbered=composed.run_dir_is_default,
        overrides=list(overrides),
        slurm_job=slurm.job_id(),
        commit=provenance.commit(),
        user_commit=code.user_commit,
        versions=provenance.versions(),
        **({"parent": fork.record} if fork else {}),
    )
    with new_run as run, _marking_failure(run):
        announce(run.path)
        code.keep_options_private(run.path)
        if fork:
            close_like(run.path, fork.parent.path)
            log.info("Forking %s at step %d.", fork.parent.path, fork.record["step"])
        run.keep_model_file(config.model_dump())
        if not (fork and is_continued):
            return _train(config, run, None, code)
        with fork.handed_over(run):
            return _train(config, run, run, code)


def resume(
    arguments: Sequence[str], composer: Composer, announce: Announce = lambda _: None
) -> int:
    given = {
        key_of(argument): parse_override(argument).value()
        for argument in composer.prepare(arguments)
    }
    earlier = RunDirectory(str(given["resume"]))
    if Path(str(given.get("hydra.run.dir", earlier.path))).resolve() != earlier.path.resolve():
        raise UserError("hydra.run.dir differs from resume, but a run continues in its own folder.")
    overrides = [a for a in arguments if key_of(a) not in ("resume", "hydra.run.dir")]
    stored = earlier.config_to_build()
    announce(earlier.path)
    allowed, first = resumable_keys(stored), earlier.state().get("overrides", ())
    # The first command may be repeated, though the run has resolved `@main` or a null in it.
    overrides = [a for a in overrides if a not in first or is_under(key_of(a), allowed)]
    status, step = earlier.state()["status"], earlier.state()["step"]
    if status == "stopped":
        stored["trainer"]["stop_at"] = None
    config = with_overrides(stored, overrides, allowed, composer)
    if "imported_from" in earlier.state():
        raise UserError(f"{earlier.path} was imported. Train from it with init.checkpoint=RUN.")
    length = ("steps", "epochs", "patience")
    same_length = all(stored["trainer"][key] == getattr(config.trainer, key) for key in length)
    if status == "finished" and same_length:
        print(f"{earlier.path} has finished. Raise trainer.steps to train it further.")
        return 0
    if status == "stopped" and same_length and config.trainer.stop_at == step:
        print(f"{earlier.path} has stopped at step {step}. To go on, leave out trainer.stop_at.")
        return 0
    check_inputs(config, with_model_files=False)
    _give_each_worker_a_slice(config)
    if stored["hardware"] != config.hardware.model_dump():
        log.info("The hardware settings changed, so rounding will differ from here on.")
    if not find_worker(config.hardware).is_chief:
        return _train(config, None, earlier)
    with RunDirectory.reopen(earlier.path) as run, _marking_failure(run, resumed=True):
        return _train(config, run, run)


def _train(
    config: Config,
    run: RunDirectory | None,
    earlier: RunDirectory | None,
    code: provenance.UsedCode | None = None,
) -> int:
    exit_on_signals()
    load_tensorflow()
    import tensorflow as tf

    from normscope.training.job import Job

    try:
        job = Job(config, run, earlier)
        if run and code:
            code.write_diffs(run.path)
        outcome = job.run()
    except tf.errors.ResourceExhaustedError as error:
        if "OOM" not in error.message and "memory" not in error.message.lower():
            raise  # A full disk has this class too.
        gpus = len(tf.config.list_logical_devices("GPU"))
        replicas = max(gpus, config.hardware.cpu_replicas) * find_worker(config.hardware).count
        advice = _memory_advice(config, replicas)
        return _fail(run, reason=advice, message=advice)
    except ServerLostError as error:
        assert run is not None
        message = (
            f"Lost {error}, and its variables with it. The last checkpoint is intact. Start all "
            f"tasks again with resume={run.path}"
        )
        return _fail(run, reason=f"Lost {error}", message=message)
    except OSError as error:
        if error.errno not in DISK_FULL or run is None or not run.metrics_path.exists():
            raise
        reason = os.strerror(error.errno)
        intact = " The last checkpoint is intact." if saved_steps(run.checkpoints) else ""
        advice = f"Make room, then continue with resume={run.path}"
        return _fail(run, reason=reason, message=f"Writing failed: {reason}.{intact} {advice}")
    if outcome.status == "interrupted":
        return 128 + (outcome.signal_number or signal.SIGTERM)
    return EXIT_DIVERGED if outcome.status == "diverged" else 0


def _give_each_worker_a_slice(config: Config) -> None:
    """The run stores the number of slices, so that it goes on alike under any other layout."""
    if config.hardware.devices != "parameter_server":
        return
    workers, size = len(required_server_cluster().addresses["worker"]), config.trainer.batch_size
    if config.optimizer.accumulate < workers:
        if size % workers:
            raise UserError(
                f"trainer.batch_size is {size}, but should be a multiple of the {workers} workers."
            )
        log.info("optimizer.accumulate is raised to %d, a slice for each worker.", workers)
        config.optimizer.accumulate = workers


def _run_before_requeueing(composed: Composed, overrides: Sequence[str]) -> RunDirectory | None:
    """A requeued job gives its first command again. A default folder is named after the time."""
    if not slurm.was_requeued():
        return None
    siblings = composed.run_dir.parent.glob("*") if composed.run_dir_is_default else ()
    for run in map(RunDirectory, [composed.run_dir, *sorted(siblings)]):
        with suppress(UserError):
            state = run.state()
            if (state.get("slurm_job"), state.get("overrides")) == (slurm.job_id(), [*overrides]):
                return run
    return None


@contextmanager
def _marking_failure(run: RunDirectory, *, resumed: bool = False) -> Iterator[None]:
    """Records why a run ended, unless it is an earlier run that this launch never touched."""
    before = run.state()
    try:
        yield
    except BaseException as error:
        if not resumed or run.state() != before:
            with suppress(OSError):  # On a full disk even this may fail.
                run.update_state(**state_after(error))
        raise


def _fail(run: RunDirectory | None, *, reason: str, message: str) -> int:
    """The run stores the `reason`, and the user reads the `message`."""
    if run:
        with suppress(OSError):  # On a full disk even this may fail.
            run.update_state(status="failed", error=reason)
    log.error("%s", message)
    return EXIT_FAILED


def _memory_advice(config: Config, replicas: int) -> str:
    shard, slices = config.trainer.batch_size // replicas, config.optimizer.accumulate
    larger = [n for n in range(slices + 1, shard + 1) if not shard % n]
    ways = []
    if larger:
        count = next((n for n in larger if n >= 2 * slices), larger[-1])
        ways.append(
            f"optimizer.accumulate={count}, which takes the same batch {shard // count} examples "
            f"at a time instead of {shard // slices}"
        )
    if config.hardware.precision == "float32":
        ways.append("hardware.precision=mixed_bfloat16")
    ways.append("computing layers again in the backward pass, by keras.RematScope in your model")
    return f"The device ran out of memory. Start again with {'; or '.join(ways)}."
