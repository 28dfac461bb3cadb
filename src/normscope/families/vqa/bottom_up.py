"""Bottom-up region features (Anderson et al. 2018), from their TSV files or zips of them."""

import base64
import logging
import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

import numpy as np

from normscope.data import accounting
from normscope.data.archives import require_within_limits
from normscope.data.cached_rows import CachedRows, Chunk, Filled
from normscope.data.fingerprints import content_digest
from normscope.data.folders import walk
from normscope.errors import UserError

log = logging.getLogger(__name__)

LONGEST_FEATURE_LINE = 2**26  # Bytes. 100 regions of 2048 features take about 2^20.
_COLUMNS = ("image_id", "image_w", "image_h", "num_boxes", "boxes", "features")


class BottomUpFeatures:
    """Converted once, a line at a time, into one array with a row for each region."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths
        self.fingerprint = content_digest(paths)
        self.rows = CachedRows("regions", self.fingerprint, partial(_convert, paths))
        self.spans: dict[str, tuple[int, int]] = {}  # By image id: first row, number of rows.
        start, repeated = 0, []
        for image_id, count in self.rows.notes:
            if image_id in self.spans:
                repeated.append(image_id)
            self.spans[image_id] = (start, count)
            start += count
        accounting.remark(
            "images", "with several lines of features, the last of which counts", repeated
        )


def find_feature_files(place: Path) -> list[Path]:
    """The TSV files in or under a folder; failing that, the zips that hold some."""
    if place.is_file():
        return [place]
    files = sorted(
        walk(place, lambda folder: folder.parent == place and os.access(folder, os.R_OK))
    )
    tables = [path for path in files if _is_table(path.as_posix()) and path.is_file()]
    if tables:
        return tables
    return [path for path in files if path.suffix.lower() == ".zip" and _tables_in(path)]


def _is_table(name: str) -> bool:
    path = PurePosixPath(name)  # The adaptive features come as name.tsv.0, name.tsv.1, ...
    return ".tsv" in [suffix.lower() for suffix in path.suffixes[-2:]] and (
        not path.name.startswith("._") and path.suffix.lower() != ".zip"
    )


def _tables_in(path: Path) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            require_within_limits(archive, path)
            return sorted(filter(_is_table, archive.namelist()))
    except zipfile.BadZipFile:
        raise UserError(f"{path} is not a whole zip file. Was its download cut short?") from None


def _tables(paths: Sequence[Path]) -> Iterator[tuple[str, IO[bytes]]]:
    for path in paths:
        if path.suffix.lower() != ".zip":
            with path.open("rb") as file:
                yield str(path), file
            continue
        for name in _tables_in(path):
            with zipfile.ZipFile(path) as archive, archive.open(name) as member:
                yield f"{name} in {path}", member


def _convert(paths: Sequence[Path], filled: Filled) -> Iterator[Chunk]:
    log.info("Converting the region features, once.")
    width, images, stored = None, 0, len(filled.notes)
    for source, file in _tables(paths):
        lines = iter(partial(file.readline, LONGEST_FEATURE_LINE + 1), b"")
        try:
            for number, line in enumerate(lines, start=1):
                if len(line) > LONGEST_FEATURE_LINE:
                    raise UserError(
                        f"{source}, line {number}: is longer than the limit of "
                        f"{LONGEST_FEATURE_LINE:,} bytes, but should hold one image's regions."
                    )
                cells = line.removeprefix(b"\xef\xbb\xbf").strip().split(b"\t")
                if cells[0].lower() in (b"", b"image_id"):
                    continue
                images += 1
                is_new = images > stored
                if is_new or width is None:
                    chunk = _parse(cells, f"{source}, line {number}", width)
                    width = chunk.rows.shape[1]
                if is_new:
                    yield chunk
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise UserError(f"{source} is damaged: {error}.") from None
    if width is None:
        raise UserError(f"{paths[0]} holds no features, but should have a line per image.")


def _parse(cells: list[bytes], where: str, width: int | None) -> Chunk:
    if len(cells) != len(_COLUMNS):
        raise UserError(
            f"{where}: has {len(cells)} columns, but should have these, separated by tabs: "
            f"{', '.join(_COLUMNS)}."
        )
    try:
        image_id, count = int(cells[0]), int(cells[3])
        # Some copies were written from Python 3 as b'...'.
        encoded = cells[5].removeprefix(b"b'").strip(b"'\"")
        values = np.frombuffer(base64.b64decode(encoded, validate=True), "<f4")
        if count < 1 or not values.size:
            raise ValueError("there are none")
        features = values.reshape(count, width or -1)
    except ValueError as error:
        raise UserError(
            f"{where}: should hold an image id and num_boxes rows of {width or 'some'} base64 "
            f"float32 features, but does not ({error})."
        ) from None
    if not np.isfinite(features).all():
        raise UserError(f"{where}: the features hold NaN or infinity, but should be finite.")
    return Chunk(features, (str(image_id), count))
