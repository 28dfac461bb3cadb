import re
import shutil

import av
import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.spatial.transform import Rotation

import harness
from normscope import UserError
from normscope.data.resizing import resize_nearest
from normscope.families.depth.geometry import intrinsics as cameras

TEXTURE = gaussian_filter(np.random.default_rng(0).normal(128, 400, (32, 400, 3)), (2, 2, 0))
TEXTURE = TEXTURE.clip(0, 255).astype(np.uint8)
DRIVE, TEST_DRIVE = "2011_09_26_drive_0001_sync", "2011_09_26_drive_0002_sync"
CAMERA = "40 0 32 {} 0 40 16 0 0 0 1 0"
NO_HOLDOUT = ("data.validation_fraction=0", "data.test_fraction=0")


def load(option, root, *overrides):
    return harness.data_for("model=depth_pose", f"data={option}", f"data.root={root}", *overrides)


def save_frame(path, number):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(TEXTURE[:, 3 * number : 3 * number + 64]).save(path)


def names(data, split="train"):
    return [[frame.path.stem for frame in window.frames] for window in data.windows[split]]


def warping_errors(frames, intrinsics, depth, motion):
    """Of the second frame, warped onto the first and unwarped, by a pinhole written out here."""
    rows, columns = np.nonzero(depth)
    points = np.linalg.solve(intrinsics, [columns, rows, np.ones_like(rows)]) * depth[rows, columns]
    x, y, z = intrinsics @ (motion[:3, :3] @ points + motion[:3, 3:])
    first, second = frames.mean(axis=-1)
    warped = map_coordinates(second, [y / z, x / z], order=1, cval=np.nan)
    return [np.nanmean(np.abs(v - first[rows, columns])) for v in (warped, second[rows, columns])]


def assert_augmented_pairs_warp(data, split, indices, ratio):
    """The depth goes wherever the batch's intrinsics say that the pixels went."""
    found = {False: [], True: []}
    for index, seed in ((index, seed) for index in indices for seed in range(6)):
        window = data.windows[split][index]
        batch = {
            k: v[0] for k, v in data.splits[split].load(np.array([index]), np.array([seed])).items()
        }
        mirrored = not np.allclose(batch["motion"], window.motion(), atol=1e-5)
        rows, columns = np.indices(batch["frames"].shape[1:3]).reshape(2, -1)
        rays = np.linalg.solve(batch["intrinsics"], [columns, rows, np.ones_like(rows)])
        x, y, _ = window.clip.intrinsics @ (rays * [[-1 if mirrored else 1], [1], [1]])
        truth = window.clip.read_depth(window.frames[0].depth_path)
        depth = map_coordinates(truth, [y, x], order=0).reshape(batch["frames"].shape[1:3])
        found[mirrored].append(
            warping_errors(batch["frames"], batch["intrinsics"], depth, batch["motion"])
        )
    for errors in found.values():
        warped, plain = np.mean(errors, axis=0)
        assert warped < ratio * plain


def test_generated_walks_warp_through_every_crop_and_flip():
    settings = ("data.rooms=10", "data.image_size=[48,80]", "data.zoom=1.6", "data.frame_step=2")
    assert_augmented_pairs_warp(
        harness.data_for("model=layered_scene", *settings), "test", [0, 3], 0.2
    )


@pytest.mark.full
def test_real_frames_warp_through_every_resize_crop_and_flip(real_data):
    settings = ("data.task=posed_pairs", "data.zoom=1.6", "data.frame_step=3", *NO_HOLDOUT)
    data = load("tum_rgbd", real_data / "tum_rgbd", "data.image_size=[96,160]", *settings)
    assert_augmented_pairs_warp(data, "train", [0, 6, 12], 0.4)


def test_resized_intrinsics_follow_a_spot_to_a_twentieth_of_a_pixel():
    rows, columns = np.indices((120, 160))
    spot = np.exp(-((columns - 90) ** 2 + (rows - 50) ** 2) / 200).astype(np.float32)
    small = np.asarray(Image.fromarray(spot).resize((32, 40), Image.Resampling.BILINEAR))
    centre = (np.indices(small.shape) * small).sum(axis=(1, 2)) / small.sum()
    moved = cameras.resized(cameras.camera_matrix(100, 100, 90, 50), (120, 160), (40, 32))
    np.testing.assert_allclose(moved[:2, 2], centre[::-1], atol=0.05)


@pytest.fixture
def frames(tmp_path):
    for number in (*range(1, 7), *range(8, 13)):
        save_frame(tmp_path / "my clip" / f"frame{number}.PNG", number)
    return tmp_path / "my clip"


