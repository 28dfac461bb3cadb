"""The readers, on small generated files whose right targets are known."""

import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation

from harness import data_for
from normscope import UserError
from normscope.families.taskonomy.colours import BINS
from normscope.families.taskonomy.inputs import jigsaw_labels, jigsaw_table, jigsaw_tiles
from normscope.families.taskonomy.tasks import TASKS

pytestmark = pytest.mark.plain

OLD_NAMES = {"depth_zbuffer": "depth", "point_info": "points"}
RAMP = np.arange(256).reshape(16, 16)
PLANES = {
    "rgb": np.dstack([RAMP, RAMP.T, 255 - RAMP]).astype(np.uint8),
    "normal": np.dstack([RAMP, RAMP.T, RAMP]).astype(np.uint8),
    "principal_curvature": np.dstack([RAMP, RAMP.T, RAMP]).astype(np.uint8),
    "reshading": np.dstack([RAMP] * 3).astype(np.uint8),
    "depth_zbuffer": np.where(RAMP == 17, 65535, 1024).astype(np.uint16),
    "depth_euclidean": np.where(RAMP == 17, 65535, 1536).astype(np.uint16),
    "segment_semantic": (RAMP // 16 % 4).astype(np.uint8),
    **dict.fromkeys(["segment_unsup2d", "segment_unsup25d"], (RAMP // 16).astype(np.uint8)),
    **dict.fromkeys(
        ["edge_texture", "edge_occlusion", "keypoints2d", "keypoints3d"],
        (RAMP * 30).astype(np.uint16),
    ),
}


def halved(values):
    return values.reshape(8, 2, 8, 2, -1).mean(axis=(1, 3))


def write_building(folder_of, seed):
    random = np.random.default_rng(seed)
    for point, view in np.ndindex(3, 3):

        def path(domain, suffix, point=point, view=view):
            folder_of(domain).mkdir(parents=True, exist_ok=True)
            return folder_of(domain) / f"point_{point}_view_{view}_domain_x.{suffix}"

        for domain, values in PLANES.items():
            Image.fromarray(values).save(path(domain, "png"))
        info = {
            "camera_location": [point, view, seed],
            "camera_rotation_final": random.uniform(-1, 1, 3).tolist(),
            "bounding_box_ranges": {"x": [0, 4], "y": [0, 5], "z": [0, 3]},
            "nonfixated_points_in_view": [1] if point == 0 else [],
        }
        path("point_info", "json").write_text(json.dumps(info))
        np.save(path("class_scene", "npy"), np.arange(365) / 66430)
        if view:
            np.save(path("class_object", "npy"), np.log(np.arange(1, 1001)))


@pytest.fixture(scope="module")
def buildings(tmp_path_factory):
    root = tmp_path_factory.mktemp("2018")
    for seed, name in enumerate("abc"):
        write_building(lambda domain, name=name: root / name / OLD_NAMES.get(domain, domain), seed)
    (root / "train_val_test_tiny.csv").write_bytes(b"id,train,val,test\ra,1,0,0\rb,0,1,0\rc,0,0,1")
    return root


def load(root, task, *overrides):
    settings = ("data.image_size=8", "data.standardize=published", f"data.task={task}")
    return data_for("data=taskonomy", f"data.root={root}", *settings, *overrides)


def first(data, count=1, seeds=None):
    return data.splits["train"].load(np.arange(count), seeds)


@pytest.mark.parametrize(
    ("task", "expected", "masked"),
    [
        ("rgb2depth", np.full((8, 8, 1), np.log(1025) / np.log(65536)), True),
        ("rgb2mist", np.full((8, 8, 1), np.log(1537) / np.log(65536)), True),
        ("rgb2sfnorm", halved(PLANES["normal"]) / 127.5 - 1, True),
        ("reshade", halved(RAMP) / 127.5 - 1, True),
        (
            "curvature",
            (halved(PLANES["normal"])[..., :2] - (123.572, 120.1)) / (31.922, 21.658),
            True,
        ),
        ("edge2d", 2 * np.minimum(halved(RAMP) * 30 / 65535 / 0.08, 1) - 1, False),
        ("keypoint2d", 2 * np.minimum(halved(RAMP) * 30 / 65535 / 0.005, 1) - 1, False),
        ("keypoint3d", halved(RAMP) * 60 / 65535 - 1, True),
    ],
)
def test_dense_targets_and_their_masks(buildings, task, expected, masked):
    batch = first(load(buildings, task))
    counted = batch["mask"][0, ..., 0] == 1
    assert np.argwhere(~counted).tolist() == ([[0, 0]] if masked else [])
    np.testing.assert_allclose(batch["map"][0][counted], expected[counted], atol=1e-5)


def test_occlusion_edges_are_blurred(buildings):
    found = first(load(buildings, "edge3d", "data.image_size=[16,128]"))["map"][0, ..., 0]
    wide = np.asarray(Image.fromarray(RAMP.astype(np.float32)).resize((128, 16), 2))
    np.testing.assert_allclose(
        found, gaussian_filter(wide * 60 / 65535 / 0.00625 - 1, 2), atol=1e-4
    )


@pytest.mark.parametrize("size", [9, 13, 16, 23])
def test_no_invalid_depth_leaks_into_a_resized_target(buildings, size):
    batch = first(load(buildings, "rgb2depth", f"data.image_size={size}"))
    assert batch["mask"].mean() > 0.9
    np.testing.assert_allclose(65536 ** batch["map"][batch["mask"] != 0] - 1, 1024, rtol=1e-4)


def test_labels_distributions_and_segments(buildings):
    semantic = first(load(buildings, "segmentsemantic", "data.image_size=16"))
    assert semantic["label_map"][0, :4, 0].tolist() == [0, 0, 1, 2]
    assert semantic["mask"][0, :4, 0] == pytest.approx([0, 0.5424, 9.167, 7.331])
    objects = first(load(buildings, "class_1000"), 2)
    assert objects["mask"].tolist() == [[0], [1]], "the first view has no file"
    np.testing.assert_allclose(
        objects["distribution"], [[1e-3] * 1000, np.arange(1, 1001) / 500500], 1e-5
    )
    places = first(load(buildings, "class_places"))["distribution"][0]
    assert (len(places), places.sum(), places[-1] / places[0]) == pytest.approx((63, 1, 121))
    pixels = first(load(buildings, "segment2d", "data.image_size=32"))["segments"][0]
    assert len({(row, column) for row, column, _ in pixels}) == 300
    assert (pixels[:, 2] == pixels[:, 0] // 2).all()


def test_altered_inputs_keep_the_clean_target(buildings):
    clean = first(load(buildings, "autoencoder", "data.image_size=16"))
    np.testing.assert_allclose(clean["map"][0], PLANES["rgb"] / 127.5 - 1, atol=1e-6)
    noisy, holed = (
        first(load(buildings, t, "data.image_size=16")) for t in ("denoise", "inpainting_whole")
    )
    assert (noisy["map"] == clean["map"]).all()
    assert (holed["map"] == clean["map"]).all()
    assert (noisy["image"] - clean["image"]).std() == pytest.approx(24, abs=2.5)
    changed = np.argwhere((holed["image"] != clean["image"])[0].all(axis=-1))
    assert (changed.min(), changed.max(), len(changed)) == (4, 11, 64)


def test_jigsaw_tiles_follow_the_original_s_table():
    table = jigsaw_table()
    assert table[-1].tolist() == [2, 7, 0, 6, 8, 4, 1, 5, 3]
    assert len(np.unique(table, axis=0)) == 100
    cells = np.kron(np.arange(9).reshape(3, 3), np.ones((10, 10)))[..., None].astype(np.uint8)
    assert (table[34] == jigsaw_tiles(cells, 1234, (4, 4)).reshape(9, -1).T).all()
    assert jigsaw_labels(np.array([1234])) == [34]


def test_which_views_make_an_example(buildings):
    def apart(task):
        """Cameras stand at (point, view, building), so a distance tells what differs."""
        data = load(buildings, task)
        vector = data.restored(
            data.splits["train"].load(np.arange(90) % 9, np.arange(90))["vector"]
        )
        return np.square(vector.reshape(90, -1, 6)[..., 3:]).sum(axis=-1).round(2)

    assert set(apart("fix_pose").ravel()) == {1, 4}
    assert {tuple(sorted(row)) for row in apart("ego_motion")} == {(1, 1, 4)}
    assert set(apart("non_fixated_pose").ravel()) == {1, 2, 4, 5}, "point 2 sees no other"
    assert first(load(buildings, "point_match"), 8)["label"].tolist() == [0, 1] * 4


def test_fitted_targets_are_standard_and_travel_with_a_run(buildings):
    data = load(buildings, "room_layout", "data.standardize=fitted")
    vectors = first(data, 9)["vector"]
    np.testing.assert_allclose(
        [vectors.mean(axis=0)[:6], vectors.std(axis=0)[:6] - 1], 0, atol=1e-5
    )
    other = load(buildings, "room_layout")
    other.adopt(json.loads(json.dumps(data.assets())))
    assert (first(other, 9)["vector"] == vectors).all()
    with pytest.raises(UserError, match=r"trained on data\.task=room_layout"):
        load(buildings, "fix_pose").adopt(data.assets())


def test_the_three_layouts_read_alike(buildings, tmp_path):
    for seed, name in enumerate("abc"):
        write_building(lambda d, name=name: tmp_path / "omni" / d / "taskonomy" / name, seed)
    write_building(lambda domain: tmp_path / "one" / domain, 0)
    old = load(buildings, "fix_pose")
    splits = f"data.split_file={buildings / 'train_val_test_tiny.csv'}"
    omnidata = load(tmp_path / "omni", "fix_pose", splits, "data.cache=false")
    assert omnidata.fingerprint == old.fingerprint
    np.testing.assert_equal(first(omnidata, 9), first(old, 9))
    assert {old.views.names[row][0] for row in old.views.splits["test"]} == {"c"}
    unlisted = load(tmp_path / "omni", "autoencoder").views
    assert sorted(
        "".join({unlisted.names[r][0] for r in rows}) for rows in unlisted.splits.values()
    ) == list("abc")
    assert [len(split) for split in load(tmp_path / "one", "rgb2depth").splits.values()] == [3] * 3


def test_flipping_mirrors_image_and_target_together(buildings):
    batch = (
        load(buildings, "keypoint3d", "data.flip=true")
        .splits["train"]
        .load(np.zeros(2, int), np.arange(2))
    )
    for values in batch.values():
        assert (values[0] == values[1, :, ::-1]).all()
        assert (values[0] != values[1]).any()


def test_a_transfer_can_train_on_the_validation_buildings(buildings):
    data = load(buildings, "vanishing_point", "data.train_split=validation")
    expected = load(buildings, "vanishing_point").splits["validation"].load(np.arange(9), None)
    assert list(data.splits) == ["train", "test"]
    np.testing.assert_equal(first(data, 9), expected)


@pytest.mark.parametrize(
    ("task", "name", "content", "message"),
    [
        (
            "rgb2depth",
            "b/depth/point_1_view_2_domain_x.png",
            RAMP.astype(np.uint8),
            "view_2_domain_x.png (8-bit",
        ),
        (
            "rgb2sfnorm",
            "b/normal/point_1_view_2_domain_x.png",
            None,
            "have none: b/point_1_view_2.",
        ),
        (
            "segmentsemantic",
            "a/segment_semantic/point_0_view_0_domain_x.png",
            RAMP.astype(np.uint8),
            "has label 19",
        ),
        ("fix_pose", "a/points/point_0_view_0_domain_x.json", "{}", "lacks 'camera_location'"),
        ("class_places", "a/class_scene/point_0_view_0_domain_x.npy", "text", "not a whole NumPy"),
        (
            "autoencoder",
            "train_val_test_tiny.csv",
            "id,train,val,test\na,1,0,1",
            "line 2: train, val and test are 1, 0, 1",
        ),
        (
            "autoencoder",
            "train_val_test_tiny.csv",
            "id,train,val,test\nz,1,0,0",
            "lists z, but data.root has a, b, c",
        ),
        ("autoencoder", "train_val_test_full.csv", "", "Set data.split_file"),
    ],
)
def test_bad_files_are_refused_by_name(buildings, tmp_path, task, name, content, message):
    path = shutil.copytree(buildings, tmp_path / "copy") / name
    if content is None:
        path.unlink()
    elif isinstance(content, str):
        path.write_text(content)
    else:
        Image.fromarray(content).save(path)
    with pytest.raises(UserError, match=re.escape(message)):
        load(tmp_path / "copy", task)


def test_the_nearest_colours_get_the_best_score_that_the_bins_allow(buildings):
    data = load(buildings, "colorization")
    batch, scorer = data.splits["test"].load(np.arange(9), None), data.scorer("test")
    distances = np.linalg.norm(batch["colours"][..., None, :] - BINS, axis=-1)
    scorer.update(np.arange(9), batch, {"prediction": -1e3 * distances})
    found = scorer.metrics()
    assert found["accuracy"] == pytest.approx(1)
    assert found["ab_error"] == pytest.approx(distances.min(axis=-1).mean(), abs=0.01)


@pytest.mark.parametrize("task", [task for task in TASKS if task != "colorization"])
def test_a_perfect_prediction_gets_a_perfect_score(buildings, task):
    data = load(buildings, task, "data.standardize=fitted")
    batch, shape = data.splits["test"].load(np.arange(9), None), data.sizes()["target"]["shape"]
    kind = TASKS[task].target.kind
    prediction = np.eye(shape[-1])[batch[kind]] if kind in ("label", "label_map") else batch[kind]
    if kind == "segments":
        prediction = np.broadcast_to(np.arange(8.0)[:, None, None], [9, *shape])
    assert list(prediction.shape[1:]) == shape
    scorer = data.scorer("test")
    scorer.update(np.arange(9), batch, {"prediction": prediction})
    scorer.add_rows(np.arange(9), batch, {"prediction": prediction})
    for name, value in scorer.metrics().items():
        is_share = re.search("accuracy|auc|miou|a1|within", name)
        assert value == pytest.approx(
            100 if name == "psnr_db" else float(bool(is_share)), abs=0.05
        ), name
    columns = scorer.example_columns()
    assert {len(cells) for cells in columns.values()} == {9}
    assert columns["group"] == [name.partition("/")[0] for name in columns["view"]]
    assert ("target" in columns) == (len(shape) == 1)
    if kind == "distribution":  # A view without weight has no target.
        assert [cell is not None for cell in columns["target"]] == list(batch["mask"][:, 0] != 0)
    else:
        assert columns.get("target") == columns.get("prediction")
    if kind == "label":  # The logits are one 1 and zeros.
        assert columns["probability"] == pytest.approx([np.e / (np.e + shape[-1] - 1)] * 9)
    samples = data.samples("test", np.arange(9), {"prediction": prediction}, {})
    assert samples[0].fields["view"] == "c/point_0_view_0"


def test_metrics_are_in_their_units():
    def score(task, prediction, **truth):
        metric = TASKS[task].metric
        return metric.summarize(metric.measure(truth, np.asarray(prediction, float)))

    pose = score("fix_pose", [[0, np.radians(30), 0, 3, 4, 0]], vector=np.zeros((1, 6)))
    assert pose == pytest.approx({"rotation_degrees": 30, "translation_metres": 5})
    turned = 7 * Rotation.from_euler("z", 30, degrees=True).as_matrix().reshape(1, 9)
    assert score("vanishing_point", turned, vector=np.eye(3).reshape(1, 9)) == pytest.approx(
        {"angle_degrees": 20}
    )
    ours, true = np.log1p(512 * np.array([[3, 2, 9], [2, 2, 1]])).reshape(2, 1, 1, 3, 1) / np.log(
        65536
    )
    depth = score("rgb2depth", ours, map=true, mask=np.array([1, 1, 0]))
    assert depth == pytest.approx({"abs_rel": 0.25, "rmse_metres": 0.5**0.5, "a1": 0.5})
    labels, logits = np.array([[[0, 0, 1, 1]]]), np.eye(3)[np.array([[[0, 1, 1, 2]]])]
    semantic = score("segmentsemantic", logits, label_map=labels, mask=np.array([[[1, 1, 9, 0]]]))
    assert semantic == pytest.approx({"miou": 0.5, "pixel_accuracy": 2 / 3})
    match = score("point_match", [[0, 3], [0, 1], [0, 1], [1, 0]], label=np.array([1, 1, 0, 0]))
    assert match == {"accuracy": 0.75, "roc_auc": 0.875}


@pytest.fixture
def paired(tmp_path):
    for folder in ("RGB", "depths", "masks"):
        (tmp_path / folder).mkdir()
    for number in range(10):
        Image.fromarray(PLANES["rgb"] ^ 16 * number).save(tmp_path / "RGB" / f"é{number}.JPG")
        depth = np.where(RAMP, 1000 * (number + 1), 0).astype(np.uint16)
        Image.fromarray(depth).save(tmp_path / "depths" / f"é{number}.png")
        labels = Image.fromarray(np.where(RAMP < 16, 255, 1 + RAMP % 2).astype(np.uint8))
        labels.putpalette([9, 8, 7] * 256)
        labels.save(tmp_path / "masks" / f"é{number}.png")
    (tmp_path / "test.txt").write_text("RGB\\é3.JPG\r\n\r\né7\r\n", encoding="utf-16")
    return ("data=paired_folders", f"data.root={tmp_path}", "data.image_size=16")


def test_paired_folders_give_depth_in_metres_and_palette_labels(paired):
    data = data_for(*paired, "data.units_per_metre=1000")
    assert (sum(map(len, data.splits.values())), len(data.splits["test"])) == (10, 2)
    batch = data.splits["test"].load(np.arange(2), None)
    assert (65536 ** data.restored(batch["map"])[:, 5, 5, 0] - 1) / 512 == pytest.approx(
        [4, 8], 1e-4
    )
    assert batch["mask"].sum() == 2 * 255
    labels = first(data_for(*paired, "data.task=segmentsemantic", "data.num_classes=3"))
    assert (labels["label_map"][labels["mask"] != 0].tolist(), labels["mask"][0, 0].sum()) == (
        [1, 2] * 120,
        0,
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("data.task=rgb2depth", "data.units_per_metre is not set"),
        ("data.task=segmentsemantic data.num_classes=2", "has label 2, but the classes are 0 to 1"),
        ("data.task=segmentsemantic data.num_classes=3 data.ignored_labels=[]", "has label 255"),
        ("data.task=segmentsemantic data.num_classes=2 data.ignored_labels=[2,255]", "only the"),
        ("data.units_per_metre=10 data.targets=RGB data.images=RGB", "is in colour"),
        ("data.units_per_metre=1000 data.targets=masks", "everything within 0.255 m"),
        ("data.task=rgb2sfnorm", "Set data.targets"),
        ("data.task=rgb2sfnorm data.targets=depths", "has 1 channel, but should have 3"),
        ("data.task=rgb2sfnorm data.targets=RGB data.images=RGB data.flip=true", "would falsify"),
    ],
)
def test_unclear_paired_folders_are_refused(paired, overrides, message):
    with pytest.raises(UserError, match=message):
        data_for(*paired, *overrides.split())


@pytest.mark.full
def test_the_median_of_the_real_nyu_depths_scores_its_known_figure(real_data):
    recipe = ("experiment=nyu_depth", "model=taskonomy_dense", f"data.root={real_data / 'nyu_v2'}")
    data = data_for(*recipe, "data.validation_fraction=0", "data.image_size=[240,320]")
    median = np.median(first(data, 240)["map"], axis=0, keepdims=True)
    scorer, batch = data.scorer("test"), data.splits["test"].load(np.arange(80), None)
    scorer.update(np.arange(80), batch, {"prediction": median.repeat(80, axis=0)})
    assert scorer.metrics()["abs_rel"] == pytest.approx(0.389, abs=0.002)
