"""Digests of files' content, remembered so that large data sets are read only once."""

import hashlib
import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from normscope.data import accounting
from normscope.data.cache import cached_value, digest
from normscope.errors import UserError, some_of

log = logging.getLogger(__name__)

SAMPLED_FILES = 256


def content_digest(paths: Sequence[Path]) -> str:
    """Depends on the bytes and their order, not on names or places. The files count as used."""

    def compute() -> str:
        combined = hashlib.sha256()
        for path in paths:
            combined.update(_file_digest(path))
        return combined.hexdigest()[:32]

    accounting.use_files(paths)
    return cached_value("digests", digest(_listing(map(str, paths))), compute)


def digest_of_present(paths: Sequence[Path]) -> str:
    """`content_digest`, for a list in which some files may be missing."""
    missing = {row for row, path in enumerate(paths) if not is_file(path)}
    content = content_digest([path for row, path in enumerate(paths) if row not in missing])
    return digest(content, sorted(missing)) if missing else content


def listing_digest(paths: Sequence[Path]) -> str:
    """It changes when one of the files is edited, removed or added. No file is read."""
    present = [str(path) for path in paths if is_file(path)]
    return digest(list(map(str, paths)), _listing(present))


def sample_rows(count: int) -> list[int]:
    """The few files of a lazily read set that are looked at before training, evenly spread."""
    size = min(count, SAMPLED_FILES)
    return [number * count // size for number in range(size)]


def sampled_digest(paths: Sequence[Path]) -> str:
    """It changes when files are added or removed, but misses an edit outside the sample."""
    return digest(len(paths), digest_of_present([paths[row] for row in sample_rows(len(paths))]))


def is_file(path: Path) -> bool:
    """Unlike `Path.is_file`, also false for a name that is too long to be one."""
    return os.path.isfile(path)  # noqa: PTH113


def warn_of_shared_images(train: Iterable[Path], test: Iterable[Path]) -> None:
    """By content, so that a renamed copy counts. Only files of equal size are read, once."""
    trained, tested = (_listing(sorted(set(map(str, paths)))) for paths in (train, test))

    def find() -> list[str]:
        sizes = {size for _, size, *_ in trained} & {size for _, size, *_ in tested}
        seen = {_file_digest(Path(name)) for name, size, *_ in trained if size in sizes}
        return [n for n, size, *_ in tested if size in sizes and _file_digest(Path(n)) in seen]

    shared = cached_value("shared", digest(trained, tested), find) if trained and tested else []
    if shared:
        log.warning(
            "%d images are in both train and test, so test results may flatter the model: %s.",
            len(shared),
            some_of(shared, 3),
        )


def _listing(names: Iterable[str]) -> list[tuple[str, int, int, int]]:
    """Each file with its size, and the times that a change to it moves."""
    stats = ((name, os.stat(name)) for name in names)  # noqa: PTH116 - Names are cheaper.
    return [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats]


def _file_digest(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None
