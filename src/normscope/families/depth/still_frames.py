"""Finding the frames in which the camera stands still, whatever moves in front of it.

Frames are cut into blocks. A block without texture says nothing. The others either rest or change.
Before a still camera most of them rest now and then, between passers-by. Before a moving one,
only a bonnet, a caption or the far distance does.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter, maximum_filter1d

from normscope.data import accounting
from normscope.data.cache import cached_value, digest
from normscope.data.files_as_rows import UNREADABLE
from normscope.data.fingerprints import digest_of_present
from normscope.data.images import DECODING_VERSION, find_bit_depth, read_image
from normscope.errors import UserError, some_of
from normscope.families.depth.clips import Clip, Frame
from normscope.interface import Array

log = logging.getLogger(__name__)

_VERSION = 1  # Part of the cache key.
_MOST_PIXELS = 128 * 128  # Larger frames are judged at this size, where sensor noise has cancelled.
_SPAN = 8  # Steps between the frames that are compared, so that slow motion adds up.
_LEAST_GRADIENT = 1.0  # Grey levels per pixel, in a block with texture.
_LEAST_CROSSWISE = 0.05  # Of the squared gradients, in the direction that has least.
_MOST_SHIFT = 0.1  # Pixels over the span, for an edge. It is twice that for a texture.
_MOST_CHANGE = 0.6  # Of a resting block, in units of its gradient.
_RESTING_NOW, _RESTING_NEARBY = 0.2, 0.5  # Shares of the blocks with texture.
_LEAST_BACKGROUND = 0.08  # A share of all blocks.
_REASON = "in which the camera hardly moves"


def moving_parts(
    clips: Sequence[Clip], options: Mapping[str, Any], *, skip_still: bool
) -> list[Clip]:
    """Without the still frames, which leave gaps. Unless `skip_still`, they are only named.

    The `options` are those of `ClipData`.
    """
    step, bit_depth = options["frame_step"], options.get("bit_depth")
    paths = [frame.path for clip in clips for frame in clip.frames]
    content = digest_of_present(paths)

    def find() -> list[list[int]]:
        log.info("Looking for frames %s, once.", _REASON)
        bits = bit_depth or find_bit_depth(paths, content)
        with ThreadPoolExecutor() as pool:
            read = (pool.map(partial(_grey, clip, bits), clip.frames) for clip in clips)
            return [_still_rows(frames, step) for frames in read]

    layout = [(len(clip.frames), clip.size) for clip in clips]
    key = digest(content, layout, step, bit_depth, DECODING_VERSION, _VERSION)
    found = cached_value("still", key, find)
    kept = []
    for clip, rows in zip(clips, map(set, found), strict=True):
        still = [frame for row, frame in enumerate(clip.frames) if row in rows]
        names = [clip.name_of(frame) for frame in still]
        if skip_still:
            reason = f"{_REASON} (see data.skip_still)"
            accounting.leave_out("frames", reason, names, [frame.path for frame in still])
            kept.append(clip.only(f for row, f in enumerate(clip.frames) if row not in rows))
        else:
            accounting.remark("frames", f"{_REASON}, and which teach no depth", names)
            kept.append(clip)
    if clips and not any(clip.frames for clip in kept):
        raise UserError(
            f"The camera hardly moves in {some_of(dict.fromkeys(clip.name for clip in clips))}: "
            "the background stays in place, and depth can only be learnt from the camera's "
            f"motion. If it moves very slowly, raise data.frame_step from {step}. To use these "
            "frames anyway, set data.skip_still=false."
        )
    return [clip for clip in kept if clip.frames]


def _still_rows(read: Iterable[Array | None], step: int) -> list[int]:
    frames = {row: grey for row, grey in enumerate(read) if grey is not None}
    is_still = still_among(list(frames.values()), step)
    return np.array(list(frames))[is_still].tolist()


def _grey(clip: Clip, bit_depth: int | None, frame: Frame) -> Array | None:
    """None for a bad file, which is reported when the frames are read for training."""
    scale = min(1, np.sqrt(_MOST_PIXELS / np.prod(clip.size)))
    height, width = (max(round(side * scale), 16) for side in clip.size)
    try:
        strip = read_image(frame.path, (height, width * clip.tiles), bit_depth)
    except (*UNREADABLE, UserError):
        return None
    return np.split(strip, clip.tiles, axis=1)[frame.tile].mean(axis=-1).round().astype(np.uint8)


def still_among(frames: Sequence[Array], step: int = 1) -> Array:
    """Whether each of a clip's grey `frames` lies in a span over which the background rests."""
    is_still, span = np.zeros(len(frames), bool), min(_SPAN * step, len(frames) - 1)
    if span < step:
        return is_still
    most_shift = _MOST_SHIFT * max(span / (_SPAN * step), 0.5)
    starts = range(len(frames) - span)
    shifts = np.array([_shifts(frames[n], [frames[n + step], frames[n + span]]) for n in starts])
    # Each [starts, blocks]. The next frame counts too, as a swinging camera returns to its place.
    to_next, over_span = shifts[:, 0], np.fmax(shifts[:, 0], shifts[:, 1])
    # In a crowd, a block may be free for only two frames in a row.
    resting = (over_span < most_shift) | (to_next < _MOST_SHIFT / 6)
    ever_telling, ever_resting = (
        maximum_filter1d(blocks, 4 * span + 1, axis=0).mean(axis=1)
        for blocks in (~np.isnan(to_next), resting)
    )
    has_background = ever_resting > np.maximum(_RESTING_NEARBY * ever_telling, _LEAST_BACKGROUND)
    rests = has_background & _is_at_rest(over_span, most_shift)
    for start in starts:
        if rests[start] or _is_frozen(frames[start : start + span + 1 : step]):
            is_still[start : start + span + 1] = True
    # Something large has passed, if the same background is back soon afterwards.
    for before, after in pairwise(np.flatnonzero(is_still).tolist()):
        if 1 < after - before <= 4 * span:
            across = _shifts(frames[before], [frames[after]])
            is_still[before + 1 : after] = _is_at_rest(across, _MOST_SHIFT)
    return is_still


