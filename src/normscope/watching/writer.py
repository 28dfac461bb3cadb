"""Writing a watched run on a disk that may fail at any time. Training never waits for room."""

import json
import logging
import os
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import keras

from normscope.config.schema import WatchedConfig
from normscope.diagnosis.live import LiveDiagnosis
from normscope.errors import UserError
from normscope.files import append_bytes, write_text
from normscope.interface import Arrays
from normscope.loggers.console import Console, short_path
from normscope.loggers.failures import Failures
from normscope.loggers.run_logger import RunLogger
from normscope.measuring.summary import Summary
from normscope.review.figures.dashboard_views import draw_layer_views
from normscope.runs import provenance
from normscope.runs.directory import RunDirectory, new_folder
from normscope.runs.metrics import read_rows, to_json
from normscope.runs.probe_batch import write_probe_batch
from normscope.runs.progress import Progress
from normscope.runs.task import TaskDescription, stored_task
from normscope.watching.destination import Place
from normscope.watching.renaming import Renaming
from normscope.watching.result import Result
from normscope.watching.resuming import POINTS_FILE, ResumePoint, stored_points

log = logging.getLogger(__name__)

FULL_DISK_ADVICE = "The run's rows wait in memory until there is room, or are lost when it ends."
_WRITING = "Writing the run"
_MOST_WAITING_TAGS = 500_000  # Over all rows. With their histograms, that is about 100 MB.
_SECONDS_BETWEEN_STATES = 1  # Replacing run.json takes longer than a small model's epoch.
_REPLACED = "metrics.replaced.jsonl"
_RESERVE, _RESERVED_BYTES = ".reserve", 2**14  # Given up to store how the run ended.