def test_frames_sort_naturally_and_no_snippet_spans_a_gap(frames):
    data = load("video", frames, "data.field_of_view=90", "data.image_size=[16,32]", *NO_HOLDOUT)
    assert names(data) == [[f"frame{n + k}" for k in (-1, 0, 1)] for n in (2, 3, 4, 5, 9, 10, 11)]
    batch = data.splits["train"].load(np.array([0]), None)
    np.testing.assert_allclose(batch["intrinsics"][0], cameras.camera_matrix(16, 16, 15.5, 7.5))
    thinned = load("video", frames, "data.field_of_view=90", "data.frame_step=2", *NO_HOLDOUT)
    assert names(thinned) == [[f"frame{n + k}" for k in (-2, 0, 2)] for n in (3, 4, 10)]
    longer = load(
        "video", frames, "data.intrinsics=[40,40,32,16]", "data.snippet_length=5", *NO_HOLDOUT
    )
    assert [snippet[2] for snippet in names(longer)] == ["frame3", "frame4", "frame10"]


@pytest.mark.parametrize("rotation", [0, -90])
def test_a_video_is_upright_and_split_by_time(tmp_path, rotation):
    with av.open(tmp_path / "clip é.mp4", "w") as video:
        stream = video.add_stream(
            "mpeg4", 10, width=32 if rotation else 64, height=64 if rotation else 32
        )
        stream.bit_rate = 4_000_000
        stream.set_display_rotation(rotation)
        for number in range(40):
            pixels = np.rot90(TEXTURE[:, 3 * number : 3 * number + 64], -rotation // 90)
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels.copy())))
        video.mux(stream.encode())
    data = load(
        "video", tmp_path / "clip é.mp4", "data.intrinsics=[40,40,32,16]", "data.image_size=[32,64]"
    )
    used = [
        {int(name) for snippet in names(data, split) for name in snippet} for split in data.splits
    ]
    assert used == [set(range(32)), set(range(32, 36)), set(range(36, 40))]
    seen = data.splits["train"].load(np.array([0]), None)["frames"][0, 1]
    assert np.abs(seen.mean(axis=-1) - TEXTURE[:, 3:67].mean(axis=-1)).mean() < 5


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("seed=0", "Set either data.intrinsics"),
        ("data.intrinsics=[0.58,1.92,0.5,0.5]", "should be in pixels of the 64x32 frames"),
        ("data.intrinsics=[4.2,4.2,32,16]", "millimetres"),
        ("data.intrinsics=[160,160,128,64]", "another resolution"),
        ("data.intrinsics=[40,32,16]", "should be [fx, fy, cx, cy]"),
        ("data.field_of_view=1.2", "data.field_of_view is 1.2"),
        ("data.field_of_view=60 data.snippet_length=9", "has no 9 consecutive frames"),
    ],
)
def test_unusable_settings_are_refused(frames, overrides, message):
    with pytest.raises(UserError, match=re.escape(message)):
        load("video", frames, *overrides.split())


def test_unusable_files_are_refused(frames):
    (frames.parent / "broken.mp4").write_bytes(b"not a video")
    with pytest.raises(UserError, match=r"broken\.mp4 should be a whole video"):
        load("video", frames.parent / "broken.mp4", "data.field_of_view=60")
    save_frame(frames / "frame3_depth.png", 3)
    with pytest.raises(UserError, match="named in several ways"):
        load("video", frames, "data.field_of_view=60")
    (frames / "frame3_depth.png").unlink()
    Image.new("RGB", (32, 64)).save(frames / "frame3.PNG")
    with pytest.raises(UserError, match=r"frame3\.PNG \(32x64, but its clip is 64x32"):
        load("video", frames, "data.field_of_view=60")


def test_the_number_that_varies_tells_the_gaps_and_a_copy_is_left_out(frames):
    for path in frames.iterdir():
        path.rename(path.with_stem(f"{path.stem}_cam0"))
    shutil.copytree(frames, frames.with_name("the copy"))
    assert len(names(load("video", frames.parent, "data.field_of_view=60", *NO_HOLDOUT))) == 7


