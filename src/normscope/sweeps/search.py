"""An Optuna search on the best value of `trainer.monitor`, by `ask` and `tell`.

The sampler is seeded, so a resumed search asks for the same trials again, is told their recorded
results, and goes on as if it had never stopped. Where it asks for another trial, as it may if
another version of Optuna began the search, it learns of the recorded one instead.
"""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import optuna
import yaml
from hydra.utils import get_object
from optuna.trial import TrialState

from normscope.config.overrides import key_of, merged
from normscope.config.schema import Config
from normscope.diagnosis.curves import Curves
from normscope.errors import some_of
from normscope.files import write_text
from normscope.loggers.console import Console, short_path
from normscope.review.entries import Score, best_monitored
from normscope.runs.directory import SUCCESSES
from normscope.runs.sweep import Plan, SweepDirectory, SweepJob
from normscope.sweeps.launching import Launcher
from normscope.sweeps.space import Space
from normscope.sweeps.studies import distribution_of, grid_points, open_study, params_in


class Search:
    """Making one opens its study, and so refuses a study that does not fit before any job runs."""

    def __init__(self, sweep: SweepDirectory, plan: Plan, space: Space, config: Config) -> None:
        self._sweep, self._space = sweep, space
        self._objective, self._settings = config.trainer, space.hydra_config.hydra.sweeper
        self._sign = -1 if config.trainer.monitor_mode == "max" else 1
        swept = [a for a in space.overrides if key_of(a) in space.swept_keys]
        self._distributions = {a.partition("=")[0]: distribution_of(a) for a in swept}
        self._study = open_study(self._settings, config, plan)

    def run(self, launcher: Launcher) -> bool:
        """Returns whether all trials were asked for."""
        with warnings.catch_warnings(action="ignore"):
            number, total = self._prepare(is_stopping=launcher.is_stopping())
            recorded = len(self._sweep.plan().jobs)
            while number < total and not launcher.is_stopping():
                numbers = range(number, min(number + self._settings.n_jobs, total))
                trials = [self._ask() for _ in numbers]
                jobs = [self._job(n, trial) for n, trial in zip(numbers, trials, strict=True)]
                launcher([job for job in jobs if job.number >= recorded])
                if launcher.is_stopping():
                    return False
                for trial, job in zip(trials, jobs, strict=True):
                    self._tell(trial, job)
                number = numbers.stop
        return number >= total

    def report_best(self) -> None:
        jobs = self._sweep.plan().jobs
        scored = [(job, score) for job in jobs if (score := self._score(job))]
        if not scored:
            Console().say(f"No trial finished with a value of {self._objective.monitor}.")
            return
        best, score = min(scored, key=lambda pair: self._sign * pair[1].value)
        params = params_in(best.overrides, self._distributions)
        results = {"name": "optuna", "best_params": params, "best_value": score.value}
        text = yaml.safe_dump(results, sort_keys=False, allow_unicode=True)
        write_text(self._sweep.path / "optimization_results.yaml", text)
        chosen = " ".join(f"{key}={value}" for key, value in params.items())
        Console().say(
            f"Best: {self._objective.monitor} {score.text} with {chosen}, "
            f"in {short_path(self._sweep.run(best).path)}",
            "bold",
        )
        unscored = [str(job.number) for job in jobs if self._value(job) is None]
        if unscored:
            Console().say(f"These jobs have no score, and were not compared: {some_of(unscored)}.")

    def _prepare(self, *, is_stopping: bool) -> tuple[int, int]:
        """Returns the number of the first trial to ask for, and the number of trials."""
        study, total = self._study, self._settings.n_trials
        is_grid = self._settings.sampler["_target_"].endswith(".GridSampler")
        # A stored study goes on from where it was, and a grid with the points that are left.
        known = self._sweep.plan().jobs if self._settings.storage or is_grid else []
        if not is_stopping:
            self._catch_up(known)
        if is_grid:
            done = [params_in(job.overrides, self._distributions) for job in known]
            left = [point for point in grid_points(self._distributions) if point not in done]
            total = min(total, len(known) + len(left))
            queued = len(study.get_trials(deepcopy=False, states=[TrialState.WAITING]))
            for point in left[queued : max(total - len(known), 0)]:
                study.enqueue_trial(point)
        return len(known), total

    def _catch_up(self, jobs: Sequence[SweepJob]) -> None:
        """Gives the study the results of these jobs that it does not have yet."""
        states = [TrialState.RUNNING, TrialState.COMPLETE]
        trials = self._study.get_trials(deepcopy=False, states=states)
        for job in jobs:
            value = self._value(job)
            own = (t for t in trials if self._overrides(t.params) == job.overrides)
            trial = next((t for t in own if t.value in (None, value)), None)
            if trial is None:
                self._add(job, self._distributions)
                continue
            trials.remove(trial)
            if trial.state == TrialState.RUNNING:
                self._end(trial.number, value)

    def _ask(self) -> optuna.Trial:
        trial = self._study.ask(self._distributions)
        if self._settings.custom_search_space:
            get_object(self._settings.custom_search_space)(self._space.hydra_config, trial)
        return trial

    def _tell(self, trial: optuna.Trial, job: SweepJob) -> None:
        if self._overrides(trial.params) == job.overrides:
            self._end(trial.number, self._value(job))
        else:
            self._end(trial.number, None)
            self._add(job, trial.distributions)

    def _end(self, number: int, value: float | None) -> None:
        """A sampler learns nothing from a failed trial."""
        self._study.tell(number, value, TrialState.FAIL if value is None else TrialState.COMPLETE)

    def _add(self, job: SweepJob, distributions: dict[str, Any]) -> None:
        params, value = params_in(job.overrides, distributions), self._value(job)
        if value is not None:
            own = {key: distributions[key] for key in params}
            self._study.add_trial(
                optuna.create_trial(params=params, distributions=own, value=value)
            )

    def _overrides(self, params: dict[str, Any]) -> list[str]:
        return merged(self._space.overrides, [f"{key}={value}" for key, value in params.items()])

    def _job(self, number: int, trial: optuna.Trial) -> SweepJob:
        """The recorded job of that number, or else a new one for the trial."""
        plan = self._sweep.plan()
        if number == len(plan.jobs):
            plan.jobs.append(self._space.job(number, self._overrides(trial.params)))
            self._sweep.run(plan.jobs[number]).refuse_if_taken()
            self._sweep.write(plan)
        return plan.jobs[number]

    def _value(self, job: SweepJob) -> float | None:
        """A trial that diverged is the worst, so the search avoids it.

        None for one that ran out of time or memory, was stopped or failed. It might have been best.
        """
        score, status = self._score(job), self._sweep.status(job)
        if score:
            return score.value
        curves = Curves(self._sweep.run(job).metrics_path) if status in SUCCESSES else None
        was_never_finite = curves is not None and len(curves[self._objective.monitor].values)
        return self._sign * math.inf if status == "diverged" or was_never_finite else None

    def _score(self, job: SweepJob) -> Score | None:
        if self._sweep.status(job) not in SUCCESSES:
            return None
        run = self._sweep.run(job)
        return best_monitored(run.config(), Curves(run.metrics_path))
