"""`optimizer.base_model`: its factors by hand, its updates against NumPy, and what it refuses."""

import itertools
import random
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf

import harness
from harness import Run, assert_identical
from normscope import UserError, load
from normscope.runtime.arrays import read_arrays
from normscope.runtime.growth import BaseNetwork

layers = keras.layers
NUMBERS = itertools.count()
HERE = harness.ROOT / "tests" / "training"


def of_width(factory, width=16, base="model.arguments.width=4"):
    return (
        *("model=keras", f"model.factory={__name__}.{factory}", f"model.folder={HERE}"),
        *(f"model.arguments.width={width}", f"optimizer.base_model=[{base}]", "data.size=100"),
        *("trainer.batch_size=8", "trainer.steps=4", "trainer.log_every=1", "schedule=constant"),
    )


def factors_of(job):
    tags = job.step.updater.rate_tags(1, 1.0)
    return {name: tags.get(f"optimizer/learning_rate/{name}", 1) for name in job.network.trainable}


def mlp(input_shape, width=4, depth=1, compiled=None):
    hidden = [layers.Dense(width, "tanh", name=f"hidden{n or ''}") for n in range(depth)]
    body = [layers.Dense(width, "tanh", name="first"), *hidden, layers.Dropout(0.1)]
    start = [keras.Input(input_shape), layers.Rescaling(1 / 255), layers.AveragePooling2D(8)]
    model = keras.Sequential([*start, layers.Flatten(), *body, layers.Dense(4, name="head")])
    if compiled:
        optimizer = {"nadam": keras.optimizers.Nadam, "own": OwnAdam}[compiled]()
        model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


class OwnAdam(keras.optimizers.Adam):
    pass


