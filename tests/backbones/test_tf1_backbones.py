"""What the reference folders leave open: training mode, other sizes, and a user's checkpoint."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import harness
from normscope import UserError
from normscope.backbones.tf1 import DropPath
from normscope.commands import import_tf1
from normscope.config.components import build
from normscope.measuring.naming import named_weights

STEM = "efficientnet-lite0/stem"
UP_TO_THE_STEM = ("backbone=efficientnet_lite0", "model.backbone.end_point=stem")


def built(name, side, **settings):
    own = harness.compose("model=vqa_recurrent", f"backbone={name}").model["backbone"]
    network = build("backbone", own | settings)
    return network, network(np.zeros((1, side, side, 3), np.uint8))


def saved(folder, arrays):
    tensors = [tf.constant(array, tf.float32) for array in arrays.values()]
    names, prefix = list(arrays), str(folder / "model.ckpt")
    tf.raw_ops.SaveV2(
        prefix=prefix, tensor_names=names, shape_and_slices=[""] * len(names), tensors=tensors
    )
    return folder


def stem_arrays(width=32):
    roles = ("gamma", "beta", "moving_mean", "moving_variance")
    arrays = {f"{STEM}/tpu_batch_normalization/{role}": np.full(width, 0.5) for role in roles}
    return arrays | {f"{STEM}/conv2d/kernel": np.ones((3, 3, 3, width))}


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "side", "count"),
    [("inception_v4", 299, 3_358_568), ("pnasnet_mobile", 224, 2_412_776)],
)
def test_auxiliary_heads_have_the_published_sizes(name, side, count, zero_weights):
    network, logits = built(name, side, end_point="aux_logits")
    assert logits.shape == (1, 1, 1, 1000)
    assert sum(np.prod(w.shape) for w in network.auxiliary.trainable_weights) == count


@pytest.mark.full
def test_width_classes_and_momentum_are_settings():
    network, logits = built("inception_v2", 32, depth_multiplier=0.1, classes=7, end_point="logits")
    shapes = {name: tuple(weight.shape) for name, weight in named_weights(network).items()}
    assert shapes["Conv2d_1a_7x7/depthwise_kernel"] == (7, 7, 3, 5)
    assert shapes["Mixed_5c/Branch_0/Conv2d_0a_1x1/conv/kernel"][-1] == 35
    assert logits.shape[-1] == 7
    network, _ = built("efficientnet_lite0", 8, end_point="stem", momentum=0.75)
    network(np.full((1, 8, 8, 3), 127, np.uint8), training=True)  # That is all zeros.
    np.testing.assert_allclose(network.stem.norm.moving_variance, 0.75)


def test_a_path_is_dropped_for_whole_examples_at_a_rate_that_rises():
    keras.utils.set_random_seed(0)
    ones, network = tf.ones([4000, 2, 2, 3]), harness.job().network
    with network.running({"x": ones}, training=True, step=tf.constant(25)):
        found = DropPath(0.8, ramp_steps=100)(ones, training=True).numpy().reshape(4000, -1)
    assert (found == found[:, :1]).all()
    np.testing.assert_allclose(np.unique(found), [0, 1 / 0.8])
    assert (found == 0).mean() == pytest.approx(0.2, abs=0.02)
    np.testing.assert_array_equal(DropPath(0.8)(ones), ones)


def test_a_run_starts_from_a_checkpoint_s_moving_averages(tmp_path):
    shadow = {f"{STEM}/conv2d/kernel/ExponentialMovingAverage": np.full((3, 3, 3, 32), 2.0)}
    weights = f"model.backbone.weights={saved(tmp_path, stem_arrays() | shadow)}/model.ckpt"
    job = harness.job("model=vqa_attention", *UP_TO_THE_STEM, weights)
    np.testing.assert_array_equal(job.network.weights["backbone/stem/conv/kernel"], 2)
    np.testing.assert_array_equal(job.network.weights["backbone/stem/norm/moving_mean"], 0.5)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"InceptionV4/a": np.ones(1)}, "lie under InceptionV4. Is backbone= the right one"),
        (stem_arrays(16), r"has shape \[3, 3, 3, 16\] in .*, but \[3, 3, 3, 32\] here"),
    ],
)
def test_another_network_s_checkpoint_is_refused(arrays, message, tmp_path):
    network, _ = built("efficientnet_lite0", 8, end_point="stem", weights=saved(tmp_path, arrays))
    with pytest.raises(UserError, match=message):
        network.load_pretrained()


def test_import_tf1_points_to_the_backbone_s_own_key(tmp_path):
    arguments = [str(saved(tmp_path, stem_arrays())), "-o", str(tmp_path / "run"), *UP_TO_THE_STEM]
    with pytest.raises(UserError, match=r"model\.backbone\.weights=CHECKPOINT"):
        import_tf1.main(arguments)