def _is_at_rest(shifts: Array, most_shift: float) -> Array:
    return (shifts < most_shift).sum(axis=-1) > _RESTING_NOW * (~np.isnan(shifts)).sum(axis=-1)


def _is_frozen(frames: Sequence[Array]) -> bool:
    """Such as a black picture, which has no texture to judge by."""
    return all(np.abs(frame.astype(int) - frames[0]).max() <= 1 for frame in frames[1:])


def _shifts(frame: Array, others: Sequence[Array]) -> Array:
    """[others, blocks] in pixels. Infinite after a large change, and NaN where nothing tells."""
    smooth = gaussian_filter(np.array([frame, *others], np.float32), (0, 1, 1))
    gradients, changes = _blocks(np.array(np.gradient(smooth[0]))), _blocks(smooth[1:] - smooth[0])
    # Without each block's mean, a change of exposure or light is no motion.
    gradients, changes = (v - v.mean(axis=-1, keepdims=True) for v in (gradients, changes))
    structure = np.einsum("ibp,jbp->bij", gradients, gradients) / gradients.shape[-1]
    weakest, strongest = np.linalg.eigvalsh(structure).T
    energy = np.where(strongest + weakest > _LEAST_GRADIENT**2, strongest + weakest, np.nan)
    # A small shift changes a block in proportion to its gradient, and noise does not.
    shifts = np.linalg.norm((changes[:, None] * gradients).mean(axis=-1), axis=1) / energy
    shifts[np.square(changes).mean(axis=-1) > _MOST_CHANGE**2 * energy] = np.inf
    # Stripes or a lone edge, such as the horizon, look the same after a shift along them.
    shifts[(shifts < _MOST_SHIFT) & (weakest < _LEAST_CROSSWISE * energy)] = np.nan
    return shifts


def _blocks(images: Array) -> Array:
    """[count, height, width] to [count, blocks, pixels]."""
    count, height, width = images.shape
    side = 8 if height * width >= 64 * 64 else 4
    rows, columns = height // side, width // side
    cut = images[:, : rows * side, : columns * side].reshape(count, rows, side, columns, side)
    return cut.swapaxes(2, 3).reshape(count, rows * columns, -1)
