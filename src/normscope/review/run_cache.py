"""The runs below some folders, kept current while they train. Only what changed is read again."""

import hashlib
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from normscope.errors import UserError
from normscope.review.entries import waiting_jobs
from normscope.review.loaded_run import LoadedRun, load_run
from normscope.review.page_data import curves, overview, samples
from normscope.review.page_data.questions import QUESTIONS
from normscope.review.report import Report
from normscope.runs.directory import RunDirectory
from normscope.runs.repairs import repair_files, stored_repair
from normscope.runs.sweep import runs_under

_FILES = (
    "run.json",
    "config.yaml",
    "metrics.jsonl",
    "layers.json",
    "task.json",
    "samples",
    "examples.json",
    "predictions/examples.csv",
)


class RunCache:
    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths, self._lock = paths, threading.Lock()
        self._runs: dict[Path, LoadedRun] = {}
        self._repair_stamps: dict[Path, list[Any]] = {}
        self._by_id: dict[str, LoadedRun] = {}
        self._overview: dict[str, Any] = {"version": "", "runs": []}

    def find(self) -> list[RunDirectory]:
        """A folder that holds no run yet may get one."""
        filled = []
        for path in self._paths:
            with suppress(UserError):
                filled += runs_under([path])
        return list({run.path.resolve(): run for run in filled}.values())

    def overview(self) -> dict[str, Any]:
        """Its `version` changes whenever anything in it may have."""
        with self._lock:
            found = self.find()
            self._runs = {run.path: self._current(run) for run in found}
            for run in found:
                self._follow_repair(run)
            versions = {path: run.version for path, run in self._runs.items()}
            # A job that starts just now must not be listed twice.
            waiting = [job for job in waiting_jobs(self._paths, found) if job.path not in versions]
            version = _digest((versions, self._repair_stamps, [job.path for job in waiting]))
            if version != self._overview["version"]:
                runs = [*self._runs.values(), *map(LoadedRun, waiting)]
                self._overview = {"version": version} | self._describe(runs)
            return self._overview

    def details(self, wanted: Mapping[str, Mapping[str, Any]]) -> list[dict[str, Any]]:
        """`wanted` has, by a run's id, its `tags` and whether its `samples` are wanted too."""
        known, replies = self._by_id, list[dict[str, Any]]()
        for name in wanted.keys() & known.keys():
            run = known[name]
            blocks = curves.blocks(run, set(wanted[name]["tags"]))
            replies.append({"id": name, "version": run.version, "blocks": blocks})
            if wanted[name]["samples"]:
                replies[-1]["samples"] = samples.samples(run, samples.PICTURE_BYTES)
        return replies

    def answer(self, name: str, sides: Sequence[Sequence[str]], options: Mapping[str, Any]) -> Any:
        """`sides` are lists of ids. None if all runs of a side have gone since the overview."""
        known = self._by_id
        runs = [[known[one] for one in side if one in known] for side in sides]
        return QUESTIONS[name].answer(*runs, **options) if all(runs) else None

    def _current(self, run: RunDirectory) -> LoadedRun:
        """The version is taken first, so a write during the reading shows as a change next time."""
        is_live = run.is_being_written()  # A kill changes no file.
        stamps = is_live, _stamps(run.path / name for name in _FILES)
        version, known = _digest(stamps), self._runs.get(run.path)
        if known and known.version == version:
            return known
        return replace(load_run(run), version=version)

    def _follow_repair(self, run: RunDirectory) -> None:
        """Its file changes with every trial, which is no reason to read the run again."""
        stamps = _stamps(repair_files(run))
        if stamps != self._repair_stamps.get(run.path, []):
            self._repair_stamps[run.path] = stamps
            with suppress(UserError):
                self._runs[run.path].repair = stored_repair(run)

    def _describe(self, runs: list[LoadedRun]) -> dict[str, Any]:
        if not runs:
            self._by_id = {}
            return {"runs": []}
        report = Report(self._paths, runs)
        self._by_id = dict(zip(overview.run_ids(report), runs, strict=True))
        return overview.overview(report, portable=False)


def _stamps(files: Iterable[Path]) -> list[Any]:
    stamps = []
    for file in files:
        with suppress(OSError):
            status = file.stat()
            stamps.append((file.name, status.st_mtime_ns, status.st_size))
    return stamps


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]
