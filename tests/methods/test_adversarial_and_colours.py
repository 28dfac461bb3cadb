import shutil

import keras
import numpy as np
import pytest
import skimage.color
import skimage.data
import tensorflow as tf
from PIL import Image

import harness
import normscope
from harness import Run, shallow
from normscope.config.components import build
from normscope.families.taskonomy import colours
from normscope.measuring.context import Context, within
from normscope.runtime.devices import Devices
from normscope.runtime.network import Network

DENSE = (*shallow("taskonomy_dense"), "loss=adversarial", "logger.samples=0")
RANDOM = np.random.default_rng(0)
BATCH = {
    "image": RANDOM.integers(256, size=(2, 8, 8, 3), dtype=np.uint8),
    "map": np.float32(RANDOM.uniform(-1, 1, (2, 8, 8, 1))),
    "mask": np.float32(RANDOM.integers(2, size=(2, 8, 8, 1))),
}


def terms_of(*overrides, step=300, prediction=0.1):
    keras.utils.set_random_seed(0)
    config = harness.compose(*DENSE, *overrides)
    loss = build("loss", config.loss, target={"kind": "map"})
    outputs = {"prediction": tf.zeros([2, 8, 8, 1]) + prediction}
    with within(Context(tf.constant(step), True, 0, tf.range(2), lambda: loss)):
        terms = loss(tf.nest.map_structure(tf.constant, BATCH), outputs, training=True)
    decay = sum(float(term) for term in loss.losses)
    return {name: float(t.total) / float(t.count) for name, t in terms.items()} | {"decay": decay}


@pytest.fixture(scope="module")
def default_terms():
    terms = terms_of()
    assert terms_of() == terms, "chance alone changes nothing"
    return terms


def test_the_term_starts_at_its_step_and_takes_its_share_from_the_pixel_loss():
    error = np.abs(BATCH["map"] - 0.1)[BATCH["mask"] > 0].mean()
    before, after = (terms_of("loss.adversarial_weight=0.25", step=step) for step in (199, 200))
    assert (before["pixel"], before["adversarial"]) == (pytest.approx(error), 0)
    assert after["pixel"] == pytest.approx(0.75 * error)
    assert after["adversarial"] > 0


@pytest.mark.full
@pytest.mark.parametrize(
    "setting",
    [
        *("pixel=masked_l2", "weight=2", "noise=0", "masked=false", "widths=[4,4,4]"),
        *("kernels=[3,3,3]", "strides=[1,1,1]", "weight_decay=0.1"),
    ],
)
def test_every_key_changes_a_term(setting, default_terms):
    assert terms_of(f"loss.{setting}") != default_terms


def test_a_prediction_cannot_sway_the_discriminator_by_huge_values():
    assert terms_of(prediction=50)["adversarial"] == terms_of(prediction=1)["adversarial"]


@pytest.mark.full
def test_the_players_minimise_their_own_terms_from_their_start_and_resume(train, tmp_path):
    short = ("loss.start_step=3", "trainer.steps=4", "trainer.checkpoint_every=1")
    decay = ("optimizer.weight_decay_loss=0.001", "optimizer.weight_decay_start_step=3")
    run = train(*DENSE, *short, *decay, "loss.adversarial_weight=0", "trainer.keep_checkpoints=4")
    kernels = [run.arrays("model/loss/", n)["discriminator/conv1/conv/kernel"] for n in (1, 2, 3)]
    assert (kernels[0] == kernels[1]).all()
    assert (kernels[1] != kernels[2]).any()
    assert [value > 0 for value in run.curve("losses/weight_decay").values()] == [0, 0, 1, 1]
    assert {"norms/loss/real/conv1", "norms/loss/fake/logits"} <= run.tags
    plain = train(*shallow("taskonomy_dense"), "trainer.steps=4", "collections=none", *decay)
    assert list(run.curve("losses/pixel").values()) == pytest.approx(
        list(plain.curve("losses/masked_l1").values()), rel=1e-4
    )
    killed = Run(shutil.copytree(run.path, tmp_path / "killed"))
    killed.rewind_to(2)
    harness.assert_identical(harness.resume(killed), run)


@pytest.mark.full
@pytest.mark.parametrize(
    ("recipe", "key", "shape", "counts"),
    [
        ("dense_adversarial", "map", [256, 256, 3], (43_249_604, 3_140_801)),
        ("depth_adversarial", "map", [256, 256, 1], (43_246_114, 3_137_601)),
    ],
)
def test_recipes_have_the_sizes_that_they_state(recipe, key, shape, counts, zero_weights):
    arguments = [f"experiment=taskonomy/{recipe}", "hardware.threads=1"]
    config = harness.Composer().compose(arguments, with_inputs=False).config
    batch = {"image": np.zeros((1, 256, 256, 3), np.uint8), key: np.zeros([1, *shape], np.float32)}
    batch["mask"] = np.ones((1, 256, 256, 1), np.float32)
    sizes = {"target": {"kind": key, "shape": shape}}
    trainable = Network(config, sizes, batch, Devices(config.hardware)).trainable
    each = {name: np.prod(weight.shape) for name, weight in trainable.items()}
    assert (sum(each.values()), sum(n for k, n in each.items() if k.startswith("loss/"))) == counts


def test_lab_is_scikit_image_s_and_goes_back():
    photo = skimage.data.coffee()[::8, ::8]
    np.testing.assert_allclose(colours.to_lab(photo), skimage.color.rgb2lab(photo), atol=1e-6)
    np.testing.assert_array_equal(colours.to_rgb(colours.to_lab(photo)), photo)
    assert len(colours.BINS) == 313


@pytest.mark.full
def test_a_flat_folder_of_photos_is_colorized_and_scored_beside_grey(train, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for number in range(20):
        pixels = RANDOM.integers(3, size=(32, 32, 1)) + np.array([200, 40, 30])
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
    run = train(
        *("model=taskonomy_dense", "experiment=colorization", "data=image_folder", *harness.BRIEF),
        *(f"data.root={folder}", "data.image_size=32", "trainer.steps=60", "collections=none"),
        *("schedule=constant", "loss=adversarial", "trainer.log_every=30", "logger.samples=1"),
    )
    metrics, red = run.state["metrics"], skimage.color.rgb2lab(np.uint8([201, 41, 31]))
    assert metrics["test/ab_error_grey"] == pytest.approx(np.hypot(*red[1:]), abs=0.5)
    assert metrics["test/ab_error"] < 10
    model = normscope.load(run.path)
    grey = colours.greyed(np.array(Image.open(folder / "0.png")))
    (found,) = model.predict(grey, output=tmp_path / "out")
    (picture,) = (p for p in (tmp_path / "out").glob("*.png") if Image.open(p).size == (32, 32))
    np.testing.assert_allclose(np.mean(Image.open(picture), axis=(0, 1)), [201, 41, 31], atol=20)
    served = harness.exported(model, tmp_path)(image=grey[None])
    for name, values in found.values.items():
        np.testing.assert_allclose(served[name][0], values, atol=1e-3)
