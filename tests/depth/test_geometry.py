"""Against known geometry. The parity test holds the same functions to the original's numbers."""

import numpy as np
import pytest
import tensorflow as tf
from originals.depth import resize_area
from scipy.ndimage import map_coordinates
from scipy.spatial.transform import Rotation

from normscope.data.resizing import enlarge_by_area
from normscope.families.depth.datasets.kitti_odometry import read_poses
from normscope.families.depth.evaluation.tracks import drifts, snippet_ate, trajectory_ate
from normscope.families.depth.geometry import intrinsics as cameras
from normscope.families.depth.geometry import trajectories
from normscope.families.depth.geometry.splat import splat
from normscope.families.depth.geometry.warp import motion_matrix, project, sample

RANDOM = np.random.default_rng(0)
K = cameras.camera_matrix(20, 24, 7.5, 5.5).astype(np.float32)[None]


def sideways(metres):
    return motion_matrix(tf.constant([[metres, 0, 0, 0, 0, 0]], tf.float32))


def test_a_pose_is_a_turn_about_x_then_y_then_z_of_the_moving_axes():
    pose = RANDOM.uniform(-2, 2, (5, 6))
    expected = trajectories.matrices(
        Rotation.from_euler("XYZ", pose[:, 3:]).as_matrix(), pose[:, :3]
    )
    np.testing.assert_allclose(motion_matrix(tf.constant(pose)), expected, atol=1e-12)


def test_a_sideways_step_shifts_pixels_by_focal_length_times_disparity():
    places = project(tf.fill([1, 12, 16, 1], 4.0), sideways(0.5), K).numpy()[0]
    np.testing.assert_allclose(
        places, np.stack(np.meshgrid(np.arange(16) + 2.5, range(12)), -1), atol=1e-5
    )


def test_sampling_is_bilinear_and_a_nan_place_gives_a_nan_pixel():
    image = RANDOM.normal(size=(2, 5, 7, 1)).astype(np.float32)
    places = RANDOM.uniform(-2, 8, (2, 9, 9, 2)).astype(np.float32)
    expected = map_coordinates(image[1, ..., 0], places[1].T[::-1], order=1, mode="nearest").T
    np.testing.assert_allclose(sample(image, places, "edge")[1, ..., 0], expected, atol=1e-5)
    assert np.isnan(sample(image, places * np.nan, "edge")).all()


def test_splatting_moves_a_plane_and_the_nearer_surface_wins():
    colours = np.zeros((1, 12, 16, 3), np.float32)
    colours[:, :, 8:] = 1
    flat = splat(colours, tf.fill([1, 12, 16, 1], 0.5), sideways(0.4), K, 1.0).numpy()[0]
    # Four pixels to the right are two of the canvas.
    np.testing.assert_allclose(
        (flat[..., 0] / flat[..., 3].clip(1e-9))[3], [0] * 5 + [1 / 8, 7 / 8, 1], atol=1e-5
    )
    assert flat[3, 0, 3] == 0
    stepped = splat(colours, 0.5 - 0.4 * colours[..., :1], sideways(0.4), K, 1.0).numpy()[0]
    assert stepped[3, 5, 0] / stepped[3, 5, 3] < 1e-6, "black, nearer, has slid over white"


def test_alignment_undoes_any_similarity_but_not_a_mirror():
    truth = trajectories.matrices(
        Rotation.random(30, rng=0).as_matrix(), RANDOM.normal(size=(30, 3))
    )
    moved = truth[7] @ trajectories.matrices(truth[:, :3, :3], 0.3 * truth[:, :3, 3])
    np.testing.assert_allclose(trajectories.aligned(moved, truth), truth, atol=1e-9)
    assert trajectory_ate(cameras.MIRROR @ truth @ cameras.MIRROR, truth) > 0.5
    np.testing.assert_allclose(
        truth[0] @ trajectories.chained(trajectories.steps_of(truth)), truth, atol=1e-9
    )


def test_a_motionless_prediction_has_a_finite_error():
    truth = trajectories.matrices(np.eye(3), np.outer(range(5), [0, 0, 1]))
    assert snippet_ate(np.zeros((5, 3)), truth[:, :3, 3]) == pytest.approx(30**0.5 / 5)
    assert trajectory_ate(np.array([np.eye(4)] * 5), truth) == pytest.approx(2**0.5)


@pytest.mark.full
@pytest.mark.parametrize(
    ("sequence", "expected"), [("09", (2.8841, 0.24906, 8.3866)), ("10", (3.2978, 0.30459, 6.6302))]
)
def test_the_published_kitti_odometry_errors(real_data, sequence, expected):
    ours, truth = (
        read_poses(real_data / "kitti_odometry" / folder / f"{sequence}.txt")
        for folder in ("example_results", "poses")
    )
    pair = [np.array([poses[number] for number in ours]) for poses in (ours, truth)]
    found = (*drifts(*pair, min(ours)).mean(axis=0), trajectory_ate(*pair))
    assert found == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize(
    ("size", "top", "left"), [((40, 300), 0, 0), ((46, 345), 6, 45), ((41, 600), 0, 17)]
)
def test_the_quick_zoom_gives_every_bit_of_the_plain_one(size, top, left, mirrored):
    frames = np.random.default_rng(0).integers(256, size=(2, 40, 300, 3), dtype=np.uint8)
    frames[0, :, :50] = 200  # In a flat area, rounding decides between two grey levels.
    kept = (slice(top, top + 40), slice(left, left + 300))
    plain = np.array([resize_area(frame, size)[kept] for frame in frames]).astype(np.uint8)
    found = enlarge_by_area(frames, size, kept, mirrored=mirrored)
    np.testing.assert_array_equal(found, plain[:, :, ::-1] if mirrored else plain)
