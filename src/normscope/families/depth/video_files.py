"""Decoding a video into the cache."""

import json
import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from PIL import Image

from normscope.data import accounting
from normscope.data.cache import cached_folder, digest
from normscope.data.fingerprints import content_digest, is_file
from normscope.data.images import MOST_PIXELS
from normscope.data.orientation import BY_QUARTER_TURNS, UPRIGHT, Orientation, display_orientation
from normscope.errors import UserError
from normscope.families.depth.clips import Frame, numbered
from normscope.families.depth.datasets.cameras import Framing
from normscope.families.depth.geometry.intrinsics import Size

log = logging.getLogger(__name__)

_DECODING_VERSION = 3  # Part of the cache key.
_MOST_LOST_FRAMES = 10**6  # A damaged header may announce any number.


class BadVideoError(UserError):
    pass


class Video(NamedTuple):
    frames: list[Frame]
    framing: Framing


def usable_video(
    path: Path, size: Size, *, skip_bad: bool, option: str, **reading: bool
) -> Video | None:
    """None for a missing or damaged file that is skipped."""
    try:
        return video_frames(path, size, **reading)
    except BadVideoError as error:
        if not skip_bad:
            raise UserError(f"{error} Repair it, or leave it out with {option}.") from None
        log.warning("%s It is skipped.", error)
        reason = "that cannot be read" if is_file(path) else "that cannot be found"
        accounting.leave_out("files", reason, [path])
        return None


def video_frames(video: Path, size: Size, *, one_rate: bool = False, mirror: bool = True) -> Video:
    """Decoded once, as a player shows it, and resized. Unless `mirror`, it is only turned."""
    if not is_file(video):
        raise BadVideoError(f"{video} does not exist.")
    if not video.stat().st_size:
        raise BadVideoError(f"{video} is an empty file, but should be a video.")
    place = Path("videos", digest(content_digest([video]), size, mirror, _DECODING_VERSION))
    try:
        folder = cached_folder(place, partial(_decode, video, size, mirror), by_content=True)
    except (OSError, av.FFmpegError) as error:
        raise BadVideoError(
            f"{video} should be a whole video, but cannot be decoded: {error.strerror or error}."
        ) from None
    accounting.mark_derived(folder)
    found = json.loads((folder / "video.json").read_text())
    # Frames come in the order that they are shown in, but AVI gives them their packets' times.
    times = found["times"] if one_rate else sorted(found["times"])
    numbers = numbered(times, one_rate=one_rate)
    lost = (f"frame {len(times) + n} of {video}" for n in range(found["lost"]))
    accounting.leave_out("frames", "that a video announces, but that it ends before", lost)
    if found["is_damaged"]:
        accounting.remark("videos", "with frames that are damaged or cut short", [video])
    if found["tracks"] > 1:
        accounting.remark("videos", "with several tracks, of which only the first is read", [video])
    frames = [Frame(folder / f"{n}.png", number, times[n]) for n, number in enumerate(numbers)]
    turn = Orientation(*found["orientation"])
    if found["is_mirrored"] and not mirror:
        text = "that a player mirrors, but that data.mirror_videos=false only turns"
        accounting.remark("videos", text, [video])
    return Video(frames, Framing(tuple(found["filmed"]), tuple(found["shown"]), turn, video))


def _decode(video: Path, size: Size, mirror: bool, folder: Path) -> None:
    log.info("Decoding %s, once.", video)
    times, filmed, shown, turn, displayed = [], size, size, UPRIGHT, UPRIGHT
    # An open file, so that FFmpeg never takes the name for a protocol.
    with video.open("rb") as file, av.open(file, "r") as container:
        if not container.streams.video:
            raise BadVideoError(f"{video} has no picture, but should be a video.")
        reader = _Reader(container)
        stream = reader.stream
        if stream.width * stream.height > MOST_PIXELS:
            raise BadVideoError(f"{video} has frames of over {MOST_PIXELS:,} pixels.")
        for number, frame in enumerate(reader.frames()):
            if not number:  # Some codecs give only the first frame a display matrix.
                displayed = _orientation(frame)
            turn = displayed if mirror else BY_QUARTER_TURNS[round(frame.rotation / 90) % 4]
            pixels = turn.of_image(frame.to_ndarray(format="rgb24"))
            image = Image.fromarray(pixels).resize(size[::-1], Image.Resampling.BILINEAR)
            image.save(folder / f"{number}.png", compress_level=1)
            times.append(number if frame.time is None else frame.time)
            filmed = (pixels.shape[0], pixels.shape[1])
            aspect = stream.sample_aspect_ratio or 1
            shown = turn.of_size((frame.height, round(frame.width * aspect)))
        found = {
            "orientation": turn,
            "is_mirrored": displayed not in BY_QUARTER_TURNS,
            "lost": min(reader.frames_past_the_end(), _MOST_LOST_FRAMES),
            "is_damaged": reader.is_damaged or reader.stops_before_the_end(),
            "tracks": sum(not _is_a_cover(track) for track in container.streams.video),
        }
    if len(times) < 2:
        raise BadVideoError(f"{video} has {len(times)} frames, but should be a video or a folder.")
    described = found | {"times": times, "filmed": filmed, "shown": shown}
    (folder / "video.json").write_text(json.dumps(described))


def _orientation(frame: Any) -> Orientation:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    return UPRIGHT if matrix is None else display_orientation(np.frombuffer(matrix, np.int32))


class _Reader:
    """Decodes the first track, and notes how far the file goes, to compare with its header."""

    def __init__(self, container: Any) -> None:
        self._container, self.stream = container, container.streams.video[0]
        self._packets, self._bytes, self._seconds = 0, 0, 0.0
        self.is_damaged = False

    def frames(self) -> Iterator[Any]:
        for packet in self._container.demux():
            time = packet.dts if packet.pts is None else packet.pts
            if time is not None:  # Of every track, since the sound may outlast the picture.
                end = (time + (packet.duration or 0)) * packet.time_base
                self._seconds = max(self._seconds, float(end))
            self._bytes = max(self._bytes, (packet.pos or 0) + packet.size)
            if packet.stream is not self.stream:
                continue
            self._packets += packet.size > 0
            if self._container.format.name == "avi" and packet.dts is not None:
                self._packets = packet.dts + 1  # Its header also counts the dropped frames.
            self.is_damaged |= packet.is_corrupt
            for frame in packet.decode():
                self.is_damaged |= frame.is_corrupt
                yield frame

    def stops_before_the_end(self) -> bool:
        """A file that is written in fragments has no header for all, and is read up to a hole."""
        unread = self._container.size - self._bytes
        has_no_count = self._packets != self.stream.frames
        return has_no_count and self._bytes > 0 and unread > max(4096, self._container.size / 10)

    def frames_past_the_end(self) -> int:
        """A file's header gives their number or its duration. A transport stream's has neither."""
        if self._container.format.name == "avi":
            return max(self.stream.frames - self._packets, 0)
        if self.stream.frames and self._packets >= self.stream.frames:
            return 0
        seconds = (self._container.duration or 0) / av.time_base - self._seconds
        count = round(seconds * (self.stream.average_rate or self.stream.guessed_rate or 0))
        return count if count > 1 else 0  # The last frame's duration may be unknown.


def _is_a_cover(track: Any) -> bool:
    return bool(track.disposition & av.stream.Disposition.attached_pic)
