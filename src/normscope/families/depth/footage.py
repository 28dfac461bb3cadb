"""Finding the frames of videos and of folders."""

import json
import logging
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import av
import numpy as np
from PIL import Image

from normscope.data import limits
from normscope.data.cache import cached_folder, digest
from normscope.data.fingerprints import content_digest
from normscope.data.folders import contents, entries, image_files
from normscope.errors import UserError, some_of
from normscope.families.depth.clips import Frame, numbered

log = logging.getLogger(__name__)

VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts")
_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?")

Size = tuple[int, int]


def footage_in(root: Path) -> list[Path]:
    if root.is_file():
        return [root]
    inside = [
        path
        for path in entries(root)
        if (image_files(path) if path.is_dir() else path.suffix.lower() in VIDEO_SUFFIXES)
    ]
    # A few loose images beside the videos are their thumbnails.
    if len(image_files(root)) > max(2, 2 * len(inside)):
        return [root]
    if not inside:
        raise UserError(
            f"data.root ({root}) should hold frames or videos, but has: {contents(root)}."
        )
    return inside


def numbered_frames(paths: Sequence[Path]) -> list[Frame]:
    """Names differ only in their numbers. If just one of those varies, it tells the gaps."""
    folder = paths[0].parent
    patterns = {_NUMBER.sub("#", path.stem).casefold(): path.name for path in reversed(paths)}
    if len(patterns) > 1:
        raise UserError(
            f"{folder} has frames that are named in several ways: {some_of(patterns.values())}. "
            "Give each clip a folder of its own, with nothing but its numbered frames."
        )
    numbers = np.array([_NUMBER.findall(path.stem) for path in paths], float)
    varying = numbers[:, np.ptp(numbers, axis=0) > 0]
    if varying.shape[1] > 1:
        log.warning("Several numbers vary in the names in %s, so gaps cannot be told.", folder)
    times = varying[:, 0].tolist() if varying.shape[1] == 1 else list(range(len(paths)))
    # Sorted again as decimals: 1.25 comes before 1.5, though 25 is more than 5.
    timed = sorted(zip(times, paths, strict=True))
    for (time, first), (later, second) in pairwise(timed):
        if time == later:
            raise UserError(f"{folder} has both {first.name} and {second.name}. Keep one.")
    numbering = zip(timed, numbered(sorted(times)), strict=True)
    return [Frame(path, number, time) for (time, path), number in numbering]


def video_frames(video: Path, size: Size) -> tuple[list[Frame], Size, Size]:
    """Decoded once into the cache, upright and resized.

    Also returns the size in pixels, and the size as shown, which differs if they are not square.
    """

    def decode(folder: Path) -> None:
        log.info("Decoding %s, once.", video)
        times, filmed, shown = [], size, size
        try:
            # An open file, so that FFmpeg never takes the name for a protocol.
            with video.open("rb") as file, av.open(file, "r") as container:
                stream = container.streams.video[0]
                if stream.width * stream.height > limits.MOST_PIXELS:
                    raise UserError(f"{video} has frames of over {limits.MOST_PIXELS:,} pixels.")
                for number, frame in enumerate(container.decode(stream)):
                    pixels = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                    image = Image.fromarray(pixels).resize(size[::-1], Image.Resampling.BILINEAR)
                    image.save(folder / f"{number}.png", compress_level=1)
                    times.append(number if frame.time is None else frame.time)
                    filmed = (pixels.shape[0], pixels.shape[1])
                    aspect = stream.sample_aspect_ratio or 1
                    shown = (frame.height, round(frame.width * aspect))
                    shown = shown[::-1] if round(frame.rotation / 90) % 2 else shown
        except (av.FFmpegError, IndexError) as error:
            raise UserError(
                f"{video} should be a whole video, but cannot be decoded: {error}."
            ) from None
        if len(times) < 2:
            raise UserError(f"{video} has {len(times)} frames, but should be a video or a folder.")
        (folder / "video.json").write_text(json.dumps([times, filmed, shown]))

    folder = cached_folder(Path("videos", digest(content_digest([video]), size)), decode)
    times, filmed, shown = json.loads((folder / "video.json").read_text())
    frames = [Frame(folder / f"{n}.png", at, times[n]) for n, at in enumerate(numbered(times))]
    return frames, tuple(filmed), tuple(shown)
