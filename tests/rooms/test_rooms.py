"""The rooms' files agree with each other, by a pinhole model that is written out here."""

import json

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import map_coordinates
from scipy.spatial.transform import Rotation

import harness
from normscope.config.components import build
from normscope.families.rooms.render import Camera, cast, free_distance
from normscope.families.rooms.scene import make_room, room_generator
from normscope.families.taskonomy.datasets.rooms import Rooms
from normscope.runs import migrate

pytestmark = pytest.mark.plain

SIDE = 96


@pytest.fixture(scope="module")
def views():
    rooms = Rooms(3, 0, SIDE)
    domains = ("rgb", "depth_zbuffer", "depth_euclidean", "normal", "segment_unsup25d")
    found = []
    for row, path in enumerate(rooms.files("point_info")):
        view = json.loads(path.read_text())
        view |= {d: np.asarray(Image.open(rooms.files(d)[row]), float) for d in domains}
        view["R"] = Rotation.from_euler("xyz", view["camera_rotation_final"]).as_matrix()
        view["f"] = SIDE / 2 / np.tan(view["field_of_view_rads"] / 2)
        rows, columns = np.mgrid[:SIDE, :SIDE] - (SIDE - 1) / 2
        rays = np.stack([columns / view["f"], -rows / view["f"], -np.ones_like(rows)], axis=-1)
        view["local"] = rays * view["depth_zbuffer"][..., None] / 512
        view["world"] = view["local"] @ view["R"].T + view["camera_location"]
        found.append(view)
    return found


def project(points, view):
    x, y, z = np.moveaxis((points - view["camera_location"]) @ view["R"], -1, 0)
    return (SIDE - 1) / 2 + view["f"] * np.array([y / z, -x / z]), -z


def test_warping_one_view_by_depth_and_pose_gives_the_other(views):
    warped, plain = [], []
    for view, other in zip(views[::2], views[1::2], strict=True):
        places, depth = project(view["world"], other)
        seen = map_coordinates(other["depth_zbuffer"] / 512, places, order=1, cval=-1)
        visible = np.abs(seen - depth) < 0.02 * depth
        assert visible.mean() > 0.05
        for channel in range(3):
            own, theirs = view["rgb"][..., channel], other["rgb"][..., channel]
            warped.append(np.abs(map_coordinates(theirs, places, order=1) - own)[visible].mean())
            plain.append(np.abs(theirs - own)[visible].mean())
    assert np.mean(warped) < 3 < 15 < np.mean(plain)


def test_normals_are_those_of_the_depth(views):
    for view in views:
        points, faces = view["local"], view["segment_unsup25d"]
        normals = np.cross(points[3:, :-3] - points[:-3, :-3], points[:-3, 3:] - points[:-3, :-3])
        normals /= np.linalg.norm(normals, axis=-1, keepdims=True)
        flat = (faces[3:, :-3] == faces[:-3, :-3]) & (faces[:-3, 3:] == faces[:-3, :-3])
        normals *= [1, -1, -1]  # Taskonomy's files have y down and z away.
        cosines = (normals * (view["normal"][:-3, :-3] / 127.5 - 1)).sum(axis=-1)
        assert cosines[flat].min() > 0.98


def test_a_floor_points_up_the_image_and_a_released_run_keeps_its_axes(views):
    floors = np.concatenate([v["normal"][v["world"][..., 2] < 0.003] for v in views]) / 127.5 - 1
    assert np.median(floors[:, 1]) < -0.8
    config = harness.compose(
        "model=taskonomy_dense", "data.rooms=3", "data.image_size=16"
    ).model_dump()
    ours = build("data", config["data"]).splits["test"].load(np.arange(4), None)["map"]
    del config["data"]["normal_axes"]
    released = (
        build("data", migrate.config(config, 1)["data"]).splits["test"].load(np.arange(4), None)
    )
    assert ours[:, 8, 8, 2].max() < 0, "a surface in the middle faces the camera"
    np.testing.assert_allclose(released["map"], ours * [1, -1, -1], atol=0.01)


def test_distance_fixation_and_layout_are_those_of_the_depth(views):
    for view in views:
        distance = np.linalg.norm(view["local"], axis=-1)
        np.testing.assert_allclose(view["depth_euclidean"] / 512, distance, atol=0.003)
        middle, _ = project(np.array(view["point_location"]), view)
        np.testing.assert_allclose(middle, (SIDE - 1) / 2, atol=1e-6)
        low, high = np.array([view["bounding_box_ranges"][axis] for axis in "yxz"]).T
        gaps = np.minimum(view["world"] - low, high - view["world"]).min(axis=-1)
        assert gaps.min() == pytest.approx(0, abs=0.003), "inside the room, and on its walls"


def test_skipping_the_pixels_that_a_box_cannot_cover_changes_nothing():
    for number in range(20):
        generator = room_generator(1, "train", number)
        room = make_room(generator)
        turn = Rotation.random(rng=generator).as_matrix()
        camera = Camera(generator.uniform(*room.free_space), turn)
        hits = cast(room, camera, (24, 40))
        exact = free_distance(room, camera.position, hits.rays.reshape(3, -1).T)
        np.testing.assert_allclose(hits.depth.ravel(), exact, rtol=1e-4)


def test_no_room_is_in_two_splits_and_the_seed_changes_all():
    rooms = [(seed, s, n) for seed in (0, 1) for s in ("train", "test") for n in range(20)]
    assert len({make_room(room_generator(*room)).highs[0].tobytes() for room in rooms}) == 80
