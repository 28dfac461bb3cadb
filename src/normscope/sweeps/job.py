"""Running one job as a `train` command of its own, since TensorFlow's settings outlive a job.

This is what a launcher calls, possibly in another process or on another machine.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from normscope.config.compose import Composer
from normscope.config.fields import flatten
from normscope.config.overrides import literal, merged, quoted, sets
from normscope.errors import UserError
from normscope.runs import migrate
from normscope.runs.directory import RunDirectory
from normscope.runs.findings import write_findings
from normscope.runs.sweep import NOT_STARTED, Plan, SweepDirectory, SweepJob
from normscope.stop_requests import STOP_SIGNALS, stop_requests
from normscope.sweeps.fork_server import start_training

# A diverged job would only diverge again, and a running one is in other hands.
LEFT_ALONE = ("finished", "diverged", "stopped", "running", "unreadable")
_NEEDING_NO_SHARE = ("cpu", "cpu_mirrored", "multi_gpu")
_POLL_SECONDS = 0.1


def run_job(
    sweep: SweepDirectory,
    number: int,
    *,
    shown: bool,
    gpus: Sequence[str] = (),
    further: Sequence[str] = (),
    in_worker: bool = False,
) -> None:
    """Starts or continues a job, and sees to it that its run says how it ended.

    `gpus` are those that the sweep's parallel jobs share. `further` are overrides for this launch
    alone, and with them a job that has stopped at `trainer.stop_at` goes on.

    On Ctrl-C or SIGTERM the job saves and ends. The signal is then raised again, so the caller gets
    a KeyboardInterrupt, or sees it in its own `stop_requests()`. That is left out `in_worker` of a
    launcher, whose death would take the other jobs along.
    """
    plan = sweep.plan()
    job = plan.jobs[number]
    goes_further = further and sweep.status(job) == "stopped"
    if sweep.is_stopping() or (sweep.status(job) in LEFT_ALONE and not goes_further):
        return
    run = sweep.run(job)
    if sweep.status(job) != NOT_STARTED and not run.config():
        run.discard(keep_folder=True)  # It holds only the note that its config was refused.
    if sweep.status(job) == NOT_STARTED:
        kept = migrate.job_overrides(
            plan.first_format, lambda: flatten(_config(plan, job)), _same_data(sweep, plan, job)
        )
        arguments = merged(kept, job.overrides, plan.amendments, further)
        arguments.append(literal("hydra.run.dir", str(run.path)))
    else:
        arguments = [quoted("resume", str(run.path)), *merged(plan.amendments, further)]
    if plan.config_dir:
        arguments.append(f"--config-dir={plan.config_dir}")
    if gpus and _config(plan, job).get("choices", {}).get("hardware") in _NEEDING_NO_SHARE:
        gpus = ()
    with own_gpu(sweep, gpus) as environment:
        if sweep.is_stopping():
            return
        code, stopped, complaint = _supervise(
            sweep, plan, job, arguments, shown, environment, in_worker
        )
    status = sweep.status(job)
    could_not_go_further = status == "stopped" and complaint
    if (status in LEFT_ALONE and not could_not_go_further) or (stopped and status != "killed"):
        return
    if code - 128 in STOP_SIGNALS and status == "interrupted":
        return  # Someone stopped just this job.
    mark_failed(sweep, plan, job, complaint or exit_in_words(code))


def exit_in_words(code: int) -> str:
    if code >= 0:
        return f"It ended with exit code {code}."
    hint = " The system does that when memory runs out." if -code == signal.SIGKILL else ""
    return f"Killed by {signal.Signals(-code).name}.{hint}"


def mark_failed(sweep: SweepDirectory, plan: Plan, job: SweepJob, reason: str) -> None:
    run = sweep.run(job)
    with suppress(UserError, OSError):  # The closing table still shows that it did not finish.
        if sweep.status(job) == NOT_STARTED:
            with RunDirectory.create(run.path, _config(plan, job), overrides=job.overrides):
                run.update_state(status="failed", error=reason)
        elif run.state()["status"] != "failed" or not run.state().get("error"):
            run.update_state(status="failed", error=reason)
        else:
            run.update_state()  # It has said why itself.
        if flatten(run.config()).get("logger.dashboards"):
            # In a process of its own, because W&B's client keeps settings and threads.
            command = [sys.executable, "-Pm", "normscope.sweeps.job", str(run.path)]
            subprocess.run(command, stdin=subprocess.DEVNULL, start_new_session=True)
        elif run.config():
            _close_failed_run(str(run.path))


@contextmanager
def own_gpu(sweep: SweepDirectory, gpus: Sequence[str]) -> Iterator[dict[str, str]]:
    """Waits until a GPU is free of parallel jobs. Yields the environment that hides the others."""
    while gpus and not sweep.is_stopping():
        for number, gpu in enumerate(gpus):
            try:
                held = FileLock(sweep.path / f".gpu{number}.lock").acquire(timeout=0)
            except Timeout:
                continue
            with held:
                yield {"CUDA_VISIBLE_DEVICES": gpu}
            return
        time.sleep(_POLL_SECONDS)
    yield {}


def _same_data(sweep: SweepDirectory, plan: Plan, job: SweepJob) -> Iterator[dict[str, Any] | None]:
    """The data.json of each job that was told the same about its data."""

    def settings(one: SweepJob) -> list[str]:
        return [
            text for text in one.overrides if text.lstrip("+").startswith(("data", "experiment"))
        ]

    for other in plan.jobs:
        if settings(other) == settings(job):
            with suppress(UserError):  # A damaged job does not hold up the others.
                yield sweep.run(other).data()


def _config(plan: Plan, job: SweepJob) -> dict[str, Any]:
    """Of a job that was refused before it made its directory. Empty if that was for its config."""
    overrides = merged(job.overrides, plan.amendments)
    if sets(overrides, "fork"):  # Its config is another run's, and it must start from there again.
        return {}
    try:
        config = Composer(plan.config_dir).compose(overrides, with_inputs=False).config
    except UserError:
        return {}
    wandb = config.logger.wandb
    wandb.group, wandb.name = wandb.group or plan.group, wandb.name or job.name
    return config.model_dump()


def _environment(plan: Plan, job: SweepJob) -> dict[str, str]:
    """A relative PYTHONPATH means this process's folder, not the one that the plan names."""
    environment = {"WANDB_RUN_GROUP": plan.group, "WANDB_NAME": job.name, **os.environ}
    if environment.get("PYTHONPATH"):
        folders = environment["PYTHONPATH"].split(os.pathsep)
        environment["PYTHONPATH"] = os.pathsep.join(str(Path(f).absolute()) for f in folders)
    return environment


