"""`load`, `predict` and `export` for each family, against the run's own records."""

import csv
import json
import shutil
import subprocess
import sys

import av
import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import harness
import normscope
from harness import FEWER_LAYERS, brief, shallow
from normscope.commands import evaluate, export, predict
from normscope.errors import UserError
from normscope.families.vqa.graph_tokenizer import GraphTokenizer
from normscope.families.vqa.vocabulary import Vocabulary, split_words
from normscope.serving.ops import resize_like_pillow
from normscope.serving.outputs import point_cloud

IMAGES = np.random.default_rng(0).integers(256, size=(5, 45, 70, 3), dtype=np.uint8)
QUESTIONS = ["Is there a RED shape?", "what's the ćolor, 猫?"]
SHARED = {
    "vqa": "vqa_recurrent",
    "pose": "siamese",
    "depth": "depth_pose",
    "layered": "layered_scene",
}
RUNS = {
    "dense": (*shallow("taskonomy_dense"), "data.task=rgb2depth"),
    "labels": (*brief("constant"), "data.task=segmentsemantic"),
    "toy": (),
}
WITHOUT_NORMSCOPE = """
import sys
sys.modules["normscope"] = sys.modules["keras"] = None
import numpy as np, tensorflow as tf
for folder in sys.argv[1:]:
    inputs = {key: tf.constant(value) for key, value in np.load(f"{folder}.npz").items()}
    model = tf.saved_model.load(folder)
    found = model.signatures["serving_default"](**inputs)
    assert found.keys() == model.serve(**inputs).keys()
    arrays = {k: v.numpy().astype("S" if v.dtype == tf.string else float) for k, v in found.items()}
    np.savez(f"{folder}-found.npz", **arrays)
"""


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("é [1]")
    for number, image in enumerate(IMAGES):
        Image.fromarray(image).save(folder / f"frame {number}.PNG")
    (folder / "._frame 0.PNG").write_text("Not an image.")
    return folder


@pytest.fixture(scope="module")
def run(tmp_path_factory, photos):
    folder = tmp_path_factory.mktemp("runs")
    for number in range(36):
        path = folder / "images" / f"=class {number % 6}" / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.roll(IMAGES[number % 5], number, 0)).save(path)
    own = ("data=image_folder", f"data.root={folder / 'images'}", "data.image_size=32")
    settings = RUNS | {
        "pairs": (
            *("model=siamese", *FEWER_LAYERS["siamese"], *harness.BRIEF),
            *(*own, "data.validation_fraction=0"),
        ),
        "classes": (
            *("model=taskonomy_feedforward", *FEWER_LAYERS["taskonomy_feedforward"]),
            *(*harness.BRIEF, *own, "data.task=classification"),
        ),
    }

    cheap = ("trainer.steps=3", "collections=none", "logger.samples=0")

    def trained(name):
        if name in SHARED:
            return harness.trained(SHARED[name]).path
        if not (folder / name).exists():
            harness.train(folder / name, *settings[name], *cheap)
        return folder / name

    return trained


