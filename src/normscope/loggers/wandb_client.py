"""One launch of a W&B run, through W&B's own client: online when logged in, otherwise offline."""

import logging
import os
import re
from pathlib import Path
from typing import Any
from weakref import WeakSet

from normscope.config.schema import LoggedConfig
from normscope.loggers.console import command_line
from normscope.runs.directory import SUCCESSES, RunDirectory

log = logging.getLogger(__name__)

_OPEN: "WeakSet[WandbClient]" = WeakSet()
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


class WandbClient:
    """Its files go below `folder`. It writes nothing else, so `run` is only read."""

    def __init__(self, config: LoggedConfig, run: RunDirectory, run_id: str, folder: Path) -> None:
        # Tables are staged under this folder, which would otherwise lie in the user's home.
        os.environ["WANDB_DATA_DIR"] = str(folder / "wandb" / "staging")
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        os.environ.setdefault("WANDB_SILENT", "true")
        import wandb  # It reads the variables above as it starts.

        # On a full disk, each line of its debug.log would print a traceback.
        logging.getLogger("wandb").setLevel(logging.WARNING)
        self.wandb: Any = wandb
        self._config, self._directory, self._id, self._folder = config, run, run_id, folder
        self.is_online, self._url = self._wants_online(), None
        try:
            self.run = self._start()
        except Exception as error:
            if not self.is_online:
                raise
            log.warning("W&B cannot be reached, so this run logs offline: %s", error)
            self.is_online = False
            self._release()  # The failed attempt still holds the run's id.
            self.run = self._start()
        _OPEN.add(self)

    def finish(self, status: str) -> bool:
        """Returns whether W&B took everything in time."""
        url = self.run.url if self.is_online else None
        try:
            self.run.finish(exit_code=0 if status in SUCCESSES else 1)
        except TimeoutError:
            log.warning("W&B did not take the whole run in time. Upload the rest with wandb sync.")
            return False
        finally:
            _OPEN.discard(self)
            self._release()
        self._url = url
        return True

    def hints(self) -> list[str]:
        """After `finish`: where the run is, and how to upload the launches that are not there."""
        folders = dict.fromkeys([self._directory.path, self._folder])
        pending = [path for top in folders for path in sorted(top.glob("wandb/offline-run-*"))]
        flags = []
        if self.is_online and self._url is None:
            flags.append("--include-online")  # Without it, such a run is passed over.
            pending += sorted(self._folder.glob("wandb/run-*"))[-1:]
        hints = [f"W&B: {self._url}"] if self._url else []
        if pending:
            hints.append(f"W&B, to upload: {command_line('wandb', 'sync', *flags, *pending)}")
        return hints

    def _release(self) -> None:
        """That would finish every other run of this process."""
        if not _OPEN and self.wandb.run is None:
            self.wandb.teardown()

    def _wants_online(self) -> bool:
        mode = self._config.logger.wandb.mode
        if mode == "offline" or (mode == "auto" and mode_so_far(self._directory) == "offline"):
            return False
        try:
            logged_in = bool(self.wandb.login(prompt=False, verify=False))
        except Exception as error:
            log.warning("The W&B login is unusable, so this run logs offline: %s", error)
            return False
        if mode == "online" and not logged_in:
            log.warning("W&B has no login (see `wandb login`), so this run logs offline.")
        return logged_in

    def _start(self) -> Any:
        config, own = self._config, self._config.logger.wandb
        mode = "online" if self.is_online else "offline"
        is_elsewhere = self._folder != self._directory.path  # This machine's load is not the run's.
        return self.wandb.init(
            id=self._id,
            reinit="create_new",  # It leaves `wandb.run` to a program that has a run of its own.
            resume="allow",
            mode="disabled" if os.environ.get("WANDB_MODE") == "disabled" else mode,
            dir=self._folder,
            project=own.project,
            entity=own.entity,
            name=own.name or config.name,
            tags=config.tags,
            group=own.group,
            config=_shareable(config.model_dump()),
            allow_val_change=True,
            settings=self.wandb.Settings(
                **_NOTHING_CAPTURED,
                **({"x_disable_stats": True} if is_elsewhere else {}),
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


def examples_counted(names: list[Any]) -> str:
    """What W&B gets in place of `trainer.leave_out`, since the names are the user's data."""
    return f"<{len(names)} example{'s' * (len(names) != 1)}>"


def _shareable(tree: Any, key: str = "") -> Any:
    """A config without its `spec`s, the names of examples, and what looks like a password."""
    if isinstance(tree, dict):
        return {k: _shareable(value, str(k)) for k, value in tree.items() if k != "spec"}
    if isinstance(tree, list):
        if key == "leave_out" and tree:
            return examples_counted(tree)
        return [_shareable(item, key) for item in tree]
    if not isinstance(tree, str):
        return tree
    return _HIDDEN if _SECRET_KEY.search(key) else _SECRET_IN_URL.sub(_HIDDEN, tree)
