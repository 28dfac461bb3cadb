"""A run's scalars, pictures and findings in Weights & Biases."""

import io
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from normscope.config.schema import LoggedConfig
from normscope.interface import Array, Sample
from normscope.loggers.dashboard import LayerViews
from normscope.loggers.wandb_client import WandbClient
from normscope.loggers.wandb_verdict import COLUMNS, FINDINGS_TABLE, findings_rows, verdict_summary
from normscope.measuring.summary import Histogram
from normscope.runs.directory import RunDirectory, Status
from normscope.runs.findings import Finding
from normscope.runs.metrics import read_rows
from normscope.runs.repairs import stored_repair


class WandbLogger:
    """Rows carry the training step as `step`, because W&B renumbers its own after a resume.

    Samples show the data itself, so they are sent only if it `is_public`, or on request.
    """

    def __init__(self, config: LoggedConfig, run: RunDirectory, *, is_public: bool = False) -> None:
        self._directory, self._folder = run, run.path / "wandb"
        self._sends_samples = is_public or config.logger.wandb.send_samples
        self._has_withheld_samples = False
        run_id = run.state().get("wandb_id") or secrets.token_hex(6)
        run.update_state(wandb_id=run_id)
        logged = read_rows(run.metrics_path, parse=lambda step: False)
        newest = max((row.step for row in logged), default=-1)
        # Steps past the history are about to be redone.
        self._last_step = min(self._step_known_to_be_sent(), newest)
        self._note_sent(self._last_step)
        self._client = WandbClient(config, run, run_id, run.path)
        self._wandb, self._run = self._client.wandb, self._client.run
        if self._client.is_online and self._run.id != run_id:  # `wandb agent` chooses its own.
            run.update_state(wandb_id=self._run.id)
        self._run.define_metric("step", hidden=True)
        self._run.define_metric("*", step_metric="step")
        for row in read_rows(run.metrics_path, parse=lambda step: step > self._last_step):
            if row.step > self._last_step:
                self.write(row.step, row.scalars, {})

    def write(
        self, step: int, scalars: Mapping[str, float], histograms: Mapping[str, Histogram]
    ) -> None:
        drawn = {tag: self._wandb.Histogram(np_histogram=h) for tag, h in histograms.items()}
        self._run.log({"step": step, **scalars, **drawn})
        self._last_step = step

    def write_samples(self, step: int, prefix: str, samples: Sequence[Sample]) -> None:
        if not self._sends_samples:  # Not offline either, since that record is there to be synced.
            self._has_withheld_samples = True
            return
        columns = list(samples[0].fields)
        rows: list[list[Any]] = [[sample.fields[name] for name in columns] for sample in samples]
        if any(sample.is_wrong is not None for sample in samples):
            columns.append("wrong")
            rows = [[*row, sample.is_wrong] for sample, row in zip(samples, rows, strict=True)]
        row: dict[str, Any] = {"step": step}
        if all(sample.picture is not None for sample in samples):
            row[f"samples/{prefix}"] = [self._wandb.Image(p) for p in _of_one_size(samples)]
            columns = ["picture", *columns]
            rows = [[self._wandb.Image(s.picture), *r] for s, r in zip(samples, rows, strict=True)]
        row[f"predictions/{prefix}"] = self._wandb.Table(columns=columns, data=rows)
        self._run.log(row)

    def write_findings(self, step: int, findings: Sequence[Finding]) -> None:
        repair = stored_repair(self._directory)
        self._run.summary.update(verdict_summary(self._directory, findings, repair))
        table = self._wandb.Table(list(COLUMNS), findings_rows(findings, repair))
        self._run.log({"step": step, FINDINGS_TABLE: table})

    def write_layer_views(self, step: int, draw: Callable[[], LayerViews]) -> None:
        """W&B lays the line charts of a sweep's runs over each other by itself."""
        views, row = draw(), dict[str, Any](step=step)
        for collection, picture in views.maps.items():
            row[f"layers/{collection}"] = self._wandb.Image(Image.open(io.BytesIO(picture)))
        for collection, layers in views.depths.items():
            table = self._wandb.Table(["depth", "layer", collection], list(map(list, layers)))
            row[f"layers/{collection}_by_depth"] = self._wandb.plot.line(
                table, "depth", collection, title=f"{collection} against depth"
            )
        self._run.log(row)

    def write_result(self, metrics: Mapping[str, float | None]) -> None:
        self._run.summary.update(dict(metrics))

    def close(self, status: Status) -> list[str]:
        self._run.summary["status"] = status
        if self._client.finish(status):
            self._note_sent(self._last_step)
        hints = self._client.hints()
        if self._has_withheld_samples:
            hints.append("W&B gets samples of your data only with logger.wandb.send_samples=true.")
        return hints

    def _step_known_to_be_sent(self) -> int:
        """A killed client loses rows, so only a launch that closed vouches for what it logged."""
        sent = self._directory.state().get("wandb_sent")
        return sent["step"] if sent and self._bytes_on_disk() >= sent["bytes"] else -1

    def _note_sent(self, step: int) -> None:
        self._directory.update_state(wandb_sent={"step": step, "bytes": self._bytes_on_disk()})

    def _bytes_on_disk(self) -> int:
        """Of the client's own files. If there are fewer later, some were removed or cut short."""
        return sum(path.stat().st_size for path in self._folder.glob("*run-*/*.wandb"))


def _of_one_size(samples: Sequence[Sample]) -> list[Array]:
    """Padded with white. Captions differ in length, and W&B garbles a row of unequal pictures."""
    pictures = [sample.picture for sample in samples if sample.picture is not None]
    size = np.max([picture.shape for picture in pictures], axis=0)
    return [np.pad(p, [(0, n) for n in size - p.shape], constant_values=255) for p in pictures]