@pytest.fixture
def kitti(tmp_path):
    """A wall 10 m ahead, in two drives of six frames."""
    date = tmp_path / "2011_09_26"
    for drive, camera, number in np.ndindex(2, 2, 6):
        home = date / (DRIVE, TEST_DRIVE)[drive]
        save_frame(
            home / f"image_0{camera + 2}/data/{number:010}.{'png' if drive else 'jpg'}",
            number + camera,
        )
        (home / "velodyne_points/data").mkdir(parents=True, exist_ok=True)
        scan = np.array([[10, 1, -2, 0], [12, 1.2, -2.4, 0], [-10, 0, 0, 0]], "<f4")
        scan.tofile(home / f"velodyne_points/data/{number:010}.bin")
    (date / "calib_cam_to_cam.txt").write_text(
        "calib_time: 09-Jan-2012 13:57:47\r\nR_rect_00: 1 0 0 0 1 0 0 0 1\r\n"
        f"P_rect_02: {CAMERA.format(0)}\r\nP_rect_03: {CAMERA.format(-20)}\r\n"
    )
    (date / "calib_velo_to_cam.txt").write_text("R: 0 -1 0 0 0 -1 1 0 0\nT: 0 0 0\n")
    return tmp_path


def test_kitti_raw_keeps_drives_cameras_and_lists_apart(kitti):
    (kitti / "static.txt").write_text(f"2011_09_26 {DRIVE} 0000000003\n")
    (kitti / "eigen.txt").write_text(f"2011_09_26/{TEST_DRIVE}/image_02/data/0000000000.png\n")
    lists = (f"data.static_frames={kitti}/static.txt", f"data.test_files={kitti}/eigen.txt")
    data = load("kitti_raw", kitti, "data.validation_fraction=0", *lists)
    assert [w.name for w in data.windows["train"]] == [f"{DRIVE}_0{c}/0000000001" for c in "23"]
    (tested,) = data.windows["test"]
    depth = tested.clip.read_depth(tested.target.depth_path)
    assert (np.argwhere(depth).tolist(), depth.max(), tested.is_whole) == ([[23, 27]], 10, False)
    scorer, batch = data.final_scorer("test"), data.splits["test"].load(np.arange(1), None)
    flat = np.ones_like(batch["frames"][:, 0, ..., :1], np.float32)
    scorer.update(np.arange(1), batch, {"disparity_0": flat, "pose": np.zeros((1, 2, 6), "f4")})
    metrics = scorer.metrics()  # Without neighbours there is nothing to refine.
    assert (metrics["refined/corrected_share"], metrics["refined/rmse"]) == (0, metrics["rmse"])
    assert "refined/photometric_error" not in metrics
    assert len(load("kitti_raw", kitti, "data.validation_fraction=0").splits["test"]) == 6
    pairs = load("kitti_raw", kitti, "data.task=posed_pairs", "data.validation_fraction=0")
    assert (
        pairs.splits["train"].load(np.arange(6), None)["motion"][:, :3, 3].tolist()
        == [[-0.5, 0, 0]] * 6
    )
    (kitti / "eigen.txt").write_text(f"2011_09_26/{TEST_DRIVE}/image_02/data/0000000069.png\n")
    with pytest.raises(UserError, match=f"lists frame 69 of {TEST_DRIVE}"):
        load("kitti_raw", kitti, *lists)
    (kitti / "2011_09_26" / "calib_velo_to_cam.txt").write_text("R: 1 0 0\nT: 0 0 0\n")
    with pytest.raises(UserError, match=r"calib_velo_to_cam\.txt, line 1: R should have 9 numbers"):
        load("kitti_raw", kitti)


def test_prepared_snippets_are_cut_up_and_split_by_drive(tmp_path):
    folders = [f"2011_09_26_drive_000{n}_sync_0{camera}" for n in (1, 5) for camera in "23"]
    for folder in folders:
        (tmp_path / folder).mkdir()
        strip = np.repeat(np.array([50, 120, 200], np.uint8), 64)[None].repeat(32, axis=0)
        Image.fromarray(strip).save(tmp_path / folder / "07.jpg")
        (tmp_path / folder / "07_cam.txt").write_text("40.0,0.,32.0,0.,40.0,16.0,0.,0.,1.")
    (tmp_path / "train.txt").write_text("".join(f"{folder} 07\n" for folder in folders[1:]))
    (tmp_path / "val.txt").write_text(f"{folders[0]} 07\n")
    data = load("prepared_snippets", tmp_path, "data.image_size=[32,64]")
    assert [len({w.clip.name[:-3] for w in split}) for split in data.windows.values()] == [1, 1]
    batch = data.splits["train"].load(np.arange(2), None)
    np.testing.assert_allclose(batch["frames"].mean(axis=(0, 2, 3, 4)), [50, 120, 200], atol=1)
    assert batch["intrinsics"][0].tolist() == [[40, 0, 32], [0, 40, 16], [0, 0, 1]]


