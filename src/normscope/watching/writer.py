"""Writing a watched run on a disk that may fail at any time. Training never waits for room."""

import logging
import os
import re
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from normscope.config.schema import WatchedConfig
from normscope.diagnosis.live import LiveDiagnosis
from normscope.errors import UserError
from normscope.loggers.console import Console
from normscope.loggers.failures import Failures
from normscope.loggers.run_logger import RunLogger
from normscope.measuring.summary import Summary
from normscope.review.figures.dashboard_views import draw_layer_views
from normscope.runs import provenance
from normscope.runs.directory import RunDirectory, new_folder
from normscope.runs.progress import Progress
from normscope.runs.task import TaskDescription

log = logging.getLogger(__name__)

FULL_DISK_ADVICE = "The run's rows wait in memory until there is room, or are lost when it ends."
_WRITING = "Writing the run"
_MOST_WAITING_TAGS = 500_000  # Over all rows. With their histograms, that is about 100 MB.
_SECONDS_BETWEEN_STATES = 1  # Replacing run.json takes longer than a small model's epoch.
_RESERVE, _RESERVED_BYTES = ".reserve", 2**14  # Given up to store how the run ended.


class RunWriter:
    """What cannot be written waits, and is tried again with the next row. No method raises."""

    def __init__(self, config: WatchedConfig, directory: Path | None, failures: Failures) -> None:
        self._config, self._failures, self._stack = config, failures, ExitStack()
        name = re.sub(r"[^\w.-]+", "_", config.name)
        default = Path("outputs", name, f"{datetime.now():%Y-%m-%d_%H-%M-%S}")
        self._folder, self._needs_new_folder = directory or default, directory is None
        self.run: RunDirectory | None = None
        self._logger: RunLogger | None = None
        self._rows: dict[int, Summary] = {}  # By step, those that are not yet written.
        self._has_news = True
        self._progress = Progress()
        self._state: dict[str, Any] = {}
        self._state_due = 0.0
        self._layer_order: Mapping[str, list[str]] = {}

    def add(self, step: int, summary: Summary) -> None:
        row = self._rows.setdefault(step, Summary({}, {}))
        row.scalars.update(summary.scalars)
        row.histograms.update(summary.histograms)
        self._progress, self._has_news = Progress(step), True

    def update_state(self, **changes: Any) -> None:
        self._state |= changes
        self._state_due = 0.0

    def set_layer_order(self, order: Mapping[str, list[str]]) -> None:
        self._layer_order = order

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
                self._logger.write_task(describe)
            self._diagnosis.update(now=True)

    def finish(self, step: int, describe: Callable[[], TaskDescription] = TaskDescription) -> None:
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
            logger.write_task(describe)
            logger.finish(self._progress, self._state["status"], self._diagnosis.conclude)

    def _catch_up(self) -> None:
        self.run = self.run or self._create()
        logger = self._logger or self._begin(self.run)
        if self._layer_order:
            logger.write_layer_order(self._layer_order)
            self._layer_order = {}
        for step in list(self._rows):
            logger.add(step, self._rows[step])
            logger.flush()
            del self._rows[step]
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
        run = self._stack.enter_context(creating)
        with suppress(OSError):
            (run.path / _RESERVE).write_bytes(bytes(_RESERVED_BYTES))
        return run

    def _begin(self, run: RunDirectory) -> RunLogger:
        logger = RunLogger(self._config, run, Console(outlives_reader=True), self._failures)
        logger.begin(Progress())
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


def _holds_a_run(folder: Path) -> bool:
    try:
        RunDirectory(folder).refuse_if_taken()
    except UserError:
        return True
    return False