def predicted(run, folder, *arguments):
    assert predict.main([str(run), *map(str, arguments), "-o", str(folder)]) == 0
    return rows_of(folder / "predictions.csv")


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.full
def test_an_exported_model_gives_the_same_values_without_normscope(run, tmp_path):
    expected = {}
    toy = {
        "features": np.ones((2, 6), "f"),
        "token": np.int32([1, 4]),
        "mask": np.ones((2, 3), "f"),
    }
    for name in (*SHARED, *RUNS, "pairs", "classes"):
        model, inputs = normscope.load(run(name)), {"image": IMAGES[:2]}
        if name == "vqa":
            inputs["question"] = np.char.encode(QUESTIONS)
            found = [
                model.predict(x, question=q)[0] for x, q in zip(IMAGES, QUESTIONS, strict=False)
            ]
        elif name == "pose":
            inputs, found = {"images": [IMAGES[:2], IMAGES[1:3]]}, model.predict(*IMAGES[:3])
        elif name == "depth":
            inputs, found = {"frames": IMAGES[:2, None].repeat(3, 1)}, model.predict(*IMAGES[:2])
        elif name == "toy":
            np.savez(tmp_path / "batch.npz", **(inputs := toy))
            found = model.predict(tmp_path / "batch.npz")
        else:
            found = model.predict(*IMAGES[:2])
        expected[name] = {key: [p.values[key] for p in found] for key in found[0].values}
        np.savez(tmp_path / f"{name}.npz", **inputs)
        assert export.main([str(run(name)), "-o", str(tmp_path / name)]) == 0
    subprocess.run([sys.executable, "-c", WITHOUT_NORMSCOPE, *expected], cwd=tmp_path, check=True)
    for name, values in expected.items():
        found = dict(np.load(tmp_path / f"{name}-found.npz"))
        assert found.keys() == values.keys()
        for key, array in found.items():
            if array.dtype.kind == "S":
                assert np.char.decode(array).tolist() == values[key]
            else:
                np.testing.assert_allclose(array, values[key], 1e-4, 1e-5, err_msg=f"{name} {key}")
    with pytest.raises(UserError, match="new folder"):
        export.main([str(run("toy")), "-o", str(tmp_path / "toy")])


def test_answers_for_a_table_are_those_of_the_runs_own_test_pass(run, tmp_path):
    import easy_vqa

    recorded = json.loads((run("vqa") / "predictions" / "test.json").read_text())
    (texts, _, ids), paths = easy_vqa.get_test_questions(), easy_vqa.get_test_image_paths()
    lines = [f"{paths[ids[n]]};{texts[n]}" for n in range(len(recorded))]
    (table := tmp_path / "asked.csv").write_text("\n".join(["Image;Question", *lines]), "utf-16")
    rows = predicted(run("vqa"), out := tmp_path / "out", table, "--end-points", "fused")
    assert [row["answer"] for row in rows] == [row["answer"] for row in recorded]
    assert len(list(out.glob("*.attention.png"))) == len(rows)
    weights = harness.Run(run("vqa")).arrays("ema/")
    logits = np.load(out / "end_points/fused.npy") @ weights["head/kernel"] + weights["head/bias"]
    best = np.exp(logits[:, 1:].max(axis=1)) / np.exp(logits).sum(axis=1)
    np.testing.assert_allclose([float(row["probability"]) for row in rows], best, rtol=1e-4)


def test_a_table_may_name_images_without_their_extension_as_in_training(run, tmp_path):
    Image.fromarray(IMAGES[0]).save(image := tmp_path / "17.png")
    (table := tmp_path / "asked.csv").write_text("image_id,question\n17,What shape is it?\n")
    (row,) = predicted(run("vqa"), tmp_path / "out", table)
    assert row["image"] == str(image)


@pytest.mark.full
def test_evaluation_gives_the_recorded_metrics_from_a_moved_run(run, tmp_path, capsys):
    for name in ("vqa", "pairs", "depth"):
        moved = shutil.copytree(run(name), tmp_path / name)
        scores = normscope.load(moved).evaluate("trainer.eval_batches=1")
        recorded = {tag: harness.Run(moved).state["metrics"][tag] for tag in scores}
        assert scores == pytest.approx(recorded, rel=1e-5)
    live = normscope.load(run("vqa"), weights="live")
    kernel = harness.Run(run("vqa")).arrays("model/")["head/kernel"]
    np.testing.assert_array_equal(live.model.head.kernel.numpy(), kernel)
    with pytest.raises(UserError, match="no EMA"):
        evaluate.main([str(run("toy")), "--weights=ema"])


