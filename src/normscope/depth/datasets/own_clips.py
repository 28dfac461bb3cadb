"""The user's own footage: a video, a folder of frames, or a folder of either."""

import json
import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image

from normscope.data.cache import cached_folder, digest
from normscope.data.fingerprints import content_digest
from normscope.data.folders import contents, entries, image_files
from normscope.data.images import image_size_of, size_on_disk
from normscope.depth.clips import Clip, Frame, divided, numbered
from normscope.depth.geometry import intrinsics as cameras
from normscope.depth.source import ClipData
from normscope.errors import UserError

log = logging.getLogger(__name__)

_VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts")

Size = tuple[int, int]


def load(
    *,
    root: str,
    intrinsics: Sequence[float],
    field_of_view: float | None,
    validation_fraction: float,
    test_fraction: float,
    **options: Any,
) -> ClipData:
    if bool(intrinsics) == bool(field_of_view):
        raise UserError(
            "Set either data.intrinsics=[fx,fy,cx,cy], in pixels of the frames, or "
            "data.field_of_view, in degrees across their width."
        )
    clips = []
    for path in _footage(Path(root)):
        if path.is_dir():
            frames = _folder_frames(path)
            filmed = stored = size_on_disk(frames[0].path)
        else:
            stored = image_size_of(options["image_size"])
            frames, filmed = _video_frames(path, stored)
        if field_of_view:
            matrix = cameras.from_field_of_view(field_of_view, filmed)
        else:
            matrix = cameras.given_matrix(intrinsics)
            cameras.require_pixels(matrix, filmed, f"For {path}, data.intrinsics")
        clips.append(Clip(path.name, frames, stored, cameras.resized(matrix, filmed, stored)))
    return ClipData(divided(clips, validation_fraction, test_fraction), **options)


def _footage(root: Path) -> list[Path]:
    if root.is_file():
        return [root]
    inside = [
        path
        for path in entries(root)
        if (image_files(path) if path.is_dir() else path.suffix.lower() in _VIDEO_SUFFIXES)
    ]
    if len(image_files(root)) > 2:
        return [root]
    if not inside:
        raise UserError(
            f"data.root ({root}) should hold frames or videos, but has: {contents(root)}."
        )
    return inside


def _folder_frames(folder: Path) -> list[Frame]:
    """The last number in a file's name is its time, if that increases from file to file."""
    paths = image_files(folder)
    stamps = [re.findall(r"[0-9]+(?:\.[0-9]+)?", path.stem) for path in paths]
    times = [float(found[-1]) for found in stamps if found]
    # As decimals, 1.25 comes before 1.5, though 25 is more than 5.
    if len(set(times)) == len(paths) and any("." in found[-1] for found in stamps):
        times, paths = sorted(times), [path for _, path in sorted(zip(times, paths, strict=True))]
    if len(times) < len(paths) or (np.diff(times) <= 0).any():
        times = list(range(len(paths)))
    return [Frame(*frame) for frame in zip(paths, numbered(times), times, strict=True)]


def _video_frames(video: Path, size: Size) -> tuple[list[Frame], Size]:
    """Decoded once into the cache, upright and resized. Also returns the size as filmed."""

    def decode(folder: Path) -> None:
        log.info("Decoding %s, once.", video)
        times, filmed = [], size
        try:
            # An open file, so that FFmpeg never takes the name for a protocol.
            with video.open("rb") as file, av.open(file, "r") as container:
                for number, frame in enumerate(container.decode(video=0)):
                    pixels = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                    image = Image.fromarray(pixels).resize(size[::-1], Image.Resampling.BILINEAR)
                    image.save(folder / f"{number}.png", compress_level=1)
                    times.append(number if frame.time is None else frame.time)
                    filmed = (pixels.shape[0], pixels.shape[1])
        except (av.FFmpegError, IndexError) as error:
            raise UserError(
                f"{video} should be a whole video, but cannot be decoded: {error}."
            ) from None
        if len(times) < 2:
            raise UserError(f"{video} has {len(times)} frames, but should be a video or a folder.")
        (folder / "video.json").write_text(json.dumps([times, filmed]))

    folder = cached_folder(Path("videos", digest(content_digest([video]), size)), decode)
    times, (height, width) = json.loads((folder / "video.json").read_text())
    numbers = enumerate(numbered(times))
    return [Frame(folder / f"{n}.png", number, times[n]) for n, number in numbers], (height, width)
