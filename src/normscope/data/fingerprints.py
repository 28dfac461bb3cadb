"""Digests of files' content, remembered so that large data sets are read only once."""

import hashlib
import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from normscope.data import accounting
from normscope.data.memos import digest, remembered
from normscope.errors import UserError, some_of

log = logging.getLogger(__name__)


def content_digest(paths: Sequence[Path]) -> str:
    """Depends on the bytes and their order, not on names or places. The files count as used."""
    stats = [path.stat() for path in paths]
    listing = [
        (str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        for path, stat in zip(paths, stats, strict=True)
    ]

    def compute() -> str:
        combined = hashlib.sha256()
        for path in paths:
            combined.update(_file_digest(path))
        return combined.hexdigest()[:32]

    accounting.use_files(paths)
    return remembered("digests", digest(listing), compute)


def digest_of_present(paths: Sequence[Path]) -> str:
    """`content_digest`, for a list in which some files may be missing."""
    missing = {row for row, path in enumerate(paths) if not is_file(path)}
    content = content_digest([path for row, path in enumerate(paths) if row not in missing])
    return digest(content, sorted(missing)) if missing else content


def is_file(path: Path) -> bool:
    """Unlike `Path.is_file`, also false for a name that is too long to be one."""
    return os.path.isfile(path)  # noqa: PTH113


def warn_of_shared_images(train: Iterable[Path], test: Iterable[Path]) -> None:
    """By content, so that a renamed copy counts. Only files of equal size are read."""
    trained, tested = ({path: path.stat().st_size for path in set(s)} for s in (train, test))
    sizes = set(trained.values()) & set(tested.values())
    seen = {_file_digest(path) for path, size in trained.items() if size in sizes}
    shared = [p for p, size in tested.items() if size in sizes and _file_digest(p) in seen]
    if shared:
        log.warning(
            "%d images are in both train and test, so test results may flatter the model: %s.",
            len(shared),
            some_of(map(str, sorted(shared)), 3),
        )


def _file_digest(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None
