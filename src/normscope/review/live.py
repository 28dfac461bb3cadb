"""Diagnosing a run while it is being written."""

import time

from normscope.loggers.run_logger import RunLogger
from normscope.review.diagnosis import diagnose
from normscope.runs.directory import RunDirectory

_TIME_SHARE = 0.005


class LiveDiagnosis:
    """With no `run`, as on workers other than the chief, it does nothing."""

    def __init__(self, run: RunDirectory | None, logger: RunLogger) -> None:
        self._run, self._logger = run, logger
        self._due = 0.0

    def update(self, *, now: bool = False) -> None:
        """Tells of new findings. It reads the whole history, so a long run does it less often."""
        started = time.monotonic()
        if now or started >= self._due:
            self._diagnose(announce=True)
            self._due = started + (time.monotonic() - started) / _TIME_SHARE

    def conclude(self) -> None:
        """The logger prints these findings when it closes."""
        self._diagnose(announce=False)

    def _diagnose(self, *, announce: bool) -> None:
        if self._run:
            with self._logger.warning_on_failure("The diagnosis"):
                self._logger.write_findings(diagnose(self._run), announce=announce)
