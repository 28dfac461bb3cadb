"""The user's own footage: a video, a folder of frames, or a folder of either."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from normscope.data.fingerprints import content_digest
from normscope.data.folders import image_files
from normscope.data.images import first_size, image_size_of
from normscope.errors import UserError
from normscope.families.depth.clips import Clip, divided
from normscope.families.depth.footage import footage_in, numbered_frames, video_frames
from normscope.families.depth.geometry import intrinsics as cameras
from normscope.families.depth.source import ClipData

log = logging.getLogger(__name__)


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
    clips, footage = [], footage_in(Path(root))
    digests = [content_digest([path] if path.is_file() else image_files(path)) for path in footage]
    for path, content in zip(footage, digests, strict=True):
        first = footage[digests.index(content)]
        if first != path:
            log.warning("%s is a copy of %s, so it is left out.", path, first.name)
            continue
        if path.is_dir():
            frames = numbered_frames(image_files(path))
            filmed = shown = stored = first_size([frame.path for frame in frames])
        else:
            stored = image_size_of(options["image_size"])
            frames, filmed, shown = video_frames(path, stored)
        if field_of_view:
            matrix = cameras.resized(
                cameras.from_field_of_view(field_of_view, shown), shown, stored
            )
        else:
            matrix = cameras.given_matrix(intrinsics)
            cameras.require_pixels(matrix, filmed, f"For {path}, data.intrinsics")
            matrix = cameras.resized(matrix, filmed, stored)
        clips.append(Clip(path.name, frames, stored, matrix))
    return ClipData(divided(clips, validation_fraction, test_fraction), **options)
