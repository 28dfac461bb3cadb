"""A scratch log folder that shows runs to TensorBoard under readable names. No run is changed."""

import io
import logging
import re
from collections.abc import Sequence
from contextlib import redirect_stderr, suppress
from pathlib import Path
from typing import Any

from tensorboard import default, program
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import summary_v2 as hparams

from normscope.diagnosis.curves import Curves
from normscope.errors import UserError
from normscope.internals.tensorboard import keep_from_importing_tensorflow
from normscope.loggers.events import EventFile, as_hparams, findings_summary, hparams_summary
from normscope.review.entries import RunEntry, read_entry
from normscope.review.loaded_run import LoadedRun
from normscope.review.plugin import LayersLoader
from normscope.review.report import Report
from normscope.runs.directory import RunDirectory
from normscope.runs.findings import stored_findings
from normscope.runs.metrics import read_rows
from normscope.runs.repairs import Repair, stored_repair

_MOST_METRICS = 12


class View:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._names: dict[Path, Path] = {}
        self._repairs: dict[Path, Repair] = {}

    def add(self, runs: Sequence[RunDirectory]) -> None:
        """Shows the runs, the event files and the repairs that are new."""
        if any(run.path not in self._names for run in runs):
            is_first = not self._names
            entries = [read_entry(r, Curves(r.metrics_path) if is_first else None) for r in runs]
            keys = Report([], list(map(LoadedRun, entries))).chosen
            for run, entry in zip(runs, entries, strict=True):
                if run.path not in self._names:
                    # A folder with an event file is a run, so the first carries what describes all.
                    self._open(run, entry, None if self._names else _description(entries, keys))
        for run in runs:
            for events in run.tensorboard.glob("*"):
                link = self._names[run.path] / events.name
                if not link.is_symlink():
                    link.symlink_to(events)
            with suppress(UserError):
                self._add_repair(run)

    def _add_repair(self, run: RunDirectory) -> None:
        """The run's own event files end before it."""
        repair = stored_repair(run)
        if repair and repair != self._repairs.get(run.path):
            self._repairs[run.path] = repair
            summary = findings_summary(run, stored_findings(run))
            EventFile(self._names[run.path]).write(repair.run_steps, summary=summary)

    def _open(self, run: RunDirectory, entry: RunEntry, description: Any) -> None:
        name = re.sub(r"[^\w .,=+()\[\]-]", "_", entry.label.replace(": ", " "))
        folder = self.folder / name[:100]
        while folder.exists():
            folder = folder.with_name(f"{folder.name}_")
        self._names[run.path] = folder
        # TensorBoard keeps a tag's first description, and this file sorts before the run's own.
        described = hparams.hparams_pb(as_hparams(entry.settings), folder.name)
        logs_itself = "tensorboard" in entry.settings.get("logger.dashboards", ())
        file = EventFile(folder)
        file.write(0, summary=hparams_summary(described))
        if description:
            file.write(0, summary=description)
        if not (logs_itself or run.tensorboard.is_dir()):
            for row in read_rows(run.metrics_path):
                values = [Summary.Value(tag=t, simple_value=v) for t, v in row.scalars.items()]
                file.write(row.step, summary=Summary(value=values))
        file.path.rename(folder / "events.out.tfevents.0")


def _description(entries: Sequence[RunEntry], keys: Sequence[str]) -> Any:
    """Left alone, HParams lists hundreds of equal settings, and every norm as a metric."""
    leading = [tag.removeprefix("best ") for entry in entries for tag in entry.headline_metrics]
    tags = list(dict.fromkeys([*leading, "losses/total"]))[:_MOST_METRICS]
    columns = []
    for key in keys or ["name", "seed"]:
        values = {as_hparams(e.settings)[key] for e in entries if key in e.settings}
        kinds = {float if type(value) is int else type(value) for value in values}
        if kinds == {float}:
            values = set(map(float, values))
        columns.append(hparams.HParam(key, hparams.Discrete(values) if len(kinds) == 1 else None))
    metrics = [hparams.Metric(tag) for tag in tags]
    return hparams_summary(hparams.hparams_config_pb(columns, metrics))


def serve(folder: Path, port: int | None, paths: Sequence[Path]) -> str:
    """Starts TensorBoard in a thread, on loopback, and returns its address.

    It opens on the Layers tab, which reads the runs below `paths` themselves.
    """
    keep_from_importing_tensorflow()
    for name in ("werkzeug", "tensorboard"):
        logging.getLogger(name).setLevel(logging.ERROR)
    others = [plugin for plugin in default.get_plugins() if plugin is not LayersLoader]
    board = program.TensorBoard(plugins=[LayersLoader(paths), *others])
    flags = ["--logdir", str(folder), "--host", "127.0.0.1"]
    board.configure(["tensorboard", *flags, *([] if port is None else ["--port", str(port)])])
    try:
        with redirect_stderr(io.StringIO()):  # TensorBoard advertises a flag that we do not have.
            return str(board.launch())
    except program.TensorBoardServerException as error:
        raise UserError(f"{error.msg}. Choose another with --port.") from None
