"""Writing files so that a crash leaves the old content or the new, never a mix."""

import errno
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from normscope.errors import UserError

PARTIAL_SUFFIX = ".partial"
DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def cache_dir() -> Path:
    chosen = os.environ.get("NORMSCOPE_CACHE")
    return Path(chosen).expanduser() if chosen else user_cache_path("normscope")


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
                for entry in scratch.iterdir():
                    shutil.move(entry, path)
            else:
                scratch.rename(path)
    except OSError as error:
        raise UserError(f"{path} cannot be written: {error.strerror or error}.") from None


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


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")
