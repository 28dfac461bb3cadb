"""Refinement against the known geometry of generated rooms, from poor first guesses."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation

from normscope.families.depth.clips import Clip, Frame
from normscope.families.depth.evaluation.tracks import degrees_of, tracks_of, trajectory_ate
from normscope.families.depth.fusion import Cloud, fused_cloud
from normscope.families.depth.geometry.trajectories import matrices
from normscope.families.depth.refinement.clip import ClipRefiner, Snippet
from normscope.families.depth.refinement.snippet import refine
from normscope.families.depth.windows import windows_of
from normscope.families.rooms.cameras import camera_path
from normscope.families.rooms.render import Camera, cast, focal_length, photograph
from normscope.families.rooms.scene import make_room, room_generator

SIZE = (64, 64)
INTRINSICS = np.array([[focal_length(64), 0, 31.5], [0, focal_length(64), 31.5], [0, 0, 1]])


@cache
def walk(number=0):
    generator = room_generator(0, "validation", number)
    room = make_room(generator)
    return room, camera_path(room, 12, generator)


def filmed(room, cameras, size=SIZE):
    """Frames, disparities and camera-to-world poses."""
    rotations = np.array([camera.rotation @ np.diag([1, -1, -1]) for camera in cameras])
    return (
        np.array([photograph(room, camera, size) for camera in cameras]),
        np.array([1 / cast(room, camera, size).depth for camera in cameras]),
        matrices(rotations, np.array([camera.position for camera in cameras])),
    )


def motions_of(poses):
    middle = len(poses) // 2
    return np.linalg.solve(np.delete(poses, middle, axis=0), poses[middle])


def guessed(disparity, motions):
    """As a net might: blurred and tilted, and with each motion off by over a degree."""
    tilt = np.linspace(0.85, 1.15, disparity.shape[1], dtype=np.float32)
    wrong = motions.copy()
    wrong[:, :3, :3] = Rotation.from_rotvec([0.01, -0.02, 0.005]).as_matrix() @ motions[:, :3, :3]
    wrong[:, :3, 3] = 0.8 * motions[:, :3, 3] + 0.02
    return gaussian_filter(disparity, 6) * tilt, wrong


def abs_rel(disparity, truth):
    ratios = truth / disparity
    return np.abs(ratios * np.median(1 / truth) / np.median(1 / disparity) - 1).mean()


def degrees_off(motions, truth):
    return degrees_of(np.linalg.solve(motions, truth)).max()


def snippet(length=3):
    room, cameras = walk()
    frames, disparities, poses = filmed(room, cameras[4 : 4 + length])
    return frames, disparities[length // 2], motions_of(poses)


@pytest.mark.parametrize("case", ["plain", "five frames", "exposure"])
def test_depth_and_motion_come_near_the_truth(case):
    frames, disparity, motions = snippet(5 if case == "five frames" else 3)
    if case == "exposure":
        frames = np.rint(frames * np.reshape([0.7, 0.85, 1], (3, 1, 1, 1))).astype(np.uint8)
    guess = guessed(disparity, motions)
    found = refine(frames, INTRINSICS, *guess, {})
    assert abs_rel(guess[0], disparity) > 0.08
    assert abs_rel(found.disparity, disparity) < 0.04
    assert degrees_off(found.motions, motions) < 0.3
    # Depth and motion keep one unit, which is the guess's.
    unit = np.median(found.disparity / disparity)
    np.testing.assert_allclose(found.motions[:, :3, 3] * unit, motions[:, :3, 3], atol=0.03)
    assert np.median(found.disparity / guess[0]) == pytest.approx(1, abs=0.02)
    np.testing.assert_array_equal(found.disparity[~found.corrected], guess[0][~found.corrected])


def test_a_large_frame_of_odd_sides_is_refined_at_a_smaller_size():
    room, cameras = walk()
    frames, disparities, poses = filmed(room, cameras[4:7], (151, 203))
    intrinsics = np.array([[focal_length(203), 0, 101], [0, focal_length(203), 75], [0, 0, 1]])
    guess = guessed(gaussian_filter(disparities[1], 15), motions_of(poses))
    found = refine(frames, intrinsics, *guess, {})
    assert abs_rel(found.disparity, disparities[1]) < abs_rel(guess[0], disparities[1]) / 2
    assert degrees_off(found.motions, motions_of(poses)) < 0.2


def test_the_rotation_is_found_even_if_the_depth_is_upside_down():
    frames, disparity, motions = snippet()
    guess, wrong = guessed(disparity, motions)
    assert degrees_off(refine(frames, INTRINSICS, guess[::-1], wrong, {}).motions, motions) < 0.4


def test_a_camera_that_only_turns_gets_its_rotation_and_keeps_its_depth():
    room, cameras = walk()
    turns = Rotation.from_rotvec(np.outer([-1, 0, 1], [0.02, 0.05, 0.01])).as_matrix()
    turning = [Camera(cameras[5].position, cameras[5].rotation @ turn) for turn in turns]
    frames, disparities, poses = filmed(room, turning)
    guess = guessed(disparities[1], motions_of(poses))
    found = refine(frames, INTRINSICS, *guess, {})
    assert (
        degrees_off(found.motions, motions_of(poses)) < degrees_off(guess[1], motions_of(poses)) / 4
    )
    assert not found.corrected.any()
    np.testing.assert_array_equal(found.disparity, guess[0])


@pytest.mark.parametrize("case", ["blank", "noise", "other rooms", "not finite"])
def test_without_evidence_the_guess_stands(case):
    frames, disparity, motions = snippet()
    guess = guessed(disparity, motions)
    if case == "blank":
        frames[:] = 200
    elif case == "noise":
        frames = np.random.default_rng(0).integers(100, 110, frames.shape, np.uint8)
    elif case == "other rooms":
        frames[::2] = [photograph(walk(n)[0], walk(n)[1][0], SIZE) for n in (1, 2)]
    else:
        guess[0][3, 3] = np.nan
    found = refine(frames, INTRINSICS, *guess, {})
    np.testing.assert_equal((found.disparity, found.motions), guess)
    assert not found.corrected.any()


def test_what_travels_with_the_camera_is_not_sent_to_infinity():
    frames, disparity, motions = snippet()
    bonnet = gaussian_filter(
        np.random.default_rng(0).uniform(-300, 550, (16, 24, 3)), (1.5, 1.5, 0)
    )
    frames[:, 48:, 20:44] = bonnet.clip(0, 255)
    guess = guessed(disparity, motions)
    found = refine(frames, INTRINSICS, *guess, {})
    assert np.quantile((found.disparity / guess[0])[51:, 23:41], 0.05) > 0.8
    assert (
        abs_rel(found.disparity[:44], disparity[:44]) < abs_rel(guess[0][:44], disparity[:44]) / 2
    )
    assert degrees_off(found.motions, motions) < 0.5


@cache
def refined_walk(step):
    """The guesses' unit jumps from snippet to snippet."""
    frames, disparities, poses = filmed(*walk())
    clip = Clip("walk", [Frame(Path(f"{n}.png"), n, n) for n in range(9)], SIZE, INTRINSICS)
    windows, refiner, found = list(windows_of(clip, 3, step, overlapping=True)), ClipRefiner(), []
    for window in windows:
        numbers = [frame.number for frame in window.frames]
        disparity, motions = guessed(disparities[numbers[1]], motions_of(poses[numbers]))
        unit = 1.3 if step == 1 and numbers[1] % 2 else 1.0
        motions[:, :3, 3] *= unit
        arrays = frames[numbers], INTRINSICS, disparity / unit, motions
        found += refiner.add(Snippet(clip, window, *arrays))
    return dict(zip(windows, found + refiner.finish(), strict=True)), frames, disparities, poses


