"""Small JSON values in the cache, each with a checksum, so that a damaged one counts as absent."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from normscope.files import cache_dir, write_json

T = TypeVar("T")


def digest(*parts: Any) -> str:
    """A short key for JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def write_checked(path: Path, key: str, value: Any) -> None:
    write_json(path, {"value": value, "checksum": digest(key, value)})


def read_checked(path: Path, key: str) -> Any:
    """None unless the file is as it was written for this `key`."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads(path.read_bytes())
        if stored["checksum"] == digest(key, stored["value"]):
            return stored["value"]
    return None


def remembered(kind: str, key: str, compute: Callable[[], T]) -> T:
    path = cache_dir() / kind / f"{key}.json"
    value = read_checked(path, key)
    if value is None:
        value = compute()
        with suppress(OSError):  # Remembering only saves time.
            write_checked(path, key, value)
    return value
