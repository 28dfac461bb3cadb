"""Weights & Biases through its own client: online when logged in, otherwise offline."""

import io
import logging
import os
import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from weakref import WeakSet

import numpy as np
from PIL import Image

from normscope.config.schema import LoggedConfig
from normscope.interface import Array, Sample
from normscope.loggers.console import command_line
from normscope.loggers.dashboard import LayerViews
from normscope.measuring.summary import Histogram
from normscope.runs.directory import RunDirectory, Status
from normscope.runs.findings import Finding
from normscope.runs.metrics import read_rows

log = logging.getLogger(__name__)

_OPEN: "WeakSet[WandbLogger]" = WeakSet()
# Left alone, the client sends the output, the command line, the git remote, the host's name and
# the installed packages, and under some accounts' settings the script and the repository's diff.
_NOTHING_CAPTURED: dict[str, Any] = {
    "console": "off",
    "save_code": False,
    "disable_git": True,
    "x_disable_meta": True,
    "x_save_requirements": False,
    "host": "",
    "program": "normscope",
}
_SECRET_KEY = re.compile(
    r"(password|passwd|secret|token|credentials?|(api|access|secret|private)[_-]?key)$", re.I
)
_SECRET_IN_URL = re.compile(r"(?<=://)[^/\s]+(?=@)|(?<=\?)\S*=\S*")  # A login, or a query.
_HIDDEN = "<hidden>"


class WandbLogger:
    """Rows carry the training step as `step`, because W&B renumbers its own after a resume.

    Samples show the data itself, so they are sent only if it `is_public`, or on request.
    """

    def __init__(self, config: LoggedConfig, run: RunDirectory, *, is_public: bool = False) -> None:
        # Tables are staged under this folder, which would otherwise lie outside the run.
        os.environ["WANDB_DATA_DIR"] = str(run.path / "wandb" / "staging")
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        os.environ.setdefault("WANDB_SILENT", "true")
        import wandb  # It reads the variables above as it starts.

        # On a full disk, each line of its debug.log would print a traceback.
        logging.getLogger("wandb").setLevel(logging.WARNING)
        self._wandb: Any = wandb
        self._config, self._directory, self._folder = config, run, run.path / "wandb"
        self._sends_samples = is_public or config.logger.wandb.send_samples
        self._has_withheld_samples = False
        self._id = run.state().get("wandb_id") or secrets.token_hex(6)
        run.update_state(wandb_id=self._id)
        logged = read_rows(run.metrics_path, parse=lambda step: False)
        newest = max((row.step for row in logged), default=-1)
        # Steps past the history are about to be redone.
        self._last_step = min(self._step_known_to_be_sent(), newest)
        self._note_sent(self._last_step)
        self._online = self._wants_online()
        try:
            self._run = self._start()
        except Exception as error:
            if not self._online:
                raise
            log.warning("W&B cannot be reached, so this run logs offline: %s", error)
            self._online = False
            self._release_client()  # The failed attempt still holds the run's id.
            self._run = self._start()
        _OPEN.add(self)
        if self._online and self._run.id != self._id:  # Under `wandb agent`, the agent chooses it.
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
        columns = ["kind", "step", "where", "message", "cause", "primary"]
        rows = [[getattr(finding, column) for column in columns] for finding in findings]
        self._run.summary["findings"] = len(findings)
        self._run.summary["cause"] = findings[0].cause if findings else None
        self._run.summary["verdict"] = findings[0].cause_in_words if findings else "no findings"
        self._run.summary["diagnosis"] = "\n".join(finding.message for finding in findings)
        self._run.log({"step": step, "diagnosis/findings": self._wandb.Table(columns, rows)})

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
        url = self._run.url if self._online else None
        self._run.summary["status"] = status
        try:
            self._run.finish(exit_code=0 if status == "finished" else 1)
            self._note_sent(self._last_step)
        except TimeoutError:
            log.warning("W&B did not take the whole run in time. Upload the rest with wandb sync.")
            url = None
        finally:
            _OPEN.discard(self)
            self._release_client()
        pending = sorted(self._folder.glob("offline-run-*"))
        flags = []
        if self._online and url is None:
            flags.append("--include-online")  # Without it, such a run is passed over.
            pending += sorted(self._folder.glob("run-*"))[-1:]
        hints = [f"W&B: {url}"] if url else []
        if pending:
            hints.append(f"W&B, to upload: {command_line('wandb', 'sync', *flags, *pending)}")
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

    def _release_client(self) -> None:
        """That would finish every other run of this process."""
        if not _OPEN and self._wandb.run is None:
            self._wandb.teardown()

    def _wants_online(self) -> bool:
        mode = self._config.logger.wandb.mode
        if mode == "offline" or (mode == "auto" and mode_so_far(self._directory) == "offline"):
            return False
        try:
            logged_in = bool(self._wandb.login(prompt=False, verify=False))
        except Exception as error:
            log.warning("The W&B login is unusable, so this run logs offline: %s", error)
            return False
        if mode == "online" and not logged_in:
            log.warning("W&B has no login (see `wandb login`), so this run logs offline.")
        return logged_in

    def _start(self) -> Any:
        config, own = self._config, self._config.logger.wandb
        mode = "online" if self._online else "offline"
        return self._wandb.init(
            id=self._id,
            reinit="create_new",  # It leaves `wandb.run` to a program that has a run of its own.
            resume="allow",
            mode="disabled" if os.environ.get("WANDB_MODE") == "disabled" else mode,
            dir=self._folder.parent,
            project=own.project,
            entity=own.entity,
            name=own.name or config.name,
            tags=config.tags,
            group=own.group,
            config=_shareable(config.model_dump()),
            allow_val_change=True,
            settings=self._wandb.Settings(
                **_NOTHING_CAPTURED,
                silent=True,
                init_timeout=own.timeout,
                finish_timeout=4 * own.timeout,
                finish_timeout_raises=True,
            ),
        )


def mode_so_far(run: RunDirectory) -> str | None:
    """`online` if any launch was, else `offline`, or None if no launch has logged to W&B."""
    for mode, pattern in (("online", "run-*"), ("offline", "offline-run-*")):
        if any((run.path / "wandb").glob(pattern)):
            return mode
    return None


def _shareable(tree: Any, key: str = "") -> Any:
    """A config without its `spec`s, and without what looks like a password."""
    if isinstance(tree, dict):
        return {k: _shareable(value, str(k)) for k, value in tree.items() if k != "spec"}
    if isinstance(tree, list):
        return [_shareable(item, key) for item in tree]
    if not isinstance(tree, str):
        return tree
    return _HIDDEN if _SECRET_KEY.search(key) else _SECRET_IN_URL.sub(_HIDDEN, tree)


def _of_one_size(samples: Sequence[Sample]) -> list[Array]:
    """Padded with white. Captions differ in length, and W&B garbles a row of unequal pictures."""
    pictures = [sample.picture for sample in samples if sample.picture is not None]
    size = np.max([picture.shape for picture in pictures], axis=0)
    return [np.pad(p, [(0, n) for n in size - p.shape], constant_values=255) for p in pictures]