@pytest.mark.parametrize("step", [1, 2])
def test_a_clip_keeps_one_scale(step):
    found, _, disparities, poses = refined_walk(step)
    units = [np.median(disparities[w.target.number] / own.disparity) for w, own in found.items()]
    assert max(units) / min(units) < 1.08
    assert all(
        abs_rel(own.disparity, disparities[w.target.number]) < 0.05 for w, own in found.items()
    )
    (track,) = tracks_of({w: own.motions for w, own in found.items() if w.is_on_track})
    assert trajectory_ate(track.poses, poses[:9:step]) < 0.02


def test_the_fused_cloud_lies_on_the_room_and_ends_with_the_path():
    found, frames, disparities, _ = refined_walk(1)
    (track,) = tracks_of({window: own.motions for window, own in found.items()})
    clouds = [
        Cloud.of(1 / own.disparity, frames[w.target.number], own.corrected, INTRINSICS, len(found))
        for w, own in found.items()
    ]
    content = fused_cloud(clouds, track.poses[1:-1], track.poses).partition(b"end_header\n")[2]
    vertices = np.frombuffer(content, [("position", "<f4", 3), ("colour", "u1", 3)])
    scene, path = np.split(vertices, [-65])
    assert len(scene) < sum(len(cloud.points) for cloud in clouds) / 1.5
    assert (path["colour"] == [255, 0, 0]).all()
    np.testing.assert_allclose(path["position"][::8], track.poses[:, :3, 3], atol=1e-6)
    # The cloud is in the first camera's frame, so that camera sees it at its true depths.
    points = scene["position"][scene["position"][:, 2] > 0]
    x, y = np.rint((points @ INTRINSICS.T)[:, :2].T / points[:, 2]).astype(int)
    is_seen = (np.minimum(x, y) >= 0) & (np.maximum(x, y) < 64)
    ratios = points[is_seen, 2] * disparities[0][y[is_seen], x[is_seen]]
    assert np.median(np.abs(ratios / np.median(ratios) - 1)) < 0.04