@pytest.mark.full
def test_depth_in_metres_is_what_the_run_scored(run, tmp_path):
    data = harness.job(*RUNS["dense"]).data
    batch = data.splits["test"].load(np.arange(1), None)
    truth, valid = np.expm1(data.restored(batch["map"]) * np.log(65536)) / 512, batch["mask"] > 0
    normscope.load(run("dense")).predict(batch["image"][0], output=tmp_path)
    ours = np.asarray(Image.open(tmp_path / "image0.depth.png"))[None, ..., None] / 512
    recorded = float(rows_of(run("dense") / "predictions" / "examples.csv")[0]["abs_rel"])
    assert np.mean(np.abs(ours / truth - 1)[valid]) == pytest.approx(recorded, abs=2e-3)


def test_frames_give_depth_at_their_own_size_and_a_trajectory(run, photos, tmp_path):
    rows = predicted(run("depth"), tmp_path, photos, "--field-of-view=70")
    depth = Image.open(tmp_path / "frame 4.depth.png")
    assert (len(rows), depth.size, depth.mode) == (5, (70, 45), "I;16")
    poses = np.loadtxt(next(tmp_path.glob("*.kitti.txt"))).reshape(5, 3, 4)
    poses = np.concatenate([poses, np.tile([[[0, 0, 0, 1]]], (5, 1, 1))], axis=1)
    forwards = normscope.load(run("depth")).predict(photos)[2].values["motions"][1]
    np.testing.assert_allclose(np.linalg.solve(poses[3], poses[2]), forwards, atol=1e-6)


@pytest.mark.full
def test_a_video_gives_a_depth_video_a_track_and_clouds_from_the_run_s_camera(run, tmp_path):
    with av.open(tmp_path / "walk.mp4", "w") as video:
        stream = video.add_stream("mpeg4", 10, width=64, height=64)
        for number in range(6):
            grey = np.full((64, 64, 3), 40 * number, np.uint8)
            video.mux(stream.encode(av.VideoFrame.from_ndarray(grey)))
        video.mux(stream.encode())
    data = harness.data_for(
        "data=room_paths", "data.rooms=10", "data.image_size=32", "data.task=snippets"
    )
    predicted(run("depth"), out := tmp_path / "out", tmp_path / "walk.mp4")
    with av.open(out / "walk.depth.mp4") as video:
        frames = [(f.time, f.to_ndarray(format="rgb24")) for f in video.decode(video=0)]
    assert [time for time, _ in frames] == pytest.approx(np.arange(6) / 10)
    assert [pixels[:, :250].mean() for _, pixels in frames] == pytest.approx(
        list(range(0, 240, 40)), abs=8
    )
    assert np.asarray(Image.open(out / "walk.track.png")).std() > 5

    clip = data.windows["train"][0].clip
    degrees = np.degrees(2 * np.arctan(clip.size[1] / 2 / clip.intrinsics[0, 0]))
    body = (out / "walk_000000.ply").read_bytes().split(b"header\n")[1]
    x, _, z = np.frombuffer(body[-15:-3], "<f4")  # The last pixel, half a pixel from the edge.
    assert x / z == pytest.approx(np.tan(np.radians(degrees / 2)) * 31 / 32, rel=1e-3)
    assert abs(degrees - 60) > 1


def test_predictions_trace_once_take_a_batch_and_give_attention_per_head_and_step(run, monkeypatch):
    model, calls = normscope.load(run("vqa")), []
    values = model.predictor.values
    monkeypatch.setattr(model.predictor, "values", lambda *both: calls.append(1) or values(*both))
    asking = {"question": QUESTIONS[0], "end_points": "attention_weights/decoder"}
    first, second = (model.predict(images, **asking) for images in (IMAGES[:3], list(IMAGES[:4])))
    assert (len(first), len(second), len(calls)) == (3, 4, 1)
    np.testing.assert_array_equal(first[2].values["logits"], second[2].values["logits"])
    name = "attention_weights/decoder/block/cross_attention/call_{}"
    steps = np.array([first[0].end_points[name.format(step)] for step in (0, 1)])
    assert steps.shape[:3] == (2, model.config.model["num_heads"], 1)
    np.testing.assert_allclose(steps.sum(axis=-1), 1, atol=1e-5)


