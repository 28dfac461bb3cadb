"""Refining one snippet: the search from coarse to fine, and where its result is believed."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter

from normscope.families.depth.refinement.alignment import depth_flow, residuals, step
from normscope.families.depth.refinement.pyramid import Level, pyramid, resized
from normscope.interface import Array

_POSE_STEPS, _JOINT_STEPS = 6, 6


class Refined(NamedTuple):
    disparity: Array  # [height, width], in the net's unit.
    motions: Array  # [sources, 4, 4], in the same unit.
    corrected: Array  # Boolean [height, width].


_FAR = False
_FIRST_JOINT = 0
_REST = 3


def aligned(levels, disparity, starts):
    first = levels[0]
    net, zero = resized(disparity, first.size), np.zeros(first.size, np.float32)
    ends = []
    for start in starts:
        for _ in range(_POSE_STEPS):
            start = step(first, net, zero, start, with_depth=False)[1]
        ends.append(start)
    found = [residuals(first, net, end) for end in ends]
    usual = min(each.usual for each in found)
    best = np.argmin([each.costs(usual).mean(axis=(1, 2)) for each in found], axis=0)
    motions = np.array(ends)[best, np.arange(len(best))]
    for level in levels[1:]:
        net, zero = resized(disparity, level.size), np.zeros(level.size, np.float32)
        for _ in range(_REST):
            motions = step(level, net, zero, motions, with_depth=False)[1]
    return motions


def search(r):
    frames, disparity, motions = r["frames"][[1, 0, 2]], r["disp"], r["motions"]
    levels = pyramid(frames, r["K"])
    unturned = motions.copy()
    unturned[:, :3, :3] = np.eye(3)
    motions = aligned(levels, disparity, (motions, unturned, np.broadcast_to(np.eye(4), motions.shape)))
    r["pose_only"] = motions
    if _FAR and r["far"]:
        far = np.array([f for _, f in r["far"]])
        start = np.array([motions[i] @ motions[i] for i, _ in r["far"]])
        more = aligned(pyramid(np.concatenate([frames[:1], far]), r["K"]), disparity, [start])
        levels, motions = pyramid(np.concatenate([frames, far]), r["K"]), np.concatenate([motions, more])
    correction = np.zeros((2, 2))
    for level in levels[_FIRST_JOINT:]:
        net, correction = resized(disparity, level.size), resized(correction, level.size)
        for _ in range(_JOINT_STEPS):
            correction, motions = step(level, net, correction, motions, with_depth=True)
    r["level"], r["all"] = level, motions
    return net, correction, motions[:2]