def _supervise(
    sweep: SweepDirectory,
    plan: Plan,
    job: SweepJob,
    arguments: Sequence[str],
    shown: bool,
    environment: dict[str, str],
    in_worker: bool,
) -> tuple[int, bool, str]:
    """Returns the exit code, whether the job was asked to stop, and its last complaint."""
    log_path = sweep.log_path(job)
    log_path.parent.mkdir(exist_ok=True)
    stopped, errors = False, ""
    with (
        stop_requests() as request,
        log_path.open("ab") as log,
        log_path.open(errors="replace") as written,
    ):
        written.seek(0, os.SEEK_END)
        folder = Path(plan.working_dir) if Path(plan.working_dir).is_dir() else Path.cwd()
        environment = _environment(plan, job) | environment
        process = start_training(arguments, folder, environment, log, shown)
        try:
            while process.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_SECONDS)
                if not stopped and (request.signal_number or sweep.is_stopping()):
                    stopped = True
                    process.terminate()
                fresh = written.read()
                errors = (errors + fresh)[-4000:]
                if shown:
                    print(fresh, end="", file=sys.stderr, flush=True)
        finally:  # submitit ends a job that is out of time by an exception. It saves first.
            process.terminate()
            code = process.wait()
    if request.signal_number and not in_worker:
        signal.raise_signal(request.signal_number)
    last = errors.rpartition("error: ")[2] if code == 2 else ""
    return code, stopped, last.strip()


def _close_failed_run(path: str) -> None:
    """Diagnoses the run and closes its dashboards. The launchers' workers need no such imports."""
    from normscope.diagnosis.verdict import diagnose
    from normscope.loggers.ended_runs import update_dashboards
    from normscope.review.figures.dashboard_views import draw_layer_views

    # On a full disk the job has said so already.
    with suppress(UserError, OSError), RunDirectory.reopen(path) as run:
        findings = diagnose(run)
        write_findings(run, findings)
        update_dashboards(run, findings, lambda: draw_layer_views(run))


if __name__ == "__main__":  # As `mark_failed` starts it.
    _close_failed_run(sys.argv[1])
