"""Handing jobs to Hydra's launcher, and waiting until each has ended."""

import logging
import shutil
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any
from unittest.mock import patch

from omegaconf import DictConfig, read_write

from normscope.config.gpus import visible_gpus
from normscope.config.option_files import CONF_DIR
from normscope.config.overrides import quoted
from normscope.files import full_disk_reason
from normscope.internals.hydra import config_loader, new_launcher, sweep_context
from normscope.runs.sweep import SweepDirectory, SweepJob
from normscope.stop_requests import StopRequest
from normscope.sweeps.job import LEFT_ALONE, mark_failed, run_job
from normscope.sweeps.job_status import StatusPrinter
from normscope.sweeps.space import Space

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
_OF_SUBMITIT = ("LocalLauncher", "SlurmLauncher")
_PARALLEL_ON_THIS_MACHINE = ("JoblibLauncher", "LocalLauncher")


class Launcher:
    """Hydra's launcher gets only each job's number. The job's own process composes its config."""

    def __init__(self, sweep: SweepDirectory, space: Space, request: StopRequest) -> None:
        self._sweep, self._space, self._request = sweep, space, request
        self._printer = StatusPrinter(sweep)
        self._config = space.hydra_config
        with read_write(self._config.hydra):
            self._config.hydra.sweep.dir = str(sweep.path).replace("${", "\\${")
            # Without a root, Hydra leaves this process's logging as it is.
            self._config.hydra.hydra_logging = self._config.hydra.job_logging = {"root": None}
        copies = sweep.path / ".options"  # Here, a launcher's other machines can read them too.
        if copies.exists():  # They may be stale, or from someone whose code is not trusted.
            shutil.rmtree(copies)
        copies.mkdir(0o700)  # Some of the user's files may be private.
        space.composer.copy_own_options(copies)
        self.context = sweep_context(config_loader(CONF_DIR, before=copies), self._config)
        kind = self._config.hydra.launcher._target_.rpartition(".")[2]
        self._in_turn, self._by_submitit = kind == "BasicLauncher", kind in _OF_SUBMITIT
        # Found here, because submitit's local executor overwrites CUDA_VISIBLE_DEVICES.
        self._gpus = visible_gpus() if kind in _PARALLEL_ON_THIS_MACHINE else []

    def __call__(self, jobs: Sequence[SweepJob]) -> None:
        waiting = [job for job in jobs if self._sweep.status(job) not in LEFT_ALONE]
        while waiting and not self.is_stopping():
            self._printer.expect(waiting)
            with self._reporting():
                broke = self._launch(waiting)
                for job in waiting:
                    self._sweep.wait_for(job)
                killed = [job for job in waiting if self._sweep.status(job) == "killed"]
                for job in killed:
                    mark_failed(self._sweep, self._sweep.plan(), job, "Killed with its launcher.")
            # One dead worker ends a joblib launch, so the rest are launched again.
            can_relaunch = broke and not self._by_submitit
            untouched = self._printer.still_expected()
            waiting = untouched if can_relaunch and len(untouched) < len(waiting) else []

    def is_stopping(self) -> bool:
        if self._request.signal_number and not self._sweep.is_stopping():
            self._sweep.request_stop()
        return self._sweep.is_stopping()

    def _launch(self, jobs: Sequence[SweepJob]) -> bool:
        """Returns whether the launcher broke down."""
        folder = [quoted("hydra.sweep.dir", self._config.hydra.sweep.dir), "hydra.sweep.subdir=."]
        batch = [[*self._space.presets, *folder, f"+job_number={job.number}"] for job in jobs]
        task = self._run_here if self._in_turn else partial(_run_elsewhere, self._sweep, self._gpus)
        try:
            launcher = new_launcher(self.context, task, self._config)
            if hasattr(launcher, "joblib") and launcher.joblib["n_jobs"] > len(jobs):
                launcher.joblib["n_jobs"] = len(jobs)
            with _awaiting_the_whole_array() if self._by_submitit else nullcontext():
                results = launcher.launch(batch, initial_job_idx=jobs[0].number)
            for result in results:
                _ = result.return_value  # Raises what the task raised.
        except Exception as error:
            if full_disk_reason(error):
                raise
            if not self.is_stopping():
                log.error("The launcher failed: %s", str(error).strip() or repr(error))
            return True
        return False

    def _run_here(self, config: DictConfig) -> None:
        if not self.is_stopping():
            with self._printer.in_turn(config.job_number):
                run_job(self._sweep, config.job_number, shown=True)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        """Reports each job as it ends, and passes a signal on to jobs elsewhere."""
        done = threading.Event()

        def poll() -> None:
            while not done.wait(_POLL_SECONDS):
                self.is_stopping()
                if not self._in_turn:
                    self._printer.print_changes()

        thread = threading.Thread(target=poll, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            self._printer.print_changes()


@contextmanager
def _awaiting_the_whole_array() -> Iterator[None]:
    """Hydra's plugin gives up at the first job that fails, while the others are still queued."""
    from submitit import AutoExecutor

    submit = AutoExecutor.map_array

    def submit_and_wait(executor: Any, *arguments: Any) -> Any:
        jobs = submit(executor, *arguments)
        for job in jobs:
            job.wait()
        return jobs

    with patch.object(AutoExecutor, "map_array", submit_and_wait):
        yield


def _run_elsewhere(sweep: SweepDirectory, gpus: Sequence[str], config: DictConfig) -> None:
    if threading.current_thread() is threading.main_thread() and (
        signal.getsignal(signal.SIGINT) is signal.default_int_handler
    ):
        # Ctrl-C reaches the workers too, and one that died of it would take the others along.
        signal.signal(signal.SIGINT, lambda *_: None)
    run_job(sweep, config.job_number, shown=False, gpus=gpus, in_worker=True)
