"""`predict` on walks through generated rooms, with a net that gives the true depth, roughly."""

from functools import cache

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

from normscope.data.accounting import Account
from normscope.families.depth.evaluation.tracks import trajectory_ate
from normscope.families.depth.geometry.trajectories import matrices
from normscope.families.depth.prediction import DepthPredictor
from normscope.families.rooms.cameras import camera_path
from normscope.families.rooms.render import cast, photograph
from normscope.families.rooms.scene import make_room
from normscope.inference.prediction_files import write_predictions
from normscope.serving.predictor import Prediction, PredictionRequest

SIZE = (64, 64)


@cache
def walk(seed):
    """Frames, depths and poses, with 75 degrees across the image."""
    room = make_room(generator := np.random.default_rng(seed))
    cameras = camera_path(room, 16, generator)[1:9]
    rotations = np.array([camera.rotation @ np.diag([1, -1, -1]) for camera in cameras])
    return (
        np.array([photograph(room, camera, SIZE) for camera in cameras]),
        np.array([cast(room, camera, SIZE).depth for camera in cameras]),
        matrices(rotations, np.array([camera.position for camera in cameras])),
    )


def streamed(folder, frames, depths, order=None, predictor=None, **options):
    """The net's unit jumps from frame to frame, and it sees no motion."""
    folder.mkdir()
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(folder / f"{number}.png")
    order = order or range(len(frames))
    request = PredictionRequest([folder / f"{number}.png" for number in order], **options)
    examples, still = (predictor or new_predictor()).examples(request), np.array([np.eye(4)] * 2)
    tilt = np.linspace(0.85, 1.15, SIZE[1])
    guesses = [gaussian_filter(depths[n], 6) * tilt * (1.2 if n in (2, 4) else 1) for n in order]
    predictions = (
        Prediction(example, {"depth": guess, "motions": still}, {})
        for example, guess in zip(examples, guesses, strict=True)
    )
    return (predictor or new_predictor()).refined(examples, predictions)


def new_predictor():
    return DepthPredictor({}, {"sizes": {}, "batch": {"frames": {"shape": [3, *SIZE, 3]}}}, 1)


def abs_rel(depth, truth):
    return np.abs(depth / truth * np.median(truth) / np.median(depth) - 1).mean()


def test_shuffled_frames_of_an_unknown_camera_get_one_scale_and_its_field_of_view(tmp_path):
    frames, depths, poses = walk(902)
    order, predictor = [3, 7, 0, 5, 1, 6, 2, 4], new_predictor()
    found = list(streamed(tmp_path / "walk", frames, depths, order, predictor))
    assert [each.example.name for each in found] == list(map(str, order))
    focal = found[0].example.context.camera.matrix[0, 0]
    assert np.degrees(2 * np.arctan(32 / focal)) == pytest.approx(75, abs=5)
    units = [np.median(p.values["depth"] / depths[n]) for p, n in zip(found, order, strict=True)]
    assert max(units) / min(units) < 1.1

    def beside_another_request():
        yield from found
        predictor.examples(PredictionRequest([frames[0]]))

    write_predictions(out := tmp_path / "out", predictor, beside_another_request(), Account(), {})
    track = np.loadtxt(out / "walk.kitti.txt").reshape(-1, 3, 4)
    assert trajectory_ate(matrices(track[..., :3], track[..., 3]), poses) < 0.02
    assert (out / "walk.cloud.ply").stat().st_size > 15 * 64 * 64 / 2
    masks = [np.asarray(Image.open(out / f"{number}.corrected.png")) for number in (0, 3)]
    assert not masks[0].any() and masks[1].mean() > 0.9 * 255


def test_each_scene_has_its_own_track_and_cloud_unless_nothing_is_refined(tmp_path):
    frames, depths = (np.concatenate([walk(902)[i][:3], walk(951)[i][:4]]) for i in (0, 1))
    found = streamed(tmp_path / "two", frames, depths, field_of_view=75)
    write_predictions(out := tmp_path / "out", new_predictor(), found, Account(), {})
    assert [len(np.loadtxt(out / f"{name}.tum.txt")) for name in ("two", "two-2")] == [3, 4]
    assert len(list(out.glob("*.cloud.ply"))) == 2
    request = PredictionRequest([tmp_path / "two"], refine=False)
    assert sum(bool(each.context.window) for each in new_predictor().examples(request)) == 5


@pytest.mark.parametrize("case", ["bars", "a large object before a still camera"])
def test_what_is_not_the_room_is_left_alone(tmp_path, case):
    frames, depths = (each[2:5].copy() for each in walk(901)[:2])
    if case == "bars":
        frames[:, :10] = frames[:, -10:] = 0
    else:
        frames[:], depths[:] = frames[1].copy(), depths[1].copy()
        for number, frame in enumerate(frames):
            frame[16:, 2 * number : 2 * number + 48] = walk(951)[0][0, 8:56, 8:56]
    values = list(streamed(tmp_path / "a", frames, depths, field_of_view=75))[1].values
    if case == "bars":
        assert not values["corrected"][np.r_[:10, 54:64]].any()
        ours, net = (abs_rel(values[k][12:52], depths[1, 12:52]) for k in ("depth", "net_depth"))
        assert ours < 0.7 * net
    else:
        np.testing.assert_allclose(values["depth"], values["net_depth"], 1e-6)
        np.testing.assert_array_equal(values["motions"], values["net_motions"])