class RunWriter:
    """What cannot be written waits, and is tried again with the next row. No method raises."""

    def __init__(
        self, config: WatchedConfig, place: Place, model: keras.Layer, failures: Failures
    ) -> None:
        self._config, self._failures, self._stack = config, failures, ExitStack()
        self._folder, self._needs_new_folder, self._resumed = place
        self.run: RunDirectory | None = None
        self._logger: RunLogger | None = None
        self._rows: dict[int, Summary] = {}  # By step, those that are not yet written.
        self._has_news = True
        self._points: list[ResumePoint] = []  # Likewise.
        self._progress = Progress(self._resumed.step if self._resumed else 0)
        self._earlier_task = (
            stored_task(RunDirectory(self._folder)) if self._resumed else TaskDescription()
        )
        self.renamed = Renaming(model, self._earlier_task)
        self._state: dict[str, Any] = {}
        self._state_due = 0.0
        self._layer_order: Mapping[str, list[str]] = {}

    @property
    def continues_a_run(self) -> bool:
        return self._resumed is not None

    def add(self, step: int, summary: Summary) -> None:
        row = self._rows.setdefault(step, Summary({}, {}))
        row.scalars.update(self.renamed.tags(summary.scalars))
        row.histograms.update(self.renamed.tags(summary.histograms))
        self._progress, self._has_news = Progress(step), True

    def add_point(self, point: ResumePoint) -> None:
        self._points.append(point)
        self._has_news = True

    def keep_probe_batch(self, inputs: Arrays, activations: Arrays) -> None:
        if self.run:
            with self._failures.tolerated(_WRITING):
                write_probe_batch(self.run, inputs, activations)

    def update_state(self, **changes: Any) -> None:
        self._state |= changes
        self._state_due = 0.0

    def set_layer_order(self, order: Mapping[str, list[str]]) -> None:
        self._layer_order = {key: list(map(self.renamed, names)) for key, names in order.items()}

    def flush(self) -> None:
        if self._has_news:
            self._has_news = False
            with self._failures.tolerated(_WRITING):
                self._catch_up()
            self._thin_out()

    def is_diagnosis_due(self) -> bool:
        return self._logger is not None and self._diagnosis.is_due()

    def diagnose(self, describe: Callable[[], TaskDescription], *, is_new: bool) -> None:
        """`is_new` says whether the task's description has changed, which takes time to make."""
        self._state_due = 0.0  # The diagnosis reads it.
        self.flush()
        if self.run and self._logger and not self._rows:
            if is_new or not os.path.exists(self.run.path / "task.json"):  # noqa: PTH110
                self._logger.write_task(lambda: self._whole_task(describe()))
            self._diagnosis.update(now=True)

    def finish(
        self,
        step: int,
        describe: Callable[[], TaskDescription] = TaskDescription,
        result: Result | None = None,
    ) -> None:
        """The status is the last one that `update_state` was given."""
        self._progress, self._has_news = Progress(step), True
        self.flush()
        with self._failures.tolerated(_WRITING), self._stack:
            if self.run is None:
                return
            (self.run.path / _RESERVE).unlink(missing_ok=True)
            if self._rows:
                self._state["lost_rows"] = f"its rows from step {min(self._rows)} on, unwritten"
            logger = self._logger or self._begin(self.run)
            self.run.update_state(**self._state)
            logger.write_task(lambda: self._whole_task(describe()))
            if result:
                logger.set_result(result.step, self.renamed.tags(result.metrics))
            logger.finish(self._progress, self._state["status"], self._diagnosis.conclude)

    def _catch_up(self) -> None:
        self.run = self.run or (self._reopen() if self._resumed else self._create())
        logger = self._logger or self._begin(self.run)
        if self._layer_order:
            logger.write_layer_order(self._layer_order)
            self._layer_order = {}
        for step in list(self._rows):
            logger.add(step, self._rows[step])
            logger.flush()
            del self._rows[step]
        if self._points:  # After the rows, so that no point is ahead of them.
            append_bytes(self.run.path / POINTS_FILE, _lines(self._points).encode())
            self._points = []
        if time.monotonic() >= self._state_due:
            logger.write_state(self._progress, **self._state)
            self._state_due = time.monotonic() + _SECONDS_BETWEEN_STATES

    def _create(self) -> RunDirectory:
        """A folder that has been taken since `watch` checked it gets a numbered sibling."""
        wanted = self._folder = self._folder.absolute()
        is_taken = not self._needs_new_folder and _holds_a_run(wanted)
        if self._needs_new_folder or is_taken:
            self._folder, self._needs_new_folder = new_folder(wanted), False
        if is_taken:
            log.warning("%s holds a run by now, so this one goes to %s.", wanted, self._folder)
        config, versions = self._config.model_dump(), provenance.versions()
        creating = RunDirectory.create(self._folder, config, watched=True, versions=versions)
        return self._stack.enter_context(creating)

    def _reopen(self) -> RunDirectory:
        return self._stack.enter_context(RunDirectory.reopen(self._folder))

    def _rewind(self, run: RunDirectory, step: int, console: Console) -> None:
        """Sets aside what an earlier launch logged after `step`, which is about to be redone."""
        rows = list(
            read_rows(run.metrics_path, parse=lambda logged: logged > step, resumed_at=step)
        )
        later = [{"step": row.step} | row.scalars for row in rows if row.step > step]
        message = f"Continuing {short_path(run.path)} after step {step}."
        if later:
            lines = "".join(json.dumps(to_json(row)) + "\n" for row in later)
            append_bytes(run.path / _REPLACED, lines.encode())
            message += f" Its rows from there to step {later[-1]['step']} move to {_REPLACED}."
        newest, every = max((row.step for row in rows), default=0), self._config.collections.every
        if step // every > newest // every:
            message += f" It ended before it could log the steps from {newest + 1} to {step}."
        kept = [point for point in stored_points(run.path) if point.step <= step]
        write_text(run.path / POINTS_FILE, _lines(kept))
        run.update_state(stopped_early=False, result_step=None)
        console.say(message)

    def _whole_task(self, task: TaskDescription) -> TaskDescription:
        """Only the first launch saw the outputs of the untrained model."""
        task, earlier = self.renamed.task(task), self._earlier_task
        for name in task.terms.keys() & earlier.terms.keys():
            task.terms[name].outputs = earlier.terms[name].outputs
        task.inputs, task.terms = task.inputs or earlier.inputs, task.terms or earlier.terms
        task.output_layers = task.output_layers or earlier.output_layers
        return task

    def _begin(self, run: RunDirectory) -> RunLogger:
        console, step = Console(outlives_reader=True), self._resumed.step if self._resumed else 0
        with suppress(OSError):
            (run.path / _RESERVE).write_bytes(bytes(_RESERVED_BYTES))
        if self._resumed:
            self._rewind(run, step, console)
        logger = RunLogger(self._config, run, console, self._failures)
        logger.begin(Progress(step))
        self._logger = self._stack.enter_context(logger)
        self._diagnosis = LiveDiagnosis(run, logger, draw_layer_views)
        logger.open_dashboards()
        return logger

    def _thin_out(self) -> None:
        """Drops every other waiting row, before they take the memory that training needs."""
        if sum(len(row.scalars) for row in self._rows.values()) > _MOST_WAITING_TAGS:
            for step in list(self._rows)[1:-1:2]:
                del self._rows[step]
            self._state["lost_rows"] = f"some rows before step {max(self._rows)}, unwritten"


def _lines(points: list[ResumePoint]) -> str:
    return "".join(point.model_dump_json(exclude_defaults=True) + "\n" for point in points)


def _holds_a_run(folder: Path) -> bool:
    try:
        RunDirectory(folder).refuse_if_taken()
    except UserError:
        return True
    return False
