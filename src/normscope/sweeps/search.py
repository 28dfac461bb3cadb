"""An Optuna search, through Hydra's plugin, on the best value of `trainer.monitor`.

The sampler is seeded, so a resumed search asks for the same trials again, is told their recorded
results, and goes on as if it had never stopped.
"""

import logging
import math
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from omegaconf import read_write

from normscope.config.overrides import key_of
from normscope.config.schema import Config, TrainerConfig
from normscope.errors import UserError
from normscope.loggers.console import Console, short_path
from normscope.review.curves import Curves
from normscope.review.scores import best_monitored
from normscope.runs.sweep import SweepDirectory, SweepJob
from normscope.sweeps.launching import Launcher
from normscope.sweeps.space import Space


class _Stopped(BaseException):
    """Passes through the plugin, which would take an Exception for a failed trial."""


def objective_of(space: Space, configs: Sequence[Config]) -> TrainerConfig:
    """Checks the search, and returns the settings that name its metric."""
    sweeper, trainer = space.hydra_config.hydra.sweeper, configs[0].trainer
    if not sweeper._target_.endswith(".OptunaSweeper"):
        raise UserError(f"hydra/sweeper is {sweeper._target_}, but should be basic or optuna.")
    if not space.swept_keys:
        raise UserError(
            "The search has nothing to vary. Give a key an interval(...) or choice(...)."
        )
    for key in ("n_trials", "n_jobs"):
        if sweeper[key] < 1:
            raise UserError(f"hydra.sweeper.{key} is {sweeper[key]}, but should be 1 or more.")
    if len(monitors := sorted({config.trainer.monitor for config in configs})) > 1:
        raise UserError(
            f"The trials would be scored by {' and '.join(monitors)}. Choose one for all with "
            "trainer.monitor."
        )
    for typed in space.hydra_config.hydra.overrides.hydra:
        if key_of(typed) == "hydra.sweeper.direction" and f"={trainer.monitor_mode}" not in typed:
            raise UserError(
                f"{typed} contradicts trainer.monitor={trainer.monitor}, whose best is its "
                f"{trainer.monitor_mode}. Set trainer.monitor and trainer.monitor_mode instead."
            )
    return trainer


class Search:
    """Stands in for the plugin's launcher."""

    def __init__(
        self, sweep: SweepDirectory, space: Space, launcher: Launcher, objective: TrainerConfig
    ) -> None:
        self._sweep, self._space, self._launcher = sweep, space, launcher
        self._objective, self._recorded = objective, len(sweep.plan().jobs)
        self._sign = -1 if objective.monitor_mode == "max" else 1

    def run(self) -> bool:
        """Returns whether all trials were asked for."""
        import optuna

        optuna.logging.set_verbosity(logging.ERROR)
        config = self._space.hydra_config
        settings = config.hydra.sweeper
        skipped = self._recorded if settings.storage else 0  # A stored study knows those.
        with read_write(config.hydra):
            settings.direction = "maximize" if self._sign < 0 else "minimize"
            settings.n_trials -= skipped
            settings.params = {}
            if "seed" in settings.sampler:
                settings.sampler.seed = (settings.sampler.seed or 0) + skipped
        with warnings.catch_warnings(action="ignore"), suppress(_Stopped):
            plugin: Any = Plugins.instance().instantiate_sweeper(
                hydra_context=self._launcher.context, task_function=lambda _: None, config=config
            )
            plugin.sweeper.launcher, plugin.sweeper.job_idx = self, skipped
            plugin.sweep([a for a in self._space.overrides if key_of(a) in self._space.swept_keys])
            return True
        return False

    def launch(self, trials: Sequence[Sequence[str]], initial_job_idx: int) -> list[JobReturn]:
        if self._launcher.is_stopping():
            raise _Stopped
        jobs = [self._job(initial_job_idx + i, trial) for i, trial in enumerate(trials)]
        self._launcher([job for job in jobs if job.number >= self._recorded])
        if self._launcher.is_stopping():
            raise _Stopped
        values = [self._sign * self._cost(job) for job in jobs]
        return [JobReturn(status=JobStatus.COMPLETED, _return_value=value) for value in values]

    def tell_best(self) -> None:
        best = min(self._sweep.plan().jobs, key=self._cost, default=None)
        if best is None or self._cost(best) == math.inf:
            Console().say(f"No trial finished with a value of {self._objective.monitor}.")
            return
        chosen = " ".join(a for a in best.overrides if key_of(a) in self._space.swept_keys)
        Console().say(
            f"Best: {self._objective.monitor} {self._sign * self._cost(best):.4g} with {chosen}, "
            f"in {short_path(self._sweep.run(best).path)}",
            "bold",
        )

    def _job(self, index: int, trial: Sequence[str]) -> SweepJob:
        overrides = list({key_of(a): a for a in (*self._space.overrides, *trial)}.values())
        plan = self._sweep.plan()
        if known := [job for job in plan.jobs[index:] if job.overrides == overrides]:
            return known[0]
        plan.jobs.append(self._space.job(len(plan.jobs), overrides))
        self._sweep.run(plan.jobs[-1]).refuse_if_taken()
        self._sweep.write(plan)
        return plan.jobs[-1]

    def _cost(self, job: SweepJob) -> float:
        """Lower is better. A trial that did not finish is the worst, so the search avoids it."""
        run = self._sweep.run(job)
        if self._sweep.status(job) != "finished":
            return math.inf
        score = best_monitored(run.config(), Curves(run.metrics_path))
        return self._sign * score.value if score else math.inf
