"""Refining one snippet: its motions from matches, and then those and its depth together."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from normscope.families.depth.refinement import alignment, epipolar
from normscope.families.depth.refinement.evidence import is_supported
from normscope.families.depth.refinement.matching import Matches, find_matches, on_grid
from normscope.families.depth.refinement.pyramid import Level, pyramid, resized
from normscope.interface import Array

_FEWEST_MATCHES = 0.05  # The share of the patches that must be sharp, and fit the motion.
_MOST_OUTLIERS = 0.25  # Of the sharp ones. With more, the motion may be that of an object.
_MOST_FIXED = 0.3  # If more of a frame stays in place, it may be the camera that does.
_BLACK, _BAR_EDGE = 20, 2  # The grey level up to which a bar is black, and its blur in pixels.
_FEWEST_PIXELS = 8  # Along each side of the picture.
_SURE = 3.0  # The parallax of a match that tells its depth, in standard deviations.
_LEAST_PARALLAX = 1.0  # The median in pixels, in the source that has the most.
_STILL = 0.1  # With less to a source, a further frame cannot be guessed from its motion.
# After aligning, the misfit of the matches may be so many times what it was, and so much more.
_MISFIT_FACTOR, _MISFIT_SLACK = 1.25, 1.0


class Refined(NamedTuple):
    """In the net's unit. Where the frames give too little evidence, the values are the net's."""

    disparity: Array  # [height, width]
    motions: Array  # [sources, 4, 4]
    corrected: Array  # Boolean [height, width].
    parallax: Array  # [sources]: the median in pixels. It is 0 where no motion was found.

    @classmethod
    def unchanged(cls, disparity: Array, motions: Array) -> "Refined":
        return cls(disparity, motions, np.zeros(disparity.shape, bool), np.zeros(len(motions)))


class _Source(NamedTuple):
    frame: Array
    motion: Array
    matches: Matches | None  # None if they were too few, and the motion is the first guess.
    parallax: float


def refine(
    frames: Array, intrinsics: Array, disparity: Array, motions: Array, beyond: Mapping[int, Array]
) -> Refined:
    """`frames` are uint8 [length, height, width, 3], and `motions` lead from the middle one.

    `beyond` has further frames, by the index of the source that is halfway to each.
    """
    is_sound = np.isfinite(motions).all() and np.isfinite(disparity).all() and disparity.min() > 0
    picture = _picture(frames, intrinsics)
    if not (is_sound and picture):
        return Refined.unchanged(disparity, motions)
    part, intrinsics = picture
    beyond = {index: frame[part] for index, frame in beyond.items()}
    found = _refined(frames[:, *part], intrinsics, disparity[part], motions, beyond)
    whole, corrected = disparity.copy(), np.zeros(disparity.shape, bool)
    whole[part], corrected[part] = found.disparity, found.corrected
    return found._replace(disparity=whole, corrected=corrected)


def matches_in(frames: Array, intrinsics: Array) -> list[tuple[Matches, Array]]:
    """Without a net's guess: those of the middle frame in the next, if any, and their motion."""
    if not (picture := _picture(frames, intrinsics)):
        return []
    part, intrinsics = picture
    target, *others = frames[len(frames) // 2 :, *part]
    flat = np.ones(target.shape[:2], np.float32)
    sources = _matched(target, np.array(others[:1]), intrinsics, flat, np.eye(4)[None])
    return [(source.matches, source.motion) for source in sources if source.matches]


def _picture(frames: Array, intrinsics: Array) -> tuple[tuple[slice, ...], Array] | None:
    """The rows and columns between any black bars, and the intrinsics of that part."""
    is_lit, part = frames.max(axis=(0, 3)) > _BLACK, []
    for lines in (is_lit.any(axis=1), is_lit.any(axis=0)):
        first, last = (bar and bar + _BAR_EDGE for bar in (lines.argmax(), lines[::-1].argmax()))
        part.append(slice(first, max(len(lines) - last, 0)))
    if min(is_lit[*part].shape) < _FEWEST_PIXELS:
        return None
    shifted = intrinsics.astype(float)
    shifted[:2, 2] -= [part[1].start, part[0].start]
    return tuple(part), shifted


def _refined(
    frames: Array, intrinsics: Array, disparity: Array, motions: Array, beyond: Mapping[int, Array]
) -> Refined:
    middle = len(frames) // 2
    target, others = frames[middle], np.delete(frames, middle, axis=0)
    sources = _matched(target, others, intrinsics, disparity, motions)
    motions = np.array([source.motion for source in sources])
    parallax = np.array([source.parallax for source in sources])
    by_matches = Refined.unchanged(disparity, motions)._replace(parallax=parallax)
    if not (sources[middle - 1].matches and sources[middle].matches):
        return by_matches
    if beyond := {index: frame for index, frame in beyond.items() if parallax[index] > _STILL}:
        guesses = np.array([motions[index] @ motions[index] for index in beyond])
        sources += _matched(target, np.array([*beyond.values()]), intrinsics, disparity, guesses)
    if max(source.parallax for source in sources) < _LEAST_PARALLAX:
        return by_matches

    nearest = [middle - 1, middle]
    used = nearest + [i for i, each in enumerate(sources) if each.matches and i not in nearest]
    levels = pyramid(np.array([target, *(sources[i].frame for i in used)]), intrinsics)
    correction, aligned = alignment.align_with_depth(
        levels, disparity, np.array([sources[index].motion for index in used])
    )
    # A wrong depth from the net, a rolling shutter or a wrong lens pulls the alignment astray.
    pairs = [(sources[index], motion) for index, motion in zip(nearest, aligned, strict=False)]
    before = sum(epipolar.misfit(s.matches, s.motion) for s, _ in pairs if s.matches)
    after = sum(epipolar.misfit(s.matches, motion) for s, motion in pairs if s.matches)
    if after > _MISFIT_FACTOR * before + _MISFIT_SLACK:
        return by_matches

    supported = is_supported(levels[-1], resized(disparity, levels[-1].size), correction, aligned)
    corrected = resized(supported, disparity.shape) > 0.5
    for index, motion in zip(used, aligned, strict=True):
        if index < len(motions):
            motions[index] = motion
    factors = np.exp(resized(correction, disparity.shape) * corrected)
    return Refined(disparity * factors, motions, corrected, parallax)


def _matched(
    target: Array, frames: Array, intrinsics: Array, disparity: Array, guesses: Array
) -> list[_Source]:
    levels = pyramid(np.array([target, *frames]), intrinsics)
    starts = alignment.align(levels[:2], disparity, guesses)
    coarse = alignment.residuals(levels[0], resized(disparity, levels[0].size), starts)
    all_matches = find_matches(levels, coarse.warp.places, coarse.gains)
    found, outliers = [], []
    for start, matches in zip(starts, all_matches, strict=True):
        motion = epipolar.best_motion(matches, start)
        fits = epipolar.Fit.of(matches, motion[None]).misfits[0] < 0.5
        is_enough = np.mean(matches.is_sharp & fits) >= _FEWEST_MATCHES
        found.append((matches, motion) if is_enough else None)
        outliers += [np.mean(~fits[matches.is_sharp])] if is_enough else []
    if sum(outliers) > _MOST_OUTLIERS * len(outliers) or levels[-1].is_fixed.mean() > _MOST_FIXED:
        found = [None] * len(found)
    _set_lengths([each for each in found if each], on_grid(resized(disparity, levels[-1].size)))
    return [
        _Source(frame, each[1], each[0], _parallax(levels[-1], disparity, each[1]))
        if each
        else _Source(frame, guess, None, 0.0)
        for frame, guess, each in zip(frames, guesses, found, strict=True)
    ]


def _set_lengths(found: list[tuple[Matches, Array]], net: Array) -> None:
    """Changes the shifts in place, so that the matches' disparities are like the `net`'s.

    Where the sources share enough sure matches, those settle how long each is beside the others.
    """
    measured = [epipolar.parallaxes(*each) for each in found]
    lengths = np.array([_median(own / net, weights * net) for own, weights in measured])
    if len(found) > 1 and lengths.all():
        first, first_weights = measured[0]
        relative = []
        for own, weights in measured:
            certainty = np.minimum(own * weights, first * first_weights)
            is_sure = certainty > _SURE
            if is_sure.mean() >= _FEWEST_MATCHES:
                relative.append(_median(own[is_sure] / first[is_sure], certainty[is_sure]))
        if len(relative) == len(found):
            lengths = np.array(relative) * lengths.sum() / sum(relative)
    for (_, motion), length in zip(found, lengths, strict=True):
        motion[:3, 3] *= length


def _median(values: Array, weights: Array) -> float:
    return float(np.quantile(values, 0.5, weights=weights + 1e-12, method="inverted_cdf"))


def _parallax(level: Level, disparity: Array, motion: Array) -> float:
    own, motions = resized(disparity, level.size), motion[None]
    flow = alignment.depth_flow(level, level.warp(own, motions), own, motions)
    return float(np.median(np.hypot(*flow)))