def test_a_point_cloud_lies_on_the_rays_of_its_pixels():
    camera = np.array([[2, 0, 1], [0, 4, 0.5], [0, 0, 1]])
    header, body = point_cloud(np.full((2, 3), 8.0), IMAGES[0, :2, :3], camera).split(b"header\n")
    assert b"element vertex 6" in header and len(body) == 6 * 15
    assert np.frombuffer(body[-15:-3], "<f4").tolist() == [4, 1, 8]
    assert list(body[-3:]) == IMAGES[0, 1, 2].tolist()


@pytest.mark.full
def test_a_copy_is_the_most_similar_image_and_class_names_stay_text(run, photos, tmp_path):
    copy = shutil.copy(photos / "frame 3.PNG", tmp_path / "frame 3.png")
    predicted(run("pairs"), tmp_path / "pairs", copy, photos, "--top=2")
    first, second = rows_of(tmp_path / "pairs" / "similarities.csv")[:2]
    assert first["other"] == str(photos / "frame 3.PNG")
    assert float(second["similarity"]) < float(first["similarity"]) == pytest.approx(1)
    rows = predicted(run("classes"), tmp_path / "classes", photos, "--top=9")
    assert rows[0]["class"].startswith("'=class ")
    total = sum(float(v) for key, v in rows[0].items() if key.startswith("probability"))
    assert total == pytest.approx(1, abs=1e-4)


@pytest.mark.full
def test_bad_requests_leave_nothing_behind(run, photos, tmp_path):
    (broken := tmp_path / "broken.jpg").write_text("")
    cases = [
        ("vqa", [photos], "needs images and a --question"),
        ("dense", [photos, "-q", "why?"], "no use for questions"),
        ("dense", [photos, broken, tmp_path / "gone.png"], r"missing: .*gone.*read: .*broken"),
        ("dense", [photos, "--end-points=nope"], "The model has: .*representation"),
        ("pose", [photos / "frame 0.PNG"], "takes 2 images at a time"),
    ]
    for name, arguments, message in cases:
        with pytest.raises(UserError, match=message):
            predicted(run(name), tmp_path / "out", *arguments)
    assert list(tmp_path.iterdir()) == [broken]
    rows = predicted(run("labels"), tmp_path / "out", photos, photos, broken, "--skip-bad-images")
    assert len(rows) == len(list(tmp_path.glob("out/*.labels.png"))) == 10


def test_loading_leaves_the_callers_seed_and_precision_alone(run):
    path = run("toy")
    keras.mixed_precision.set_global_policy("mixed_bfloat16")
    np.random.seed(5)
    assert normscope.load(path).model.head.compute_dtype == "float32"
    assert keras.mixed_precision.global_policy().name == "mixed_bfloat16"
    assert np.random.rand() == np.random.RandomState(5).rand()


@given(st.lists(st.integers(1, 70), min_size=4, max_size=4))
def test_the_exported_resize_gives_pillows_bytes(sides):
    image = np.random.default_rng(sides).integers(256, size=(*sides[:2], 3), dtype=np.uint8)
    expected = Image.fromarray(image).resize(sides[:1:-1], Image.Resampling.BILINEAR)
    np.testing.assert_array_equal(resize_like_pillow(tf.constant(image), sides[2:]), expected)


def test_the_exported_tokenizer_agrees_in_any_script():
    texts = [
        *QUESTIONS,
        *("Ποια ΟΔΟΣ;", "cafe\u0301 ＣＡＦÉ İ ﬁn", "これは何ですか", "ｶﾞラス", "이것은 뭐야?"),
        *("यह क्या है?", "ما هذا؟", "2+2 ≥ 5€ 🙂", "", "?!", "a " * 30),
    ]
    words = sorted({word for text in texts[::2] + texts[3:7] for word in split_words(text)})
    vocabulary = Vocabulary(["<padding>", "<unknown>", *words], [])
    found = GraphTokenizer(vocabulary, 9)(tf.constant(texts)).numpy()
    assert [row[row > 0].tolist() for row in found] == [vocabulary.word_ids(t)[:9] for t in texts]
