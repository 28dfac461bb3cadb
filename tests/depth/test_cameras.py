"""Camera files, lenses, turned and mirrored frames, and cameras that stand still."""

import json
import struct
from fractions import Fraction
from functools import cache

import av
import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter, shift

import harness
import normscope
from normscope.config.components import build
from normscope.data.accounting import taking_account
from normscope.errors import UserError
from normscope.families.depth.datasets.camera_files import read_cameras
from normscope.families.depth.datasets.cameras import Framing, camera_for
from normscope.families.depth.geometry.lenses import Lens
from normscope.families.depth.prediction import DepthPredictor
from normscope.families.depth.still_frames import still_among
from normscope.families.depth.video_files import video_frames
from normscope.runs import migrate
from normscope.serving.predictor import PredictionRequest

FRAMING = Framing((48, 64), (48, 64))
TEXTURE = gaussian_filter(np.random.default_rng(0).normal(128, 300, (96, 400)), 2)


@cache
def composed(data):
    overrides = ("model=depth_pose", f"data={data}", "data.image_size=[48,64]")
    whole = ("data.validation_fraction=0", "data.test_fraction=0")
    return harness.compose(*overrides, *whole, with_inputs=False).model_dump()


def config_of(root, camera=None, data="video", **settings):
    """Composing takes longer than reading these clips, so it is done once."""
    settings |= {"intrinsics": str(camera)} if camera else {"field_of_view": 60}
    return composed(data) | {"data": composed(data)["data"] | {"root": str(root), **settings}}


def opened(config):
    with taking_account() as account:
        data = build("data", config["data"])
    return data, account.as_json()


def as_released(config):
    later = ("undistort", "mirror_videos", "skip_still")
    data = {key: value for key, value in config["data"].items() if key not in later}
    return migrate.config(config | {"data": data}, 1)


def first_example(data):
    return {key: value[0] for key, value in data.splits["train"].load(np.arange(1), None).items()}


def grey(values):
    return np.clip(values, 0, 255).round().astype(np.uint8)


def save_frames(folder, frames, **options):
    folder.mkdir(parents=True)
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(folder / f"{number:03}.png", compress_level=1, **options)
    return folder


def film(path, frames, degrees=0, hflip=False, pixel_aspect=1):
    with av.open(path, "w") as video:
        height, width = frames[0].shape[:2]
        stream = video.add_stream("libx264", 10, {"qp": "0"}, width=width, height=height)
        stream.codec_context.sample_aspect_ratio = Fraction(pixel_aspect)
        stream.set_display_rotation(degrees, hflip=hflip)
        for frame in frames:
            video.mux(stream.encode(av.VideoFrame.from_image(Image.fromarray(frame))))
        video.mux(stream.encode())
    return path


