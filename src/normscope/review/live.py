"""Diagnosing a run while it is being written, and drawing its layers for the dashboards."""

import time

from normscope.loggers.dashboard import LayerViews
from normscope.loggers.run_logger import RunLogger
from normscope.review.diagnosis import diagnose
from normscope.runs.directory import RunDirectory

_TIME_SHARE = 0.005
_SECONDS_BETWEEN_VIEWS = 600


class LiveDiagnosis:
    """With no `run`, as on workers other than the chief, it does nothing."""

    def __init__(self, run: RunDirectory | None, logger: RunLogger) -> None:
        self._run, self._logger = run, logger
        self._due, self._views_due = 0.0, time.monotonic() + _SECONDS_BETWEEN_VIEWS

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def update(self, *, now: bool = False) -> None:
        """Tells of new findings. It reads the whole history, so a long run does it less often."""
        started = time.monotonic()
        if now or self.is_due():
            self._diagnose(has_ended=False)
            self._due = started + (time.monotonic() - started) / _TIME_SHARE
        if started >= self._views_due:
            self._views_due = started + _SECONDS_BETWEEN_VIEWS
            self._draw()

    def conclude(self) -> None:
        """The logger prints these findings when it closes."""
        self._diagnose(has_ended=True)
        self._draw()

    def _draw(self) -> None:
        run = self._run
        if run:
            self._logger.write_layer_views(lambda: layer_views(run))

    def _diagnose(self, *, has_ended: bool) -> None:
        if self._run:
            with self._logger.warning_on_failure("The diagnosis"):
                findings = diagnose(self._run, has_ended=has_ended)
                self._logger.write_findings(findings, announce=not has_ended)


def layer_views(run: RunDirectory) -> LayerViews:
    # Imported here, so that only a run that logs to W&B pays for matplotlib.
    from normscope.review.figures.dashboard_views import draw_layer_views

    return draw_layer_views(run)