class Handmade(keras.Layer):
    """Its variables' names and axes say nothing about their use."""

    def __init__(self, width):
        super().__init__(name="handmade")
        shapes = {"words": (4, width), "tied": (4, width), "places": (width // 2, 16, 2)}
        shapes |= {
            "sideways": (4, width),
            "mirrored": (4, width),
            "heads": (width // 2, 2, 2),
            "equalized": (width, width),
        }
        for name, shape in shapes.items():
            setattr(self, name, self.add_weight(shape, name=name))

    def call(self, x):
        width, ids = x.shape[-1], tf.cast(x[..., 0] > 0, tf.int32)
        x += tf.gather(self.words.value, ids) * width**0.5 + tf.gather(self.tied.value, ids)
        x += tf.reshape(tf.transpose(self.places, [1, 0, 2]), [16, width])
        x = tf.einsum("...hd,hde->...he", tf.reshape(x, [-1, 16, width // 2, 2]), self.heads)
        x = tf.reshape(x, [-1, 16, width])[:, 0] @ (self.equalized / width**0.5)
        x += tf.matmul(x[:, :4], self.mirrored)
        return sum(
            tf.matmul(x, w, transpose_b=True) for w in (self.sideways, self.tied, self.mirrored)
        )


def every_kind(input_shape, width):
    inputs = keras.Input(input_shape)
    x = layers.Conv2D(width, 3, 4, "same", name="conv")(inputs)
    x = layers.DepthwiseConv2D(3, padding="same", name="depthwise")(x)
    x = layers.Conv2DTranspose(3, 3, padding="same", name="transposed")(x)
    x = layers.Reshape((16, width))(layers.SeparableConv2D(width, 1, name="separable")(x))
    x = layers.MultiHeadAttention(width // 2, 2, name="more_heads")(x, x)
    x = layers.MultiHeadAttention(2, width // 2, name="larger_heads")(x, x)
    x = layers.GRU(width, return_sequences=True, name="gru")(layers.LayerNormalization()(x))
    return keras.Model(inputs, Handmade(width)(x))


# At four times the width: the factors under Adam, SGD and Muon. Muon's is the root of the growth
# of fan_out / fan_in / the longer side, as the comments have them at both widths.
KINDS = {
    "conv/kernel": (1, 4, 1.5),  # From [9, 4] to [9, 16].
    "conv/bias": (1, 4, 1),
    "depthwise/kernel": (1, 4, 1.5),
    "transposed/kernel": (1 / 4, 1 / 4, 1 / 2),  # Muon cuts it into [27, 4] and [27, 16].
    "transposed/bias": (1, 1, 1),
    "separable/depthwise_kernel": (1, 1, 1),
    "separable/pointwise_kernel": (1, 4, 1),
    **{
        f"{attention}/{part}": factors
        for attention in ("more_heads", "larger_heads")
        for part, factors in {
            "query/kernel": (1 / 4, 1, 1 / 2),
            "query/bias": (1, 4, 1),
            "attention_output/kernel": (1 / 4, 1, 1 / 2),
        }.items()
    },
    "layer_normalization/gamma": (1, 4, 1),
    "gru/gru_cell/kernel": (1 / 4, 1, 1 / 2),
    "gru/gru_cell/recurrent_kernel": (1 / 4, 1, 1 / 2),
    "gru/gru_cell/bias": (1, 4, 1),
    "handmade/words": (1 / 2, 1, 1 / 2),
    "handmade/places": (1, 4, 1),
    "handmade/heads": (1, 4, 1),
    "handmade/equalized": (1 / 2, 4, 1 / 2),
    "handmade/sideways": (1 / 4, 1 / 4, 1 / 4),
    "handmade/mirrored": (1 / 4, 1 / 4, 1 / 4),
    "handmade/tied": (1 / 4, 1 / 4, 1 / 4),
}


@pytest.mark.parametrize(("column", "optimizer"), list(enumerate(["adam", "sgd", "muon"])))
def test_every_kind_of_variable_gets_the_factor_that_is_worked_out_by_hand(column, optimizer):
    job = harness.job(*of_width("every_kind"), f"optimizer={optimizer}")
    found = {name: factor for name, factor in factors_of(job).items() if name in KINDS}
    assert found == pytest.approx({name: factors[column] for name, factors in KINDS.items()})
    assert "in a wider model: handmade/tied, handmade/mirrored." in job._scaling.describe(
        is_start=True
    )


def first_change(*overrides):
    """The initial weights, and how far a step at the rate of 0.1 moves them."""
    job = harness.job(*overrides, "hardware.eager=true", "model.dropout=0", "collections=none")
    before, batch = read_arrays(job.network.weights), job.batches.at(1)[0]
    with tf.GradientTape() as tape:
        logits = job.network(batch, training=False)["prediction"]
        labels = batch["label"].astype(int)
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
    gradients = tape.gradient(loss, job.network.trainable)
    job.step({0: batch}, 1, 0.1, recording=False)
    changes = {name: v - before[name] for name, v in read_arrays(job.network.weights).items()}
    return before, {name: gradient.numpy() for name, gradient in gradients.items()}, changes


def test_adamw_divides_its_step_by_the_growth_in_fan_in_and_decays_as_at_any_width():
    group = ("optimizer.groups.top.variables=[head]", "optimizer.groups.top.learning_rate=0.004")
    optimizer = ("optimizer=adamw", "optimizer.weight_decay=0.5", "optimizer.epsilon=1e-12")
    weights, gradients, changes = first_change(*of_width("mlp"), *optimizer, *group)
    for name, gradient in gradients.items():
        rate = 0.2 if name.startswith("head") else 0.1
        factor = 1 / 4 if name in ("hidden/kernel", "head/kernel") else 1
        decay = 0.5 * weights[name] * name.endswith("kernel")
        expected = -rate * (factor * np.sign(gradient) + decay)
        np.testing.assert_allclose(changes[name], expected, atol=1e-5, err_msg=name)


def test_sgd_starts_the_output_smaller_and_is_clipped_and_decayed_as_a_whole():
    optimizer = ("optimizer=sgd", "optimizer.momentum=0", "optimizer.clip_global_norm=0.01")
    arguments = (*of_width("mlp", 256, "model.arguments.width=64"), *optimizer)
    weights, gradients, changes = first_change(*arguments, "optimizer.weight_decay_gradient=0.01")
    factors = {"hidden/kernel": 1, "head/kernel": 1 / 4, "head/bias": 1}
    norm = np.sqrt(sum(np.sum(gradient**2) for gradient in gradients.values()))
    for name, gradient in gradients.items():
        decay = 0.01 * weights[name] * name.endswith("kernel")
        expected = -0.1 * (factors.get(name, 4) * gradient * 0.01 / norm + decay)
        np.testing.assert_allclose(changes[name], expected, atol=1e-7, err_msg=name)
    # Glorot's deviation at the base width, which the output kernel has over the growth.
    assert weights["first/kernel"].std() == pytest.approx((2 / (4 + 64)) ** 0.5, rel=0.1)
    assert weights["head/kernel"].std() == pytest.approx((2 / (64 + 4)) ** 0.5 / 4, rel=0.1)

    plain = read_arrays(harness.job(*arguments, "optimizer.base_model=[]").network.weights)
    kept = harness.job(*arguments, "optimizer.scale_init=false")
    np.testing.assert_equal(read_arrays(kept.network.weights), plain)
    adam = harness.job(*arguments[: -len(optimizer)], "optimizer.scale_init=true")
    np.testing.assert_equal(read_arrays(adam.network.weights), weights)
    scaled = [name for name in plain if (plain[name] != weights[name]).any()]
    assert scaled == ["first/kernel", "head/kernel"]


def test_a_small_output_kernel_is_scaled_too():
    jobs = (harness.job(*of_width("mlp", width), "optimizer=sgd") for width in (4, 8))
    base, wider = (read_arrays(job.network.weights)["head/kernel"] for job in jobs)
    # Left alone, Glorot's deviation would be 0.82 of the base model's.
    assert np.sqrt(np.mean(wider**2) / np.mean(base**2)) == pytest.approx(1 / 2, abs=0.12)


def test_muons_step_keeps_its_spectral_norm_and_its_other_variables_follow_adam():
    arguments = ("optimizer=muon", "optimizer.orthogonal_steps=12", "optimizer.epsilon=1e-12")
    _, gradients, changes = first_change(*of_width("mlp", 64), *arguments)
    *_, unscaled = first_change(*of_width("mlp", 64), *arguments, "optimizer.base_model=[]")
    np.testing.assert_allclose(changes["hidden/kernel"], unscaled["hidden/kernel"] / 4, atol=1e-7)
    # The iteration's polynomial peaks at 1.2024. The base model's width is 4.
    assert 1 < np.linalg.norm(changes["hidden/kernel"], 2) / (0.1 * 0.25 * 4**0.5) < 1.203
    expected = -0.1 / 16 * np.sign(gradients["head/kernel"])
    np.testing.assert_allclose(changes["head/kernel"], expected, atol=1e-5)


def test_a_built_in_model_with_a_size_that_follows_another():
    sizes = ("model.hidden_dim=32", "model.filter_dim=${model.hidden_dim}", "optimizer=adam")
    base = "optimizer.base_model=[model.hidden_dim=8,model.backbone.widths=[4,8]]"
    stem = ("model.backbone.widths=[8,16]", "data.image_size=[16,16]")
    found = factors_of(harness.job("model=vqa_recurrent", *sizes, *stem, base))
    expected = {
        **dict.fromkeys(("embedding/table", "query", "encoder/step_signal"), 1 / 2),
        **dict.fromkeys(("encoder/block/ffn/outer/kernel", "head/kernel"), 1 / 4),
        "decoder/block/self_attention/query/kernel": 1 / 4,
        "region_projection/kernel": 1 / 2,
        "decoder/block/self_norm/gamma": 1,
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_a_gradient_inside_the_pass_is_no_use_of_a_kernel():
    job = harness.job(*harness.brief("maml"), "optimizer.base_model=[model.widths=[10,10]]")
    scaled = {name: factor for name, factor in factors_of(job).items() if factor != 1}
    assert scaled == {"learner/dense2/kernel": 1 / 4, "learner/head/kernel": 1 / 4}


def test_a_compiled_optimizer_and_layer_decay_are_scaled():
    job = harness.job(
        *of_width("mlp"), "model.arguments.compiled=nadam", "optimizer.layer_decay=0.5"
    )
    scaled = {name: factor for name, factor in factors_of(job).items() if factor != 1}
    assert scaled == pytest.approx({"hidden/kernel": 0.5 / 4, "head/kernel": 1 / 4})


def numbered_anew(input_shape, width):
    """Its layers have other numbers each time, as unnamed ones do when Keras goes on counting."""
    sizes = (width, 3, width, 4)
    body = [layers.Dense(size, name=f"dense_{next(NUMBERS)}") for size in sizes]
    return keras.Sequential([keras.Input(input_shape), layers.Flatten(), *body])


def test_layers_whose_numbers_differ_are_matched_in_order():
    factors = factors_of(harness.job(*of_width("numbered_anew")))
    assert [f for name, f in factors.items() if name.endswith("kernel")] == [1, 1 / 4, 1, 1 / 4]


def pretrained(input_shape, width):
    """Like a Keras application, which has weights to download only at some sizes."""
    model = mlp(input_shape, width)
    if width != 16:
        keras.src.utils.file_utils.get_file("absent", "file:///absent", cache_subdir="models")
    model.set_weights([np.ones(weight.shape) for weight in mlp(input_shape, 16).weights])
    return model


def test_the_base_model_loads_nothing_and_leaves_names_and_random_numbers_alone():
    def after(*overrides):
        job = harness.job(*of_width("pretrained"), "optimizer=sgd", *overrides)
        drawn = random.random(), np.random.random(), float(keras.random.normal(()))
        return read_arrays(job.network.weights), drawn, layers.Dropout(0.1).name

    np.testing.assert_equal(after(), after("optimizer.base_model=[]"))


def test_at_the_base_size_the_run_is_that_without_the_key(train, capsys):
    arguments = (*of_width("mlp", 4), "optimizer=sgd")
    assert_identical(train(*arguments), train(*arguments, "optimizer.base_model=null"))
    assert "optimizer.base_model leaves every rate as it is." in capsys.readouterr().out


@pytest.mark.full
def test_the_factors_are_logged_and_survive_a_resume_and_a_fork(
    train, tmp_path, capsys, monkeypatch
):
    sizes = of_width("mlp", 256, "model.arguments.width=64")
    run = train(*sizes, "optimizer=sgd", "trainer.checkpoint_every=2")
    said = capsys.readouterr().out
    assert "by 0.25: head/kernel\n  by 4: first/kernel, first/bias, hidden/bias\n" in said
    assert "(optimizer.scale_init)" in said
    assert run.curve("optimizer/learning_rate/head/kernel")[3] == pytest.approx(0.03 / 4)
    killed = Run(shutil.copytree(run.path, tmp_path / "killed"))
    killed.rewind_to(2)
    assert_identical(harness.resume(killed), run)
    for step in (0, 2):
        fork = [f"fork={run.path}", f"fork_step={step}", f"hydra.run.dir={tmp_path / str(step)}"]
        assert harness.train_command.main(fork) == 0
        np.testing.assert_equal(Run(tmp_path / str(step)).arrays(), run.arrays())
    with pytest.raises(UserError, match=r"optimizer\.base_model cannot change"):
        harness.resume(run, "optimizer.base_model=[model.arguments.width=8]")
    monkeypatch.delattr(BaseNetwork, "__init__")
    assert load(run.path)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["optimizer=adafactor"], r"no rule for Adafactor \(optimizer\)"),
        (["model.arguments.compiled=own"], "no rule for OwnAdam"),
        (
            ["optimizer.groups.a={variables:[head],_target_:keras.optimizers.Lamb}"],
            r"no rule for Lamb \(optimizer.groups.a\)",
        ),
        (["optimizer.base_model=[model.arguments.depth=2]"], "no counterpart: hidden1/kernel"),
        (["optimizer.base_model=[model.arguments.widht=2]"], "base_model cannot be built.*widht"),
    ],
)
def test_what_has_no_rule_or_no_counterpart_is_refused(overrides, message):
    with pytest.raises(UserError, match=message):
        harness.job(*of_width("mlp"), *overrides)
