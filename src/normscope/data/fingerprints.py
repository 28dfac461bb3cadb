"""Digests of files' content, remembered so that large data sets are read only once."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from normscope.data.cache import cache_dir, digest
from normscope.errors import UserError
from normscope.files import write_text


def content_digest(paths: Sequence[Path]) -> str:
    """Depends on the bytes and their order, not on names or places."""
    stats = [path.stat() for path in paths]
    listing = [
        (str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        for path, stat in zip(paths, stats, strict=True)
    ]
    memo = cache_dir() / "digests" / digest(listing)
    with suppress(OSError):
        return memo.read_text(encoding="ascii")
    combined = hashlib.sha256()
    for path in paths:
        try:
            with path.open("rb") as file:
                combined.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise UserError(f"{path} cannot be read: {error.strerror}.") from None
    with suppress(OSError):  # Remembering only saves time.
        write_text(memo, combined.hexdigest()[:32])
    return combined.hexdigest()[:32]
