"""`model=keras`: a factory in the user's folder, from training to an exported model."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from scipy.special import softmax

import harness
import normscope
from harness import Run, assert_identical
from normscope import UserError
from normscope.families.generic.losses import KerasLoss

MINE = ("model=keras", "model.factory=mine.make", "trainer.batch_size=16", "trainer.log_every=1")
VIT = """
    def make(input_shape, num_classes, depth=1):
        images = keras.Input(input_shape)
        x = layers.Rescaling(1 / 255)(images)
        x = layers.Reshape((16, 16))(layers.Conv2D(16, 4, 4)(x))
        for _ in range(depth):
            y = layers.LayerNormalization()(x)
            x = x + layers.MultiHeadAttention(2, 8)(y, y)
            x = x + layers.Dropout(0.1)(layers.Dense(16, "gelu")(x))
        return keras.Model(images, layers.Dense(num_classes)(layers.GlobalAveragePooling1D()(x)))
"""


def test_a_vit_without_names_or_marks_shows_every_layer_resumes_and_serves(
    own_code, train, tmp_path, monkeypatch
):
    own_code(VIT)
    settings = ("model.arguments.depth=2", "trainer.steps=4", "trainer.checkpoint_every=2")
    run = train(*MINE, *settings, "optimizer.layer_decay=0.9")
    layers = ["conv2d", "multi_head_attention_1", "layer_normalization", "dropout_1", "dense_2"]
    assert {f"norms/{name}" for name in layers} | {"gradients/dense_2/kernel"} <= run.tags
    assert "attention_entropy/multi_head_attention" in run.tags

    monkeypatch.chdir(tmp_path)  # The run knows where its code is.
    killed = Run(shutil.copytree(run.path, tmp_path / "killed"))
    killed.rewind_to(2)
    assert_identical(harness.resume(killed), run)

    model = normscope.load(run.path)
    images = np.random.default_rng(0).integers(256, size=(5, 16, 16, 1), dtype=np.uint8)
    logits = model.model(images.astype("f")).numpy()
    Image.fromarray(images[0, ..., 0]).save("first.png")
    predictions = model.predict(
        images, "first.png", end_points=["attention_weights", "layers/conv2d"]
    )
    found = [prediction.values["logits"] for prediction in predictions]
    np.testing.assert_allclose(found, [*logits, logits[0]], atol=1e-5)
    names = np.array(["falling", "flat", "rising", "upright"])
    assert [p.fields["class"] for p in predictions[:5]] == names[logits.argmax(1)].tolist()
    weights = predictions[0].end_points["attention_weights/multi_head_attention_1"]
    np.testing.assert_allclose(weights.sum(axis=-1), np.ones((2, 16)), atol=1e-5)
    assert predictions[0].end_points["layers/conv2d"].shape == (4, 4, 16)
    exported = tf.saved_model.load(model.export("served"))
    served = exported.serve(input=images)
    np.testing.assert_allclose(served["probabilities"], -np.sort(-softmax(logits, 1)), atol=1e-5)


@pytest.mark.full
def test_keras_augmentation_trains_whether_or_not_it_is_named(own_code, train):
    own_code("""
        def make(name):
            head = layers.Dense(4)
            rgb = layers.Lambda(lambda x: tf.tile(x, [1, 1, 1, 3]))
            return keras.Sequential([rgb, layers.RandAugment(name=name), layers.Flatten(), head])
    """)
    named, plain = (
        train(*MINE, f"model.arguments.name={n}", "trainer.steps=2") for n in ("aug", "null")
    )
    assert "norms/aug" in named.tags
    assert named.curve("losses/total") == plain.curve("losses/total")


@pytest.mark.full
@pytest.mark.parametrize(
    ("mode", "precision"),
    [("full", "float32"), ("activations", "float32"), ("list_of_layers", "mixed_bfloat16")],
)
def test_rematerialisation_changes_no_number(mode, precision, own_code, train):
    own_code("""
        class Block(keras.Layer):
            def __init__(self):
                super().__init__()
                self.dense, self.dropout = layers.Dense(8, "tanh"), layers.Dropout(0.5)
                self.norm = layers.BatchNormalization()

            def call(self, x, training=False):
                return self.dropout(self.norm(self.dense(x), training=training), training=training)

        def make(mode):
            with keras.RematScope(mode, layer_names=["block"]):
                parts = [layers.Rescaling(1 / 255), layers.Flatten(), Block(), layers.Dense(4)]
                return keras.Sequential(parts)
    """)
    saving, plain = (
        train(
            *MINE, f"model.arguments.mode={m}", "trainer.steps=3", f"hardware.precision={precision}"
        )
        for m in (mode, "null")
    )
    for tag in (
        "losses/total",
        "gradients/global",
        "norms/block",
        "norms/block/dense",
        "eval/losses/total",
    ):
        assert saving.curve(tag) == pytest.approx(plain.curve(tag), rel=1e-4), tag


@pytest.mark.full
def test_a_last_softmax_or_one_sigmoid_unit_trains_as_logits_would(own_code, train):
    folder = own_code("""
        def make(units, last):
            own = {"own": lambda x: tf.squeeze(tf.sigmoid(x), 1), "tf": tf.nn.softmax}
            last = own.get(last, last)
            return keras.Sequential([layers.Dense(units, last, kernel_initializer="zeros")])
    """)
    x = np.random.default_rng(0).normal(size=(100, 3))
    np.savez(folder / "two.npz", x_train=x, y_train=x[:, 0] > 0)

    def losses(units, last):
        arguments = (f"model.arguments.units={units}", f"model.arguments.last={last}")
        run = train(
            *MINE,
            *arguments,
            "data=arrays",
            "data.root=two.npz",
            "trainer.steps=3",
            "collections=none",
        )
        return run.curve("losses/total")

    for units, activations in ((2, ("softmax", "tf")), (1, ("sigmoid", "own"))):
        expected = losses(units, "null")
        for activation in activations:
            assert losses(units, activation) == pytest.approx(expected, abs=1e-6)


@pytest.mark.full
def test_a_folder_of_images_is_classified(own_code, train):
    folder = own_code(VIT)
    for name, count in (("red", 30), ("blue", 10)):
        (folder / "photos" / name).mkdir(parents=True)
        for n in range(count):
            Image.new("RGB", (20 + n, 20), name).save(folder / "photos" / name / f"{n}.png")
    data = ("data=image_folder", "data.root=photos", "data.image_size=16")
    run = train(*MINE, *data, "trainer.steps=30", "loss.class_weights=balanced")
    assert run.state["metrics"]["test/accuracy"] == 1
    found = run.examples
    assert found["target"] == found["prediction"] == [str(Path(n).parent) for n in found["example"]]
    assert normscope.load(run.path).predict("photos/blue/0.png")[0].fields["class"] == "blue"


@pytest.mark.parametrize(
    ("code", "setting", "message"),
    [
        ("def make(): pass", "", r"\(mine.make\) returned NoneType"),
        ("def maker(): pass", "", "mine has no such function.*maker"),
        ("", "model.factory=other.make", "needs the module other"),
        ("", "model.factory=mine.py", "should be module.function"),
        ("def make(width): pass", "", "missing a required argument: 'width'.*model.arguments"),
        ("def make(): pass", "model.arguments.wide=3", "unexpected keyword argument 'wide'"),
        ("def make(): pass", "model.dropout=0.5", "takes no `dropout`"),
        ("def make(): return layers.Dense(4)", "", r"gives \[16, 16, 4\].*need \[4\].*4 classes"),
        ("def make(): return layers.Conv1D(4, 3)", "", r"fails on inputs of shape \[16, 16, 1\]"),
    ],
)
def test_mistakes_get_one_message(code, setting, message, own_code, train):
    own_code(code)
    with pytest.raises(UserError, match=message):
        train(*MINE, *setting.split())


@pytest.mark.full
def test_a_run_records_the_users_commit_and_changes_and_trusts_only_their_folder(own_code, train):
    def git(*arguments):
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
        return subprocess.check_output(["git", *identity, *arguments], text=True).strip()

    code = "def make(): return keras.Sequential([layers.Flatten(), layers.Dense(4)])\n"
    folder, brief = own_code(code), ("trainer.steps=1", "collections=none")
    alone = train(*MINE, *brief)
    assert alone.state["user_commit"] is None
    assert f"+{code}" in (alone.path / "user.diff").read_text()
    git("init", "-q"), git("add", "mine.py"), git("commit", "-qm", "First")
    own_code(code + "import own_blocks  # A later thought.\n")
    (folder / "own_blocks.py").write_text("WIDTH = 3\n")
    del sys.modules["mine"]  # As in a new process.
    run = train(*MINE, *brief)
    assert run.state["user_commit"] == git("rev-parse", "HEAD")
    diff = (run.path / "user.diff").read_text()
    assert "# A later thought." in diff
    assert "+WIDTH = 3" in diff
    assert f"+{code}" not in diff

    config = run.path / "config.yaml"
    config.write_text(config.read_text().replace(f"folder: {folder}", f"folder: {run.path}"))
    with pytest.raises(UserError, match=r"mine\.make in .* could run any code"):
        normscope.load(run.path)
    assert json.loads((run.path / "data.json").read_text())["sizes"]["target"]["shape"] == [4]


@pytest.mark.parametrize(
    ("name", "target", "kind"),
    [
        ("huber", "vector", "absolute"),
        ("categorical_crossentropy", "vector", "categorical"),
        ("categorical_crossentropy", "label", "sparse"),  # The batch holds class numbers.
        ("mse", "label", "other"),
        ("huber", "labels", "other"),  # As "absolute", no logit would be tried as a constant.
        ("mse", "labels", "other"),
        ("binary_crossentropy", "labels", "binary"),
        ("kl_divergence", "vector", "other"),  # It gets probabilities, and not logits.
    ],
)
def test_the_kind_of_a_loss_is_that_of_the_batchs_targets(name, target, kind):
    loss = KerasLoss(name=name, arguments={}, class_weights=None, target={"kind": target})
    assert loss.supervision[0].kind == kind
