"""The user's own footage: a video, a folder of frames, or a folder of either."""

from pathlib import Path
from typing import Any

from normscope.data import accounting
from normscope.data.fingerprints import content_digest
from normscope.data.folders import image_files
from normscope.data.images import image_size_of
from normscope.data.splitter import SplitOptions
from normscope.errors import UserError
from normscope.families.depth.clips import Clip, remark_on_gaps
from normscope.families.depth.datasets.cameras import (
    Intrinsics,
    camera_for,
    framing_of,
    has_distortion,
)
from normscope.families.depth.footage import footage_in, numbered_frames
from normscope.families.depth.geometry import intrinsics as cameras
from normscope.families.depth.geometry.undistortion import oversampled
from normscope.families.depth.side_maps import remark_on_likely_maps, without_maps
from normscope.families.depth.source import ClipData
from normscope.families.depth.splits import split_footage
from normscope.families.depth.still_frames import moving_parts
from normscope.families.depth.video_files import usable_video


def load(
    *,
    root: str,
    intrinsics: Intrinsics,
    field_of_view: float | None,
    plain_reading: bool = False,
    undistort: bool = True,
    mirror_videos: bool = True,
    skip_still: bool = True,
    **options: Any,
) -> ClipData:
    """With `plain_reading`, every folder is a clip, and every clip has one rate."""
    if bool(intrinsics) == bool(field_of_view):
        raise UserError(
            "Set either data.intrinsics=[fx,fy,cx,cy], in pixels of the frames, or to a camera "
            "file; or data.field_of_view, in degrees across their width."
        )
    split, footage = SplitOptions.taken_from(options), footage_in(Path(root))
    if plain_reading:
        remark_on_likely_maps(footage)
    else:
        footage = without_maps(footage)
    decoded = image_size_of(options["image_size"])
    decoded = oversampled(decoded) if undistort and has_distortion(intrinsics) else decoded
    clips, skipped = [], []
    for path in _distinct(footage):
        if path.is_dir():
            frames = numbered_frames(image_files(path), one_rate=plain_reading)
            framing = framing_of([frame.path for frame in frames])
            stored = framing.size
        else:
            stored = decoded
            video = usable_video(
                path,
                stored,
                skip_bad=options.get("skip_bad_images", False),
                option="data.skip_bad_images=true",
                one_rate=plain_reading,
                mirror=mirror_videos,
            )
            if video is None:
                skipped.append(path)
                continue
            frames, framing = video
        if field_of_view:
            matrix, lens = cameras.from_field_of_view(field_of_view, framing.shown), None
            matrix = cameras.resized(matrix, framing.shown, stored)
        else:
            origin = f"data.intrinsics, for {path},"
            matrix, lens = camera_for(intrinsics, framing, origin, undistort=undistort)
            matrix = cameras.resized(matrix, framing.size, stored)
        remark_on_gaps(path.name, frames)
        clips.append(
            Clip(path.name, frames, stored, matrix, undistortion=lens, filmed=framing.size)
        )
    if not clips:
        raise UserError(f"data.root ({root}) holds no video that can be read.")
    clips = moving_parts(clips, options, skip_still=skip_still and split.test_fraction < 1)
    return ClipData(split_footage(clips, split), skipped=skipped, **options)


def _distinct(footage: list[Path]) -> list[Path]:
    firsts: dict[str, Path] = {}
    for path in footage:
        files = [path] if path.is_file() else image_files(path)
        first = firsts.setdefault(content_digest(files), path)
        if first != path:
            accounting.leave_out("clips", f"with the same content as {first.name}", [path], files)
    return list(firsts.values())
