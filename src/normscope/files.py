"""Paths, and writing files so that a crash or a full disk leaves the old content or the new."""

import errno
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from normscope.errors import UserError

PARTIAL_SUFFIX = ".partial"
DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# TensorFlow, SQLite and `tempfile` tell of a full disk only in words.
_FULL_DISK_WORDS = (*map(os.strerror, DISK_FULL), "disk is full", "No usable temporary directory")
# A `Path` has lost one of the two slashes.
_URL = re.compile(r"([a-z][\w+.-]+://|(gs|gcs|s3a?|hdfs|https?|s?ftp|az|abfss?|hf|file):/)", re.I)


def is_url(given: str | os.PathLike[str]) -> bool:
    return bool(_URL.match(os.fspath(given)))


def url_refusal(name: str, url: str | os.PathLike[str]) -> UserError:
    return UserError(
        f"{name} is {os.fspath(url)}, a URL, but should be a path on this machine. Mount that "
        "storage or copy the files, and give the local path."
    )


def local_path(given: str | os.PathLike[str], name: str = "The path") -> Path:
    """A path as the user gave it. `Path` alone would take gs://logs for the folder `gs:/logs`."""
    if is_url(given):
        raise url_refusal(name, given)
    return Path(given).expanduser()


def cache_dir() -> Path:
    chosen = os.environ.get("NORMSCOPE_CACHE")
    return local_path(chosen, "NORMSCOPE_CACHE") if chosen else user_cache_path("normscope")


def full_disk_reason(error: BaseException | None) -> str | None:
    """If a full disk lies behind `error`, whichever library raised it: the words for that."""
    if error is None:
        return None
    if isinstance(error, OSError) and error.errno in DISK_FULL:
        return os.strerror(error.errno)
    said = next((words for words in _FULL_DISK_WORDS if words in str(error)), None)
    return said or full_disk_reason(error.__context__)


def module_place(name: str, folders: Sequence[str]) -> Path | None:
    """The file or the package's folder of a top-level module, which is not imported."""
    spec = PathFinder.find_spec(name, folders)
    if spec is None:
        return None
    return Path(next(iter(spec.submodule_search_locations or [spec.origin or ""])))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path to fill, which takes the place of `path` once it is on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{os.getpid()}{PARTIAL_SUFFIX}.{path.name[-20:]}")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)  # A failed write names no file.
        raise
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def new_folder_at(path: Path) -> Iterator[Path]:
    """Yields a scratch folder to fill, which becomes `path` only when it is whole."""
    require_new_folder(path, "The output")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".", path.absolute().parent) as parent:
            scratch = Path(parent, "new")
            scratch.mkdir()
            yield scratch
            if path.is_dir():  # It is empty, and may be the working directory or a link.
                _move_all(scratch, path)
            else:
                scratch.rename(path)
    except Exception as error:
        reason = full_disk_reason(error)
        if isinstance(error, OSError):
            reason = reason or error.strerror or str(error)
        if reason is None or isinstance(error, UserError):
            raise
        raise UserError(f"{path} cannot be written: {reason}.") from None


def _move_all(source: Path, target: Path) -> None:
    """All entries or none. A move to another disk is a copy, which may fill it."""
    require_new_folder(target, "The output")  # Another process may have filled it.
    names = [entry.name for entry in source.iterdir()]
    try:
        for name in names:
            shutil.move(source / name, target)
    except OSError:
        for name in names:
            shutil.rmtree(target / name, ignore_errors=True)
            (target / name).unlink(missing_ok=True)
        raise


def require_new_folder(path: Path, option: str) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise UserError(f"{option} is {path}, but should be a new folder.")


def remove_partial_files(folder: Path) -> None:
    """Clears what killed writers left behind. The caller must be the folder's only writer."""
    for leftover in folder.rglob(f".*{PARTIAL_SUFFIX}.*"):
        leftover.unlink(missing_ok=True)


def is_locked(path: Path) -> bool:
    """Whether some process holds a `filelock` on `path`. Unlike taking it, this writes nothing."""
    if sys.platform == "win32":
        return path.exists()  # There, the file goes with the lock.
    import fcntl

    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def append_bytes(path: Path, content: bytes) -> int:
    """All of it or none, so that a later append follows whole content. Returns its offset."""
    offset = None
    try:
        with path.open("ab") as file:
            offset = file.tell()
            file.write(content)
    except OSError as error:
        if offset is not None:
            os.truncate(path, offset)
        error.filename = error.filename or str(path)
        raise
    return offset


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def close_like(folder: Path, source: Path) -> None:
    """Closes a `folder` that holds what came from `source` to whom that is closed."""
    closed = ~source.stat().st_mode & 0o055  # Reading and entering.
    with suppress(PermissionError):  # The folder is someone else's, who gave it its mode.
        folder.chmod(folder.stat().st_mode & ~closed)