def written(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def kalibr(name="cam0", model="pinhole", extras="", distortion="radtan", coefficients=(), fx=50):
    return (
        f"{name}:\n  T_cam_imu:\n  - [1.0, 0.0, 0.0, 0.1]\n  cam_overlaps: []\n"
        f"  camera_model: {model}\n  distortion_coeffs: {list(coefficients)}\n"
        f"  distortion_model: {distortion}\n  intrinsics: [{extras}{fx}, 52.0,\n    31.5, 23.5]\n"
        "  resolution: [64, 48]\n  rostopic: /camera/image_raw\n"
    )


def orb_slam(prefix="Camera", kind="PinHole", **coefficients):
    values = {"fx": 50, "fy": 52, "cx": 31.5, "cy": 23.5} | coefficients
    lines = "".join(f"{prefix}.{key}: {value}\t\n" for key, value in values.items())
    return (
        f'%YAML:1.0\n\n# Adjust them!\t\nCamera.type: "{kind}"\n{lines}'
        "Camera.width: 64\nCamera.height: 48\nCamera.newWidth: 32\nViewer.PointSize:2\n"
    )


MATRIX = [50.0, 0, 31.5, 0, 52.0, 23.5, 0, 0, 1]
CAMERA_FILES = {
    "opencv.yml": "%YAML:1.0\n---\nimage_width: 64\nimage_height: 48\n"
    "camera_matrix: !!opencv-matrix\n   rows: 3\n   cols: 3\n   dt: d\n"
    "   data: [ 5.0e+01, 0., 31.5, 0.,\n       52., 23.5, 0., 0., 1. ]\n",
    "ros.yaml": f"image_width: 64\nimage_height: 48\ncamera_matrix:\n  data: {MATRIX}\n"
    "distortion_coefficients:\n  data: [0, 0, 0, 0, 0]\n",
    "opencv.xml": '<?xml version="1.0"?>\n<opencv_storage><cameraMatrix type_id="opencv-matrix">'
    f"<rows>3</rows><data>\n{' '.join(map(str, MATRIX))}</data></cameraMatrix></opencv_storage>",
    "python.json": json.dumps({"mtx": np.reshape(MATRIX, (3, 3)).tolist(), "dist": [[0] * 5]}),
    "other_keys.yml": f"K: {MATRIX}\nradial_distortion: [0.0, 0.0]\nboard_distance: 2\n",
    "larger.yml": "cameraResolution: [128, 96]\nK: [100, 0, 63.5, 0, 104, 47.5, 0, 0, 1]\n",
    # COLMAP's pixel centres lie half a pixel further.
    "cameras.txt": "# Camera list\n1 PINHOLE 64 48 50 52 32 24\n",
    "cameras.bin": struct.pack("<QIIQQ4d", 1, 1, 1, 64, 48, 50, 52, 32, 24),
    "model/sparse/0/cameras.txt": "1 PINHOLE 64 48 50 52 32 24\n",
    "camchain.yaml": kalibr(coefficients=[0.0] * 4),
    "orb2.yaml": orb_slam(k1=0.0, k2=0.0, p1=0.0, p2=0.0),
    "orb3.yaml": orb_slam("Camera1", "Rectified"),
}


@pytest.mark.parametrize("name", CAMERA_FILES)
def test_camera_files_give_the_same_matrix(tmp_path, name, caplog):
    written(tmp_path / name, CAMERA_FILES[name])
    matrix, undistortion = camera_for(tmp_path / name.split("/")[0], FRAMING, "")
    assert (matrix.ravel().tolist(), undistortion) == (MATRIX, None)
    assert ("scaled" in caplog.text) == bool(caplog.text) == (name == "larger.yml")


def colmap(model, numbers):
    return f"1 {model} 64 48 50 52 32 24 {numbers}"


def opencv(coefficients, more=""):
    return f"K: {MATRIX}\nD: {coefficients}\n{more}"


FISHEYE, RADTAN = [-0.02, 0.05, -0.03, -0.01], [-0.08, 0.01, 0.08, -0.07]
STEREO = (
    f"LEFT.K: !!opencv-matrix\n   data: {MATRIX}\nLEFT.D: !!opencv-matrix\n   data:{[*RADTAN, 0]}"
)


@pytest.mark.parametrize(
    ("text", "pixel"),
    [
        # From pycolmap 4.2, less half a pixel.
        ("1 SIMPLE_RADIAL 64 48 50 32 24 0.06", (67.865, 2.72)),
        ("1 RADIAL_FISHEYE 64 48 50 32 24 0.06 0.05", (62.08214, 6.02449)),
        ("1 SIMPLE_FISHEYE 64 48 50 32 24", (60.95626, 6.66785)),
        (colmap("FULL_OPENCV", "-.02 .06 .06 -.09 -.09 .06 .07 -.02"), (55.00099, 9.82341)),
        (colmap("THIN_PRISM_FISHEYE", ".03 .05 .08 .04 .04 .06 -.04 -.08"), (61.67136, 5.56959)),
        (
            colmap(
                "RAD_TAN_THIN_PRISM_FISHEYE", "-.06 -.02 .07 .03 .01 .04 -.05 .07 -.01 .04 -.02 .06"
            ),
            (56.36291, 9.91513),
        ),
        (struct.pack("<QIIQQ5d", 1, 1, 13, 64, 48, 50, 52, 32, 24, 0.03), (67.21049, 2.27777)),
        (kalibr(distortion="fov", coefficients=[0.9]), (63.4197, 4.53058)),
        (kalibr(model="eucm", extras="0.6, 1.1, ", distortion="none"), (61.01723, 5.95833)),
        (kalibr(distortion="equidistant", coefficients=FISHEYE), (60.89774, 6.02934)),
        (opencv(FISHEYE, "distortion_model: equidistant"), (60.89774, 6.02934)),
        (opencv(FISHEYE, "fisheye_model: 1"), (60.89774, 6.02934)),
        (
            orb_slam("Camera1", "KannalaBrandt8", k1=-0.02, k2=0.05, k3=-0.03, k4=-0.01),
            (60.89774, 6.02934),
        ),
        (kalibr(coefficients=RADTAN), (56.88287, 9.76732)),
        (orb_slam(k1=-0.08, k2=0.01, p1=0.08, p2=-0.07), (56.88287, 9.76732)),
        (orb_slam(fx=40) + STEREO, (56.88287, 9.76732)),
        # From OpenCV's projectPoints.
        (
            opencv([-0.2, 0.05, 0.01, -0.02, 0.03, 0.04, 0.01, 0.02, 0.01, -0.02, 0.03, 0.015]),
            (59.8847, 7.8687),
        ),
        # By hand. The ray is divided by 1 + 0.8 * 1.284523, and by 0.6 * 1.096440 + 0.4 * 0.743095.
        (kalibr(model="omni", extras="0.8, "), (48.76163, 13.24166)),
        (kalibr(model="ds", extras="-0.2, 0.6, ", distortion="none"), (68.14518, 1.72230)),
    ],
)
def test_a_ray_lands_where_the_calibration_tool_puts_it(tmp_path, text, pixel):
    name = "camera.txt" if isinstance(text, str) else "cameras.bin"
    (camera,) = read_cameras(written(tmp_path / name, text))
    x, y = camera.lens.distort(np.array(0.7), np.array(-0.4))
    np.testing.assert_allclose((camera.matrix @ [x, y, 1])[:2], pixel, atol=1e-4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 PINHOLE 64 48 50 52 32 24\n2 PINHOLE 64 48 70 70 32 24", "2 cameras that differ"),
        (colmap("FISHEYE", "\n") + colmap("PINHOLE", ""), "2 cameras that differ"),
        (kalibr() + kalibr("cam1", fx=70), "name their folder or video after it: cam0, cam1"),
        ("1 PINHOLE 64 48 50 52 32", "line 1: a PINHOLE camera should have 6 numbers"),
        ("1 PINHOLE 64 64 50 52 32 32", "is for 64x64 images, and the frames are 64x48"),
        ("1 EQUIRECTANGULAR 64 48 64 48", "the camera model is 'EQUIRECTANGULAR'"),
        ("focal: 50\nwidth: 64", "camera_matrix, but has: focal, width"),
        ("K: [50, 0, 0, 0, 52, 0, 31.5, 23.5, 1]", "should end in 0, 0, 1"),
        ("<opencv_storage><K>", "cannot be read"),
        (f"K: {MATRIX}\nRadialDistortion: [-0.2, 0.1]", "radialdistortion, which is not read"),
        (opencv(FISHEYE), "Add the key distortion_model"),
        (opencv([0.1] * 14), "with 14 coefficients, which cannot be undistorted"),
        (orb_slam(kind="Scaramuzza"), "'scaramuzza' with 0 coefficients"),
        (opencv([-90, 0, 0, 0, 0]), "cannot be undone"),
    ],
)
def test_a_bad_camera_file_gets_its_cause(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        camera_for(written(tmp_path / "camera.txt", text), FRAMING, "")


def test_the_frames_folder_chooses_a_rig_s_camera(tmp_path):
    path = written(tmp_path / "camchain.yaml", kalibr() + kalibr("cam1", fx=70))
    assert camera_for(path, FRAMING._replace(source=tmp_path / "cam1/data"), "").matrix[0, 0] == 70


def wall(x, y, number):
    """The grey level at the rays (x, y, 1), in a frame of a camera that passes a wall."""
    return 140 + 45 * np.sin(5 * x + number) + 45 * np.sin(6 * y + 1)


def fisheye_rays():
    """Of 128x96 frames from an equidistant lens with f=60, whose axis is at (66, 45)."""
    y, x = (np.indices((96, 128)) - np.array([45, 66])[:, None, None]) / 60
    angle = np.hypot(x, y).clip(1e-9, 1.5)
    return x * np.tan(angle) / angle, y * np.tan(angle) / angle


FISHEYE_FILE = "1 FISHEYE 256 192 120 120 133 91"  # For twice the size.
FISHEYE_FRAMES = [grey(wall(*fisheye_rays(), number)) for number in range(4)]


def pinhole_rays(intrinsics, size):
    rows, columns = np.indices(size)
    return np.tensordot(np.linalg.inv(intrinsics), [columns, rows, np.ones(size)], 1)[:2]


def error_as_pinhole(example):
    rays = pinhole_rays(example["intrinsics"], example["frames"].shape[1:3])
    return np.abs(example["frames"][1, ..., 0] - wall(*rays, 1)).max()


@pytest.mark.parametrize("is_a_video", [False, True])
def test_fisheye_frames_become_a_pinhole_s_except_in_a_released_run(tmp_path, is_a_video):
    root = tmp_path / "clip.mp4"
    (film if is_a_video else save_frames)(root, FISHEYE_FRAMES)
    camera = written(tmp_path / "cameras.txt", FISHEYE_FILE)
    config = config_of(root, camera)
    assert error_as_pinhole(first_example(opened(config)[0])) < 4
    data, account = opened(as_released(config))
    assert error_as_pinhole(first_example(data)) > 40 and "not undone" in str(account["remarks"])


@pytest.mark.parametrize("k1", [0.4, -0.9])  # Blank corners, and a polynomial that folds back.
def test_the_pinhole_sees_nothing_but_the_frame(tmp_path, k1):
    matrix = camera_for(written(tmp_path / "a.yml", opencv([k1, 0, 0, 0, 0])), FRAMING, "").matrix
    x, y = pinhole_rays(matrix, (48, 64))
    r2 = x * x + y * y
    reach = np.abs([50 * x / 32, 52 * y / 24] * (1 + k1 * r2)).max()
    assert (0.95 if k1 > 0 else 0.5) < reach <= 1 and (1 + 3 * k1 * r2).min() > -0.5


def test_a_camera_for_the_stored_pixels_is_turned_with_them(tmp_path):
    rows, columns = np.indices((48, 64))
    x, y = np.array([0.4, -0.3])
    column, row = np.multiply(Lens("radtan", RADTAN).distort(x, y), [50, 56]) + np.array([29, 25])
    spot = grey(255 * np.exp(-((columns - column) ** 2 + (rows - row) ** 2) / 4))
    exif = Image.Exif()
    exif[0x0112] = 6  # A quarter turn clockwise, which shows the ray at (-y, x).
    root = save_frames(tmp_path / "clip", [spot] * 3, exif=exif)
    line = f"1 OPENCV 64 48 50 56 29.5 25.5 {' '.join(map(str, RADTAN))}"
    camera = written(tmp_path / "cameras.txt", line)
    example = first_example(opened(config_of(root, camera, skip_still=False))[0])
    seen = example["frames"][0, ..., 0] ** 4.0  # The lens bends the spot's rim.
    centre = (pinhole_rays(example["intrinsics"], (48, 64)) * seen).sum(axis=(1, 2)) / seen.sum()
    np.testing.assert_allclose(centre, [-y, x], atol=0.002)


def test_true_depth_is_undistorted_with_its_frames(tmp_path):
    def ground(x, y):
        return 1 / (0.5 + 0.15 * x + 0.25 * y).clip(0.1)

    depth = np.rint(5000 * ground(*fisheye_rays())).astype(np.uint16)
    for name, frames in {"rgb": FISHEYE_FRAMES, "depth": [depth] * 4}.items():
        save_frames(tmp_path / name, frames)
        written(tmp_path / f"{name}.txt", "".join(f"{n} {name}/{n:03}.png\n" for n in range(4)))
    camera = written(tmp_path / "cameras.txt", FISHEYE_FILE)
    data, _ = opened(config_of(tmp_path, camera, "tum_rgbd"))
    batch, scorer = data.splits["train"].load(np.arange(1), None), data.scorer("train")
    disparity = 1 / ground(*pinhole_rays(batch["intrinsics"][0], (48, 64)))
    outputs = {"disparity_0": np.float32(disparity)[None, ..., None]}
    scorer.update(np.arange(1), batch, outputs | {"pose": np.zeros((1, 2, 6), np.float32)})
    assert scorer.metrics()["abs_rel"] < 0.005


def test_predict_and_export_see_a_video_as_training_did(tmp_path):
    video = film(tmp_path / "clip.mp4", [f[:, ::-1] for f in FISHEYE_FRAMES], hflip=True)
    camera = written(tmp_path / "cameras.txt", FISHEYE_FILE)
    config = config_of(video, camera, image_size=[32])
    data, _ = opened(config)
    trained_on = first_example(data)
    stored = {"sizes": data.sizes(), "batch": {"frames": {"shape": [3, 32, 32, 3]}}}
    predictor = DepthPredictor(config["data"], json.loads(json.dumps(stored)), 1)
    for request in (PredictionRequest([video]), PredictionRequest([video], intrinsics=camera)):
        example = predictor.examples(request)[1]
        np.testing.assert_array_equal(example.load()["frames"], trained_on["frames"])
        np.testing.assert_allclose(example.context.camera.matrix, trained_on["intrinsics"], 1e-6)
    raw = np.array(FISHEYE_FRAMES)[None, :3, ..., None].repeat(3, -1)
    exported = predictor.preprocessor()({"frames": raw})["frames"].numpy()
    assert np.abs(exported[0].astype(int) - trained_on["frames"]).max() <= 2  # The codec's error.


def test_predict_writes_the_undistorted_frame_and_a_video_of_square_pixels(tmp_path):
    video = film(tmp_path / "a.mp4", [frame[:, ::2] for frame in FISHEYE_FRAMES], pixel_aspect=2)
    model = normscope.load(harness.ROOT / "tests" / "released" / "runs" / "depth")
    model.predict(
        video, intrinsics=written(tmp_path / "c.txt", FISHEYE_FILE), output=tmp_path / "o"
    )
    with av.open(tmp_path / "o" / "a.depth.mp4") as result:
        stream = result.streams.video[0]
        assert stream.width / 2 / stream.height == pytest.approx(4 / 3, abs=0.01)
    assert Image.open(tmp_path / "o" / "a_000001.undistorted.png").size == (64, 96)


@pytest.mark.parametrize("hflip", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_a_video_is_read_as_a_player_shows_it(tmp_path, turns, hflip):
    shown = grey(TEXTURE[:32, :48])
    stored = np.rot90(shown[:, ::-1] if hflip else shown, -turns)
    frames, framing = video_frames(
        film(tmp_path / "a.mp4", [stored] * 2, 90 * turns, hflip), (32, 48)
    )
    assert framing.size == (32, 48)
    np.testing.assert_allclose(np.asarray(Image.open(frames[1].path))[..., 0], shown, atol=2)


def test_a_released_run_still_reads_a_mirrored_video_upside_down(tmp_path):
    frames = [grey(TEXTURE[:48, number : number + 64]) for number in range(3)]
    config = config_of(film(tmp_path / "a.mp4", frames, hflip=True))
    seen = first_example(opened(as_released(config))[0])["frames"][0, ..., 0]
    np.testing.assert_allclose(seen, frames[0][::-1, ::-1], atol=2)


def street(places, people=0, noise=2):
    """A camera at these places along a textured wall, with people who each cover a tenth."""
    random = np.random.default_rng(0)
    for number, place in enumerate(places):
        frame = shift(TEXTURE[:, int(place) :][:, :164], (0, -(place % 1)))[:, :160]
        for person in range(people):
            frame[30:90, (3 * number + 45 * person) % 130 :][:, :24] = TEXTURE[:60, -24:] / 2
        yield grey(frame * (1 + 0.05 * np.sin(number / 4)) + random.normal(0, noise, frame.shape))


def behind(frames, rows, cover):
    return [np.where(np.isin(np.arange(96), rows)[:, None], grey(cover), frame) for frame in frames]


def test_the_background_tells_whether_the_camera_moves():
    for people, noise in ((0, 0), (0, 8), (3, 2)):
        assert still_among(list(street([0] * 20, people, noise))).all()
    assert not still_among(list(street(0.05 * np.arange(20), people=2))).any()
    moving, stripes = list(street(range(20))), TEXTURE[:, :1]
    assert not still_among(behind(moving, range(62, 96), TEXTURE[:, :160])).any()  # A bonnet.
    assert not still_among(behind(moving, range(80), 200)).any()  # The sky.
    assert not still_among(behind(moving, range(70), stripes)).any()
    passing = list(street([0] * 30))
    passing[12:16] = moving[12:16]  # A lorry fills the picture.
    assert still_among(passing).all()
    crawling = list(street(0.015 * np.arange(40)))
    assert still_among(crawling).all() and not still_among(crawling, step=4).any()


def test_still_frames_are_left_out_and_a_still_set_is_refused(tmp_path):
    save_frames(tmp_path / "stop", street([*range(0, 10, 2), *[10] * 10, *range(12, 22, 2)], 2))
    tripod = save_frames(tmp_path / "tripod", street([0] * 10, 2))
    data, account = opened(config_of(tmp_path))
    assert [w.name for w in data.windows["train"]] == [
        f"stop/{n:03}" for n in (1, 2, 3, 16, 17, 18)
    ]
    (entry,) = account["left_out"]
    assert "hardly moves" in entry["reason"] and (entry["count"], entry["files"]) == (20, 20)
    with pytest.raises(UserError, match=r"hardly moves in tripod.*data.skip_still=false"):
        opened(config_of(tripod))
    for config in (
        config_of(tripod, skip_still=False),
        config_of(tripod, test_fraction=1),
        as_released(config_of(tripod)),
    ):
        data, account = opened(config)
        assert sum(map(len, data.splits.values())) == 8 and "hardly moves" in str(
            account["remarks"]
        )
