"""Values and folders that are computed once and then read from disk, by any number of jobs.

All that the cache keeps is stored with one `checksum`: a JSON value, the listing of a folder, and
each row of `cached_rows.py`. An entry that fails it is computed again.
"""

import hashlib
import json
import os
import shutil
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock

from normscope.errors import UserError
from normscope.files import DISK_FULL, cache_dir, write_json

T = TypeVar("T")


def digest(*parts: Any) -> str:
    """A short key for JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def checksum(key: str, content: bytes | memoryview) -> int:
    """It covers the key too, so that the content of another entry does not pass."""
    return zlib.crc32(content, zlib.crc32(key.encode()))


def write_checked(path: Path, key: str, value: Any) -> None:
    write_json(path, {"value": value, "checksum": checksum(key, json.dumps(value).encode())})


def read_checked(path: Path, key: str) -> Any:
    """None unless the file is as it was written for this `key`."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads(path.read_bytes())
        if stored["checksum"] == checksum(key, json.dumps(stored["value"]).encode()):
            return stored["value"]
    return None


def cached_value(kind: str, key: str, compute: Callable[[], T]) -> T:
    """A small JSON value."""
    path = cache_dir() / "values" / kind / f"{key}.json"
    value = read_checked(path, key)
    if value is None:
        value = compute()
        with suppress(OSError):  # Keeping it only saves time.
            write_checked(path, key, value)
    return value


def cached_folder(place: Path, fill: Callable[[Path], None], *, by_content: bool = False) -> Path:
    """The cache's folder `place`. `fill` writes it if it is new, or has changed since.

    It appears only when whole. An error in reading what `fill` copies from is left to the caller.
    A change shows in the files' sizes and times. `by_content` also finds what a crash has zeroed,
    but would take minutes for a large folder.
    """
    folder = cache_dir() / place
    scratch, record = (folder.with_name(f".{folder.name}.{end}") for end in ("partial", "json"))

    def is_whole() -> bool:
        recorded = read_checked(record, folder.name)
        return folder.is_dir() and recorded == _listing_digest(folder, by_content)

    if is_whole():
        return folder
    is_filling = False
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f".{folder.name}.lock")):
            if not is_whole():
                shutil.rmtree(scratch, ignore_errors=True)
                scratch.mkdir()
                is_filling = True
                try:
                    fill(scratch)
                except OSError:  # Half a folder would keep a full disk full.
                    shutil.rmtree(scratch, ignore_errors=True)
                    raise
                is_filling = False
                write_checked(record, folder.name, _listing_digest(scratch, by_content))
                shutil.rmtree(folder, ignore_errors=True)
                scratch.rename(folder)
    except OSError as error:
        if is_filling and error.errno not in DISK_FULL:
            raise
        raise unwritable(error) from None
    return folder


def _listing_digest(folder: Path, by_content: bool) -> str:
    listing = []
    for parent, _, names in os.walk(folder):
        below = parent.removeprefix(str(folder))
        for name in names:
            with suppress(FileNotFoundError):  # Another job is mending the folder.
                stat = os.lstat(f"{parent}/{name}")
                mark = stat.st_ctime_ns
                if by_content:
                    mark = checksum(name, Path(parent, name).read_bytes())
                listing.append((below, name, stat.st_size, mark))
    return digest(sorted(listing))


def require_room(folder: Path, size: int) -> None:
    free = shutil.disk_usage(folder).free
    if size > free:
        raise UserError(
            f"The cache in {cache_dir()} needs {size / 1e9:.1f} GB more, and its disk has "
            f"{free / 1e9:.1f} GB free. Set NORMSCOPE_CACHE, or lower data.image_size."
        )


def unwritable(error: OSError) -> UserError:
    return UserError(
        f"The cache in {cache_dir()} cannot be written: {error}. "
        "Set NORMSCOPE_CACHE to another folder."
    )
