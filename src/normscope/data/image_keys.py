"""Keys that the copies of an image file share, and the groups that files' names give."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from normscope.data.cache import cached_value, digest
from normscope.data.example_keys import byte_keys, text_keys
from normscope.data.files_as_rows import UNREADABLE
from normscope.data.fingerprints import listing_digest
from normscope.data.images import open_image
from normscope.data.splitter import SplitOptions
from normscope.errors import UserError
from normscope.interface import Array

_BLOCK = 2**14  # Bytes.


def image_keys(paths: Sequence[Path], *, lazy: bool = False) -> Array:
    """By pixels, so a copy may have another format. If `lazy`, by a few of the file's bytes."""

    def key(path: Path) -> int:
        try:
            content = _some_bytes(path) if lazy else _pixels(path)
        except UNREADABLE:  # Its reader refuses or skips it, together with the other bad files.
            return int(text_keys(["/".join(path.parts[-2:])])[0])
        return int(byte_keys([content])[0])

    def compute() -> list[int]:
        with ThreadPoolExecutor() as pool:
            return list(pool.map(key, paths))

    found = cached_value("image_keys", digest(listing_digest(paths), lazy), compute)
    return np.array(found, np.uint64)


def groups_in_names(
    names: Sequence[str], pattern: str | None, options: SplitOptions
) -> dict[str, Any]:
    """For `ExampleKeys`. A file's group is the part of its name that `data.group` matches."""
    if pattern is None:
        return {}
    if options.plain_split:
        raise UserError("data.group needs data.plain_split=false.")
    try:
        matches = [re.search(pattern, name) for name in names]
    except re.error as error:
        raise UserError(f"data.group is {pattern}, no regular expression: {error}.") from None
    for name, match in zip(names, matches, strict=True):
        if not match:
            raise UserError(
                f"data.group is {pattern}, but should match a part of every file's name, and "
                f"does not match {name}."
            )
    groups = [match[0] for match in matches if match]
    return {"groups": text_keys(groups), "group_of": groups.__getitem__}


def _pixels(path: Path) -> bytes:
    with open_image(path) as image:
        if image.format in ("JPEG", "MPO"):  # Decoders differ in their rounding.
            return path.read_bytes()
        pixels = np.asarray(image if image.mode.startswith(("I", "F")) else image.convert("RGBA"))
        return str(pixels.shape).encode() + pixels.tobytes()


def _some_bytes(path: Path) -> bytes:
    """The size, and a block from the middle, where an uncompressed picture is seldom blank."""
    size = path.stat().st_size
    with path.open("rb") as file:
        file.seek(max(size - _BLOCK, 0) // 2)
        return str(size).encode() + file.read(_BLOCK)
