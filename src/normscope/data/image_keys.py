"""Keys that the copies of an image file share, and the groups that files' names give."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from normscope.data.cache import cached_value
from normscope.data.example_keys import byte_keys, text_keys
from normscope.data.files_as_rows import UNREADABLE
from normscope.data.fingerprints import listing_digest
from normscope.data.images import open_image
from normscope.data.splitter import SplitOptions
from normscope.errors import UserError
from normscope.interface import Array


def image_keys(paths: Sequence[Path]) -> Array:
    """By pixels, so a copy may have another format. A JPEG's is by bytes, as decoders differ."""

    def key(path: Path) -> int:
        try:
            with open_image(path) as image:
                if image.format in ("JPEG", "MPO"):
                    content = path.read_bytes()
                else:
                    is_deep = image.mode.startswith(("I", "F"))
                    pixels = np.asarray(image if is_deep else image.convert("RGBA"))
                    content = str(pixels.shape).encode() + pixels.tobytes()
        except UNREADABLE:  # Its reader refuses or skips it, together with the other bad files.
            return int(text_keys(["/".join(path.parts[-2:])])[0])
        return int(byte_keys([content])[0])

    def compute() -> list[int]:
        with ThreadPoolExecutor() as pool:
            return list(pool.map(key, paths))

    return np.array(cached_value("image_keys", listing_digest(paths), compute), np.uint64)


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
    return {"groups": text_keys(match[0] for match in matches if match)}
