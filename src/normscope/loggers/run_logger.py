"""Writing a run, from `begin` to `finish`, for `train` and `watch` alike.

Writing to its directory must succeed. A dashboard may fail, and then there is a warning.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from normscope.config.schema import LoggedConfig
from normscope.files import full_disk_reason, write_json, write_text
from normscope.interface import Sample
from normscope.loggers.console import Console
from normscope.loggers.dashboard import Dashboard, LayerViews
from normscope.loggers.failures import Failures
from normscope.loggers.verdict import FindingsPrinter
from normscope.measuring.summary import Summary
from normscope.runs.batch_advice import ADVICE_TAGS, batch_advice
from normscope.runs.directory import RunDirectory, Status
from normscope.runs.examples import forget_examples_after
from normscope.runs.findings import Finding, write_findings
from normscope.runs.metrics import MetricsFile, read_rows, to_json
from normscope.runs.progress import Progress
from normscope.runs.samples import WORST, forget_test, write_samples
from normscope.runs.tags import EXAMPLES_SEEN
from normscope.runs.task import TaskDescription, write_task

DESCRIBING, SCORING_EXAMPLES = "Describing the task", "Scoring single examples"


class RunLogger:
    """Gathers a step's tags into one row. With no `run`, as on other workers, it writes nothing."""

    def __init__(
        self,
        config: LoggedConfig,
        run: RunDirectory | None,
        console: Console,
        failures: Failures | None = None,
    ) -> None:
        self._config, self._run, self._console = config, run, console
        self._dashboards: dict[str, Dashboard] = {}
        self._unopened: dict[str, Callable[[], Dashboard]] = {}
        self._failures = failures or Failures()
        self._step, self._row = 0, Summary({}, {})
        self._written_step = 0
        self._started = time.monotonic()
        self._earlier_seconds = 0.0
        self._findings: list[Finding] = []
        self._result: dict[str, float | None] = {}
        self._printer = FindingsPrinter(console)
        self.examples_at: Callable[[int], float | None] = lambda step: None
        self.is_data_public = False
        self.metrics: dict[str, float] = {}  # The last value of each eval/ and test/ tag.
        self._noise: dict[str, float] = {}  # The last value of each of the ADVICE_TAGS.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if full_disk_reason(error):
            self._close_wandb_with_gaps("failed")
        self._close_dashboards("failed")  # After `finish` there is none left.

    def begin(
        self,
        progress: Progress,
        fingerprint: str | None = None,
        data: dict[str, Any] | None = None,
        graph: Any = None,
    ) -> None:
        """Opens the logs at `progress.step`, dropping what an earlier launch wrote after it.

        The dashboards open when they are first needed, or with `open_dashboards`.
        """
        run = self._run
        if run is None:
            return
        state = run.state()
        self._written_step = progress.step
        self._earlier_seconds = state.get("seconds", 0.0)
        self._file = MetricsFile(run.metrics_path, progress.step)
        lost_rows = "; ".join(self._file.damage) or None
        run.update_state(status="running", logged_rows=self._file.rows, lost_rows=lost_rows)
        for row in read_rows(run.metrics_path, prefix="eval/"):
            self._note_metrics({k: v for k, v in row.scalars.items() if not k.startswith("test/")})
        run.write_config(self._config.model_dump())
        if data:
            run.write_data(data)
        self.write_state(
            progress, status="running", fingerprint=fingerprint, error=None, fault=None
        )
        write_findings(run, [])
        forget_examples_after(run, progress.step)
        forget_test(run)
        self._unopened = {
            name: partial(self._open, name, run, progress.step, graph)
            for name in self._config.logger.dashboards
        }

    def open_dashboards(self) -> None:
        """Takes a second or more, mostly for W&B's client. After a full disk, it tries again."""
        for name in list(self._unopened):
            open_dashboard = self._unopened.pop(name)
            try:
                self._dashboards[name] = open_dashboard()
            except Exception as error:
                self._failures.note(name, error)
                if full_disk_reason(error):
                    self._unopened[name] = open_dashboard

    def add(self, step: int, summary: Summary) -> None:
        self._step = step
        examples = self.examples_at(step) if step > self._written_step else None  # Once a step.
        given = summary.scalars | ({EXAMPLES_SEEN: examples} if examples else {})
        with np.errstate(over="ignore"):  # TensorBoard keeps float32, so all logs do.
            values = np.fromiter(given.values(), float).astype(np.float32).tolist()
        scalars = dict(zip(given, values, strict=True))
        self._row.scalars.update(scalars)
        self._row.histograms.update(summary.histograms)
        self._note_metrics(scalars)
        self._noise |= {tag: scalars[tag] for tag in ADVICE_TAGS if tag in scalars}

    def write_samples(
        self, step: int, prefix: str, draw: Callable[[], Sequence[Sample]], weights_step: int
    ) -> None:
        """The test is logged at the last step, but takes the weights of the best."""
        if self._run is None:
            return
        with self.warning_on_failure("drawing samples"):
            samples = draw()
            if samples:
                self._to_dashboards(lambda board: board.write_samples(step, prefix, samples))
                write_samples(self._run, weights_step, prefix, samples)

    def write_worst(self, draw: Callable[[], Sequence[Sample]], weights_step: int) -> None:
        """The test examples of highest loss. No dashboard gets them."""
        if self._run:
            with self.warning_on_failure("drawing samples"):
                if samples := draw():
                    write_samples(self._run, weights_step, WORST, samples)

    def write_layer_views(self, draw: Callable[[], LayerViews]) -> None:
        self._to_dashboards(lambda dashboard: dashboard.write_layer_views(self._step, draw))

    def write_layer_order(self, order: Mapping[str, list[str]]) -> None:
        if self._run and any(order.values()):
            write_json(self._run.path / "layers.json", order)

    def write_task(self, describe: Callable[[], TaskDescription]) -> None:
        if self._run:
            with self.describing_the_task():
                write_task(self._run, describe())

    def describing_the_task(self) -> AbstractContextManager[None]:
        """That calls the user's loss on made-up outputs, which must never stop their training."""
        return self.warning_on_failure(DESCRIBING)

    def write_skipped(self, paths: Sequence[Path]) -> None:
        """Bad files that were met after the start, with those of earlier launches."""
        if self._run and paths:
            file = self._run.path / "skipped_later.txt"
            earlier = file.read_text("utf-8").splitlines() if file.exists() else []
            write_text(file, "\n".join(sorted({*earlier, *map(str, paths)})) + "\n")

    def write_predictions(self, make: Callable[[], Mapping[str, str]]) -> None:
        """A failure to `make` the files must not cost the run its scores."""
        if self._run:
            files: Mapping[str, str] = {}
            with self.warning_on_failure("Making the files of predictions/"):
                files = make()
            for name, text in files.items():
                write_text(self._run.path / "predictions" / name, text)

    def add_lead_up(self, summaries: Mapping[int, Summary]) -> None:
        """Writes the steps between the last row and the one that is being gathered."""
        last, gathered, self._row = self._step, self._row, Summary({}, {})
        for step, summary in summaries.items():
            if step > self._written_step:
                self.add(step, summary)
                if step < last:
                    self.flush()
        self.add(last, gathered)

    def write_findings(self, findings: Sequence[Finding], *, announce: bool) -> None:
        """Takes all findings so far. With `announce` the run goes on, and new ones are shown."""
        if self._run is None:
            return
        earlier, self._findings = self._findings, list(findings)
        write_findings(self._run, findings)
        if announce:
            self._printer.warnings(findings)
        if self._findings != earlier or not announce:
            self._to_dashboards(lambda dashboard: dashboard.write_findings(self._step, findings))

    def flush(self) -> None:
        row, self._row = self._row, Summary({}, {})
        if not (self._run and row.scalars):
            return
        self.open_dashboards()  # They catch up from the file, so later would log this twice.
        scalars = dict(sorted(row.scalars.items()))
        self._file.write(self._step, scalars)
        self._written_step = self._step
        for name, dashboard in self._dashboards.items():
            with self.warning_on_failure(name):
                dashboard.write(self._step, scalars, row.histograms)

    def sync(self) -> None:
        """Puts the rows that were flushed on disk."""
        if self._run:
            self._file.sync()

    def write_state(self, progress: Progress, **changes: Any) -> None:
        if self._run:
            self._run.update_state(
                step=progress.step,
                best_step=progress.best_step,
                logged_rows=self._file.rows,
                seconds=round(self._earlier_seconds + time.monotonic() - self._started, 1),
                metrics={tag: to_json(value) for tag, value in self.metrics.items()},
                **changes,
            )

    def set_result(self, step: int, metrics: Mapping[str, float]) -> None:
        """Before `finish`: the scores of the weights of `step` replace the last ones logged."""
        if self._run:
            self._result = {**dict.fromkeys(self.metrics), **metrics, "result_step": step}
            self.metrics = dict(metrics)
            self._run.update_state(result_step=step)

    def finish(self, progress: Progress, status: Status, diagnose: Callable[[], None]) -> None:
        """Ends the run: its last row, its status, its findings, the dashboards and the console."""
        if self._run:
            self.flush()
            self.write_state(progress, status=status)
            if self._failures.met_full_disk and self._close_wandb_with_gaps(status):
                self._unopened["wandb"] = partial(self._open, "wandb", self._run, self._step, None)
            diagnose()
            if self._result:
                self._to_dashboards(lambda dashboard: dashboard.write_result(self._result))
            hints = self._close_dashboards(status)
            self._failures.tell_postponed()
            self._console.results(self.metrics, self._config)
            self._printer.verdict(self._run, self._findings)
            self._printer.ranking(self._run)
            if status != "diverged" and (advice := batch_advice(self._noise)):
                self._console.say(advice)
            self._console.closing(self._run, self._config.trainer.monitor, self.metrics, hints)

    def _to_dashboards(self, write: Callable[[Dashboard], None]) -> None:
        self.open_dashboards()
        for name, dashboard in self._dashboards.items():
            with self.warning_on_failure(name):
                write(dashboard)

    def _open(self, name: str, run: RunDirectory, last_step: int, graph: Any) -> Dashboard:
        # Imported here, so that a run pays only for the dashboards it uses.
        if name == "tensorboard":
            from normscope.loggers.tensorboard import TensorBoardLogger

            return TensorBoardLogger(self._config, run, last_step, graph)
        from normscope.loggers.wandb import WandbLogger

        return WandbLogger(self._config, run, is_public=self.is_data_public)

    def _close_dashboards(self, status: Status) -> list[str]:
        self.open_dashboards()  # They also show a run that ended before its first row.
        self._unopened, hints = {}, []
        while self._dashboards:
            name = next(iter(self._dashboards))
            with self.warning_on_failure(name):
                hints += self._dashboards.pop(name).close(status)
        return hints

    def _close_wandb_with_gaps(self, status: Status) -> bool:
        """After a full disk its client records no more, in silence. The next sends all rows."""
        dashboard = self._dashboards.pop("wandb", None)
        if dashboard and self._run:
            with self.warning_on_failure("wandb"):
                dashboard.close(status)
                self._run.update_state(wandb_sent=None)
        return dashboard is not None

    def _note_metrics(self, scalars: Mapping[str, float]) -> None:
        self.metrics |= {k: v for k, v in scalars.items() if k.startswith(("eval/", "test/"))}

    def warning_on_failure(self, name: str) -> AbstractContextManager[None]:
        """Warns of the first failure of `name`. Later writes are still tried."""
        return self._failures.tolerated(name)


def state_after(error: BaseException) -> dict[str, str]:
    """What run.json says of a run that an exception has ended."""
    if isinstance(error, KeyboardInterrupt | SystemExit):
        return {"status": "interrupted"}
    return {"status": "failed", "error": f"{type(error).__name__}: {error}"}
