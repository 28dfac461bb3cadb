"""An Optuna search on the best value of `trainer.monitor`, by `ask` and `tell`.

The sampler is seeded, so a resumed search asks for the same trials again, is told their recorded
results, and goes on as if it had never stopped. Where it asks for another trial, as it may if
another version of Optuna began the search, it learns of the recorded one instead.
"""

import logging
import math
import warnings
from collections.abc import Sequence
from typing import Any

import optuna
import yaml
from hydra.utils import get_object
from optuna.trial import TrialState

from normscope.config.overrides import key_of, merged
from normscope.config.schema import TrainerConfig
from normscope.diagnosis.curves import Curves
from normscope.files import write_text
from normscope.loggers.console import Console, short_path
from normscope.review.entries import Score, best_monitored
from normscope.runs.sweep import SweepDirectory, SweepJob
from normscope.sweeps.launching import Launcher
from normscope.sweeps.space import Space
from normscope.sweeps.studies import distribution_of, grid_points, open_study, params_in


class Search:
    def __init__(
        self, sweep: SweepDirectory, space: Space, launcher: Launcher, objective: TrainerConfig
    ) -> None:
        self._sweep, self._space, self._launcher = sweep, space, launcher
        self._objective, self._settings = objective, space.hydra_config.hydra.sweeper
        self._sign = -1 if objective.monitor_mode == "max" else 1
        swept = [a for a in space.overrides if key_of(a) in space.swept_keys]
        self._distributions = {a.partition("=")[0]: distribution_of(a) for a in swept}

    def run(self) -> bool:
        """Returns whether all trials were asked for."""
        optuna.logging.set_verbosity(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            study, number, total = self._study()
            recorded = len(self._sweep.plan().jobs)
            while number < total and not self._launcher.is_stopping():
                numbers = range(number, min(number + self._settings.n_jobs, total))
                trials = [self._ask(study) for _ in numbers]
                jobs = [self._job(n, trial) for n, trial in zip(numbers, trials, strict=True)]
                self._launcher([job for job in jobs if job.number >= recorded])
                if self._launcher.is_stopping():
                    return False
                for trial, job in zip(trials, jobs, strict=True):
                    self._tell(study, trial, job)
                number = numbers.stop
        return number >= total

    def report_best(self) -> None:
        jobs = self._sweep.plan().jobs
        best = min(jobs, key=lambda job: self._sign * self._value(job), default=None)
        score = self._score(best) if best else None
        if best is None or score is None:
            Console().say(f"No trial finished with a value of {self._objective.monitor}.")
            return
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

    def _study(self) -> tuple[optuna.Study, int, int]:
        """The study, the number of the first trial to ask for, and the number of trials."""
        plan, total = self._sweep.plan(), self._settings.n_trials
        is_grid = self._settings.sampler["_target_"].endswith(".GridSampler")
        # A stored study goes on from where it was, and a grid with the points that are left.
        known = plan.jobs if self._settings.storage or is_grid else []
        direction = "maximize" if self._sign < 0 else "minimize"
        study = open_study(self._settings, direction, plan.group, seed_offset=len(known))
        if not self._launcher.is_stopping():
            self._catch_up(study, known)
        if is_grid:
            done = [params_in(job.overrides, self._distributions) for job in known]
            left = [point for point in grid_points(self._distributions) if point not in done]
            total = min(total, len(known) + len(left))
            queued = len(study.get_trials(deepcopy=False, states=[TrialState.WAITING]))
            for point in left[queued : max(total - len(known), 0)]:
                study.enqueue_trial(point)
        return study, len(known), total

    def _catch_up(self, study: optuna.Study, jobs: Sequence[SweepJob]) -> None:
        """Gives the study the results of these jobs that it does not have yet."""
        trials = study.get_trials(deepcopy=False, states=[TrialState.RUNNING, TrialState.COMPLETE])
        for job in jobs:
            trial = next((t for t in trials if self._overrides(t.params) == job.overrides), None)
            if trial is None:
                self._add(study, job, self._distributions)
                continue
            trials.remove(trial)
            if trial.state == TrialState.RUNNING:
                study.tell(trial.number, self._value(job))

    def _ask(self, study: optuna.Study) -> optuna.Trial:
        trial = study.ask(self._distributions)
        if self._settings.custom_search_space:
            get_object(self._settings.custom_search_space)(self._space.hydra_config, trial)
        return trial

    def _tell(self, study: optuna.Study, trial: optuna.Trial, job: SweepJob) -> None:
        if self._overrides(trial.params) == job.overrides:
            study.tell(trial, self._value(job))
        else:
            study.tell(trial, state=TrialState.FAIL)
            self._add(study, job, trial.distributions)

    def _add(self, study: optuna.Study, job: SweepJob, distributions: dict[str, Any]) -> None:
        params = params_in(job.overrides, distributions)
        own = {key: distributions[key] for key in params}
        study.add_trial(
            optuna.create_trial(params=params, distributions=own, value=self._value(job))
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

    def _value(self, job: SweepJob) -> float:
        """A trial that did not finish is the worst, so the search avoids it."""
        score = self._score(job)
        return score.value if score else self._sign * math.inf

    def _score(self, job: SweepJob) -> Score | None:
        if self._sweep.status(job) != "finished":
            return None
        run = self._sweep.run(job)
        return best_monitored(run.config(), Curves(run.metrics_path))