def score_the_truth(data, split, scale=3.0):
    """Feeds the scorer true motions and depths, in another unit."""
    windows, scorer = data.windows[split], data.scorer(split)
    poses, depths = [], []
    batch = data.splits[split].load(np.arange(len(windows)), None)
    size = batch["frames"].shape[2:4]
    for window in windows:
        sources = np.delete(window.poses(), len(window.frames) // 2, axis=0)
        motions = np.linalg.inv(sources) @ window.target.pose
        angles = Rotation.from_matrix(motions[:, :3, :3]).as_euler("XYZ")
        poses.append(np.hstack([scale * motions[:, :3, 3], angles]))
        path = window.target.depth_path
        depths.append(resize_nearest(window.clip.read_depth(path), size) if path else np.ones(size))
    outputs = {"pose": np.float32(poses), "disparity_0": 1 / np.float32(depths)[..., None] / scale}
    scorer.update(np.arange(len(windows)), batch, outputs)
    return scorer


@pytest.mark.parametrize("length", [3, 5, 7])
def test_the_truth_scores_perfectly_and_is_written_in_both_formats(length):
    data = harness.data_for("model=depth_pose", "data.rooms=20", f"data.snippet_length={length}")
    scorer = score_the_truth(data, "test")
    metrics, files = scorer.metrics(), scorer.files()
    for name in ("abs_rel", "rmse", "snippet_ate", "trajectory_ate", "step_rotation_degrees"):
        assert metrics[name] < 1e-3 < 0.01 < metrics[f"baseline/{name}"], name
    assert metrics["photometric_error"] < 0.3 * metrics["baseline/photometric_error"]
    assert "median scaling per image, no crop, cap 80 m" in files["protocol.txt"]
    tum, kitti, truth = (
        np.loadtxt(files[f"trajectories/test_1_from_0.{name}.txt"].splitlines())
        for name in ("tum", "kitti", "truth.kitti")
    )
    kitti, truth = kitti.reshape(12, 3, 4), truth.reshape(12, 3, 4)
    np.testing.assert_allclose(tum[:, 0], 0.2 * np.arange(12))
    np.testing.assert_allclose(
        Rotation.from_quat(tum[:, 4:]).as_matrix(), kitti[..., :3], atol=1e-6
    )
    np.testing.assert_allclose(
        tum[:, 1:4], 3 * (truth[..., 3] - truth[0, :, 3]) @ truth[0, :, :3], atol=1e-4
    )


def test_every_other_frame_still_makes_one_true_trajectory():
    data = harness.data_for("model=depth_pose", "data.rooms=20", "data.frame_step=2")
    scorer = score_the_truth(data, "test")
    assert scorer.metrics()["trajectory_ate"] < 1e-3
    assert len(scorer.files()["trajectories/test_1_from_0.tum.txt"].splitlines()) == 6


@pytest.mark.full
def test_real_odometry_sequences(real_data, tmp_path):
    root = shutil.copytree(real_data / "kitti_odometry", tmp_path / "dataset").parent
    data = load("kitti_odometry", root, "data.test_sequences=1", "data.validation_fraction=0")
    assert [{w.clip.name for w in split} for split in data.windows.values()] == [{"06"}, {"01"}]
    metrics = score_the_truth(data, "test").metrics()
    assert metrics["trajectory_ate"] < 1e-3 < 1 < metrics["baseline/trajectory_ate"]


@pytest.mark.full
def test_the_real_drive_scores_its_known_baseline_and_holds_frames_out(real_data):
    data = load("kitti_raw", real_data / "kitti_raw", "experiment=kitti_drive")
    numbers = {
        s: [w.target.number for w in ws if w.target.depth_path] for s, ws in data.windows.items()
    }
    assert (numbers["validation"], numbers["test"]) == ([*range(0, 154, 20)], [*range(10, 154, 20)])
    held = {w.target.number for w in data.windows["validation"] if w.is_unseen}
    assert len(held) == 4
    assert not held & {frame.number for w in data.windows["train"] for frame in w.frames}
    constant = []
    for split in ("validation", "test"):
        indices, scorer = np.arange(len(data.splits[split])), data.scorer(split)
        batch = data.splits[split].load(indices, None)
        flat = np.ones_like(batch["frames"][:, 0, ..., :1], np.float32)
        scorer.update(
            indices, batch, {"disparity_0": flat, "pose": np.zeros((len(flat), 2, 6), np.float32)}
        )
        constant.append(scorer.metrics()["abs_rel"])
    assert np.mean(constant) == pytest.approx(0.425, abs=0.004)
