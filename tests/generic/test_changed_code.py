"""A run's weights go only into code that computes what the run's own did."""

import importlib
import shutil
import sys

import numpy as np
import pytest

import harness
import normscope
from normscope import UserError
from normscope.backbones.convnet import ConvNet
from normscope.commands import evaluate, export, predict
from normscope.runtime.devices import Devices
from normscope.runtime.freezing import frozen_backbone
from normscope.runtime.network import Network

CODE = """
import keras, tensorflow as tf
from keras import layers
from normscope import Loss, LossTerm

class Shifted(keras.Layer):
    def call(self, x):
        return x + 0.5

class Squared(Loss):
    def __init__(self, **_):
        pass

    def __call__(self, batch, outputs, training):
        errors = tf.square(outputs["prediction"] - tf.one_hot(batch["label"], 2))
        return {"squared": LossTerm(tf.reduce_sum(errors), tf.size(errors))}

def make(input_shape, num_classes):
    inputs = keras.Input(input_shape)
    x = layers.Dense(16, "relu")(Shifted()(layers.Rescaling(1 / 128)(inputs)))
    x = layers.Dropout(0.3)(x, training=True)
    return keras.Model(inputs, layers.Dense(num_classes)(x))
"""
THREADS = f"hardware.threads={harness.THREADS}"
X = np.random.default_rng(0).integers(256, size=(60, 8), dtype=np.uint8)


class OwnBackbone(ConvNet):
    scale = 1.0

    def stages(self, images, training):
        return super().stages(images * self.scale, training)


def write(folder, code):
    (folder / "edited.py").write_text(code)
    shutil.rmtree(folder / "__pycache__", ignore_errors=True)
    sys.modules.pop("edited", None)


def settings(folder):
    np.savez(folder / "data.npz", x_train=X, y_train=X[:, 0] // 128)
    return (
        *("model=keras", "model.factory=edited.make", f"model.folder={folder}", "data=arrays"),
        *(f"data.root={folder}/data.npz", "collections=none", "trainer.batch_size=6"),
        "hardware.eager=true",  # These few steps take less time than their trace.
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    write(folder, CODE)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        importlib.import_module("edited")  # Or a second process would read its defaults.
        yield harness.train(
            folder / "run",
            *settings(folder),
            *("loss._target_=edited.Squared", "optimizer.ema_decay=0.5", "trainer.steps=4"),
            *("trainer.eval_every=2", "trainer.monitor_mode=max", "optimizer.learning_rate=0.01"),
        )
    sys.modules.pop("edited", None)


def edit(run, old, new):
    assert old in CODE
    write(run.path.parent, CODE.replace(old, new))


def test_a_comment_another_precision_and_other_weights_are_no_change(run):
    edit(run, "def make", "# A remark.\ndef make")
    assert run.state["best_step"] == 2
    for checkpoint, weights in (("best", "ema"), ("last", "live")):
        normscope.load(run.path, checkpoint=checkpoint, weights=weights)
    assert evaluate.main([str(run.path), "hardware.precision=mixed_bfloat16", THREADS]) == 0


@pytest.mark.parametrize(
    ("old", "new"), [("1 / 128", "1 / 127.5"), ("x + 0.5", "x - 0.5"), ('"relu"', '"gelu"')]
)
def test_an_edit_of_the_model_is_refused(run, old, new):
    edit(run, old, new)
    with pytest.raises(UserError, match=r"edited\.make.*outputs/prediction.*user\.diff"):
        normscope.load(run.path)


def test_every_command_refuses_and_can_go_on(run, tmp_path, caplog):
    edit(run, "1 / 128", "1 / 255")
    copy = harness.Run(shutil.copytree(run.path, tmp_path / "copy"))
    np.save(tmp_path / "x.npy", X[:2])
    for command in (
        lambda: evaluate.main([str(copy.path), "hardware.precision=mixed_bfloat16", THREADS]),
        lambda: predict.main([str(copy.path), f"{tmp_path}/x.npy", "-o", f"{tmp_path}/out"]),
        lambda: export.main([str(copy.path)]),
        lambda: harness.resume(copy, "trainer.steps=5"),
    ):
        with pytest.raises(UserError, match="--allow-changed-code"):
            command()
    assert copy.state == run.state
    normscope.load(copy.path, allow_changed_code=True)
    assert "Going on with the new code" in caplog.text

    harness.resume(copy, "trainer.steps=5", "trainer.eval_every=5", "--allow-changed-code")
    assert copy.state["best_step"] == 5  # The old best was that of another model.
    normscope.load(copy.path)


def test_an_edit_of_the_loss_matters_only_where_the_loss_is_computed(run):
    edit(run, "tf.square", "tf.abs")
    model = normscope.load(run.path)
    with pytest.raises(UserError, match="losses/squared"):
        model.evaluate()


def test_the_check_batch_holds_no_example(run):
    probe = run.arrays("probe/batch/")["input"]
    assert probe.dtype == X.dtype
    assert probe.std() > X.std() / 2
    assert not (probe[:, None] == X).all(axis=-1).any()


def test_an_edited_frozen_backbone_gets_features_of_its_own(monkeypatch):
    own = (f"model.backbone._target_={__name__}.OwnBackbone", "model.backbone.frozen=true")
    small = ("model.backbone.widths=[4]", "model.backbone.depths=[1]")
    config = harness.compose("model=taskonomy_feedforward", *own, *small)
    sizes, example = {"target": {"shape": [2]}}, {"image": np.zeros((2, 8, 8, 3), np.uint8)}

    def key():
        return frozen_backbone(Network(config, sizes, example, Devices(config.hardware))).key

    before = key()
    assert key() == before
    monkeypatch.setattr(OwnBackbone, "scale", 0.5)
    assert key() != before


def test_noise_that_the_loop_cannot_seed_is_no_change_and_hides_none(own_code, train):
    folder, noisy = own_code(""), CODE.replace("x + 0.5", "x + RANDOM.normal(0, 0.02, 8)")
    noisy += "import numpy\nRANDOM = numpy.random.default_rng(0)\n"
    write(folder, noisy)
    run = train(*settings(folder), "trainer.steps=1")
    normscope.load(run.path)
    write(folder, noisy.replace("1 / 128", "1 / 255"))
    with pytest.raises(UserError, match="has changed"):
        normscope.load(run.path)
    del sys.modules["edited"]
