"""A sweep's folder, whose sweep.json lists its jobs; and finding the runs below any folder."""

import json
import os
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from normscope.data.folders import walk
from normscope.errors import UserError
from normscope.files import write_json
from normscope.runs import migrate
from normscope.runs.directory import RunDirectory, now
from normscope.runs.locking import locked
from normscope.runs.repairs import REPAIR_FILE

NOT_STARTED = "not started"
_POLL_SECONDS = 0.2


class SweepJob(BaseModel):
    number: int
    directory: str  # Below the sweep's.
    name: str  # The settings that tell it from the other jobs.
    overrides: list[str]  # `normscope train` with these is the same run alone.


class Plan(BaseModel):
    """The content of sweep.json."""

    format: int = migrate.FORMAT
    first_format: int = migrate.FORMAT  # Under which it began.
    created: str = Field(default_factory=now)
    group: str  # In W&B.
    overrides: list[str]  # Of the command.
    amendments: list[str] = Field(default_factory=list)  # Given on resuming, for every later job.
    config_dir: str | None
    working_dir: str  # Which relative paths among the overrides start from.
    jobs: list[SweepJob] = Field(default_factory=list)


class SweepDirectory:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        self._stop_file = self.path / ".stop"

    def exists(self) -> bool:
        return (self.path / "sweep.json").is_file()

    def plan(self) -> Plan:
        path = self.path / "sweep.json"
        try:
            return Plan.model_validate(migrate.sweep_plan(json.loads(path.read_bytes()), path))
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(map(str, first["loc"])) or "its content"
            raise UserError(f"{path} cannot be read: {key}: {first['msg']}.") from None
        except (OSError, ValueError) as error:
            raise UserError(f"{path} cannot be read: {error}") from None
        except (AttributeError, TypeError) as error:
            raise UserError(f"{path} cannot be read: it is not a plan ({error}).") from None

    def new_plan(self, overrides: Sequence[str], config_dir: Path | None) -> Plan:
        return Plan(
            group=f"{self.path.name[:100]}-{secrets.token_hex(3)}",
            overrides=list(overrides),
            config_dir=str(config_dir) if config_dir else None,
            working_dir=str(Path.cwd()),
        )

    def keep_only_the_jobs(self, overrides: Sequence[str] = ()) -> None:
        """For a caller that knows its jobs. Whatever else the plan says could be someone else's."""
        plan = self.new_plan(overrides, None)
        if self.exists():
            earlier = self.plan()
            plan.created, plan.group, plan.jobs = earlier.created, earlier.group, earlier.jobs
        self.write(plan)

    def write(self, plan: Plan) -> None:
        write_json(self.path / "sweep.json", plan.model_dump())

    @contextmanager
    def claimed(self) -> Iterator[None]:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"{self.path} cannot be made: {error.strerror}.") from None
        with locked(self.path):
            self._stop_file.unlink(missing_ok=True)
            yield

    def run(self, job: SweepJob) -> RunDirectory:
        return RunDirectory(self.path / job.directory)

    def log_path(self, job: SweepJob) -> Path:
        return self.path / "logs" / f"{job.number}.log"

    def status(self, job: SweepJob) -> str:
        run = self.run(job)
        try:
            return run.status() if (run.path / "run.json").exists() else NOT_STARTED
        except UserError:
            return "unreadable"

    def wait_for(self, job: SweepJob) -> None:
        """A job goes on when the process that started it is killed."""
        while self.status(job) == "running":
            time.sleep(_POLL_SECONDS)

    def request_stop(self) -> None:
        """A file, because the jobs may be on other machines."""
        self._stop_file.touch()

    def is_stopping(self) -> bool:
        return self._stop_file.exists()


def runs_under(paths: Iterable[Path]) -> list[RunDirectory]:
    """Each run that is one of `paths` or lies below one, once, with job 10 after job 9.

    A repair's trials are found only if its own folder is given, since they are no results.
    """
    found: dict[Path, RunDirectory] = {}
    for given in paths:
        path = given.expanduser()
        if path.is_file() and path.name in ("run.json", "sweep.json", "metrics.jsonl", REPAIR_FILE):
            path = path.parent
        if not path.is_dir():
            what = "is a file" if path.exists() else "does not exist"
            raise UserError(f"{given} {what}, but should be a run, a sweep or a folder of them.")
        below = _run_folders(path)
        if not below:
            raise UserError(f"{given} holds no run: there is no run.json in it or below it.")
        for folder in below:
            found.setdefault(folder.resolve(), RunDirectory(os.path.normpath(folder.absolute())))
    return list(found.values())


def _run_folders(top: Path) -> list[Path]:
    def is_run(folder: Path) -> bool:
        return os.path.isfile(folder / "run.json")  # noqa: PTH113 - It may not be readable.

    def may_hold_runs(folder: Path) -> bool:
        if not os.access(folder, os.R_OK | os.X_OK) or folder.name.startswith("__"):
            return False
        return not is_run(folder) and not (folder / REPAIR_FILE).exists()

    return [top] if is_run(top) else [path for path in walk(top, may_hold_runs) if is_run(path)]
