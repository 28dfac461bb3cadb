"""Diagnosing a run while it is being written, and drawing its layers for the dashboards."""

import time
from collections.abc import Callable

from normscope.diagnosis.verdict import diagnose
from normscope.loggers.dashboard import LayerViews
from normscope.loggers.run_logger import RunLogger
from normscope.runs.directory import RunDirectory

_TIME_SHARE = 0.005
_SECONDS_BETWEEN_VIEWS = 600
_SHORT_STEPS, _SHORT_SECONDS = 200, 60  # Drawing takes seconds, and a short run has few columns.


class LiveDiagnosis:
    """With no `run`, as on workers other than the chief, it does nothing."""

    def __init__(
        self,
        run: RunDirectory | None,
        logger: RunLogger,
        draw_layers: Callable[[RunDirectory], LayerViews],
    ) -> None:
        self._run, self._logger, self._draw_layers = run, logger, draw_layers
        self._due, self._views_due = 0.0, time.monotonic() + _SECONDS_BETWEEN_VIEWS

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def update(self, *, now: bool = False) -> None:
        """Tells of new findings. It reads the whole history, so a long run does it less often."""
        started = time.monotonic()
        if now or self.is_due():
            self._diagnose(announce=True)
            self._due = started + (time.monotonic() - started) / _TIME_SHARE
        if started >= self._views_due:
            self._views_due = started + _SECONDS_BETWEEN_VIEWS
            self._draw()

    def conclude(self) -> None:
        """The logger prints these findings when it closes."""
        self._diagnose(announce=False)
        if self._run and not _is_short(self._run):
            self._draw()

    def _draw(self) -> None:
        run = self._run
        if run:
            self._logger.write_layer_views(lambda: self._draw_layers(run))

    def _diagnose(self, *, announce: bool) -> None:
        if self._run:
            with self._logger.warning_on_failure("The diagnosis"):
                self._logger.write_findings(diagnose(self._run), announce=announce)


def _is_short(run: RunDirectory) -> bool:
    state = run.state()
    return bool(state["step"] < _SHORT_STEPS and state["seconds"] < _SHORT_SECONDS)
