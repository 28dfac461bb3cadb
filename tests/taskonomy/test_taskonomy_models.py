import json
import re
from functools import cache

import keras
import numpy as np
import pytest
import tensorflow as tf

import harness
from harness import REFERENCE, brief, shallow
from normscope import UserError, record
from normscope.config.components import build
from normscope.config.compose import Composer
from normscope.families.taskonomy import tf1
from normscope.families.taskonomy.models.transfer import RepresentationTransfer
from normscope.families.taskonomy.tasks import ROOM_TASKS, TASKS
from normscope.measuring.naming import named_weights

PUBLISHED = {
    "class_1000": (1000, 29_902_904),
    "class_places": (63, 27_982_991),
    "room_layout": (9, 27_872_345),
    "vanishing_point": (9, 27_872_345),
    "fix_pose": (6, 32_060_502),
    "non_fixated_pose": (6, 36_258_902),
    "ego_motion": (18, 38_351_964),
    "point_match": (2, 24_705_106),
    "jigsaw": (100, 65_811_636),
    "dense": (3, 23_655_504 + 16_452_864 + 145 * 3),
    "curvature": (2, 23_655_504 + 16_452_864 + 145 * 2),
    "segmentsemantic": (17, 23_655_504 + 16_452_864 + 145 * 17),
}
ENCODER = 23_655_504  # The parity test pins every one of its variables.


def count(layer):
    return sum(np.prod(weight.shape) for weight in layer.trainable_weights)


def model_for(task):
    if TASKS[task].sees.count > 1:
        return "siamese"
    is_dense = TASKS[task].target.kind in ("map", "label_map", "segments", "colours")
    return "taskonomy_dense" if is_dense else "taskonomy_feedforward"


def forward(*overrides, training=False):
    job = harness.job(*overrides)
    batch = tf.nest.map_structure(tf.constant, job.batches.at(1)[0])
    with record("norms", "end_points") as found:
        outputs = job.network(batch, training=training)
    return job, batch, outputs, found


@cache
def default_outputs(model):
    first, second = (forward(*brief(model))[2] for _ in range(2))
    np.testing.assert_array_equal(first["prediction"], second["prediction"])  # No chance is in it.
    return first


@pytest.mark.full
@pytest.mark.parametrize("recipe", PUBLISHED)
def test_recipes_have_the_published_parameter_counts(recipe, zero_weights):
    outputs, expected = PUBLISHED[recipe]
    path = Composer().options("experiment")[f"taskonomy/{recipe}"]
    assert f"{expected:,}" in path.read_text()
    arguments = [f"experiment=taskonomy/{recipe}", "model.decoder_only=true"]
    config = Composer().compose(arguments, with_inputs=False).config
    task = TASKS[config.data["task"]]
    shape = [256, 256, outputs] if "decoder_widths" in config.model else [outputs]
    target = {"kind": task.gives[-1], "shape": shape, "mean": [0] * 6, "std": [1] * 6}
    model = build("model", config.model, target=target)
    model({"representation": tf.zeros([1, task.sees.count, 16, 16, 8])})
    assert ENCODER + count(model) == expected
    doubled = ("class_1000", "class_places", "room_layout", "vanishing_point", "segmentsemantic")
    assert config.loss["weight"] == 1 + (recipe in doubled)


def test_the_encoder_has_the_original_s_count(zero_weights):
    shapes = json.loads((REFERENCE / "taskonomy_dense" / "variables.json").read_text())
    original = [s for name, s in shapes.items() if not re.search("^decoder|moving", name)]
    config = Composer().compose(["experiment=taskonomy/dense"], with_inputs=False).config
    model = build("model", config.model, target={"kind": "map", "shape": [256, 256, 3]})
    model.encode(tf.zeros([1, 32, 32, 3]))
    assert count(model.backbone) + count(model.compress) == sum(map(np.prod, original)) == ENCODER


@pytest.mark.full
@pytest.mark.parametrize("task", ROOM_TASKS)
def test_every_task_of_the_rooms_reaches_every_weight(task):
    job = harness.job(*shallow(model_for(task)), f"data.task={task}", "trainer.batch_size=2")
    batch = tf.nest.map_structure(tf.constant, job.batches.at(1)[0])
    with tf.GradientTape() as tape:
        outputs = job.network(batch, training=True)
        ((name, (total, _)),) = job.step.objective.terms(batch, outputs, training=True).items()
    assert name == TASKS[task].loss
    for gradient in tape.gradient(total, [w.value for w in job.network.trainable.values()]):
        assert 0 < np.abs(gradient).max() < np.inf


@pytest.mark.parametrize(
    "loss",
    [
        name
        for name, path in Composer().options("loss").items()
        if "\nweight:" in path.read_text() and not name.startswith(("vqa_", "keras"))
    ],
)
def test_identical_inputs_give_finite_gradients_and_the_weight_scales(loss):
    wanted = harness.compose("model=constant", f"loss={loss}", with_inputs=False).loss
    shape = {"map": [2, 3, 3, 2], "label_map": [2, 3, 3, 2], "segments": [2, 3, 3, 2]}
    shape["colours"] = [2, 3, 3, 313]
    same = tf.Variable(tf.ones(shape.get(wanted["spec"]["takes"][1], [2, 18])))
    batch = {
        **dict.fromkeys(["vector", "map", "distribution"], tf.identity(same)),
        "mask": tf.ones([2, 3, 3] if loss == "pixel_softmax" else [*same.shape[:-1], 1]),
        "label": tf.constant([0, 1]),
        "colours": tf.zeros([2, 3, 3, 2]),
        "label_map": tf.zeros([2, 3, 3], tf.int32),
        "segments": tf.constant([[[0, 0, 1], [1, 1, 2]]] * 2),
        "identities": tf.constant([[0, 0], [1, 1]]),
    }

    def total(values, **changes):
        outputs = {"prediction": values, "embeddings": tf.reshape(values[..., :18], [2, 2, -1]) / 3}
        return sum(t.total for t in build("loss", wanted | changes)(batch, outputs, True).values())

    with tf.GradientTape() as tape:
        value = total(same)
    assert np.isfinite(
        [value, *tf.convert_to_tensor(tape.gradient(value, same)).numpy().ravel()]
    ).all()
    assert float(total(same * 2, weight=3.0)) == pytest.approx(3 * float(total(same * 2)))


def test_towers_share_weights_and_have_norms_of_their_own():
    job, batch, _, found = forward(*brief("siamese"))
    stages = [f"backbone/stage{n}" for n in range(1, 5)] + ["representation"]
    towers = {f"tower_{i}/{name}" for i in (0, 1) for name in stages}
    assert set(found["norms"]) == towers | {"head/fc0", "head/fc1", "prediction"}
    encoded = job.network.model.encode(batch["images"][:, 1])
    np.testing.assert_array_equal(found["end_points"]["tower_1/representation"], encoded)


@pytest.mark.full
@pytest.mark.parametrize(
    ("model", "override"),
    [
        *[
            ("taskonomy_feedforward", o)
            for o in ("head_layers=1", "hidden_dim=7", "representation_dim=3")
        ],
        *[
            ("taskonomy_feedforward", f"backbone.{o}")
            for o in ("depths=[1,1,1,1]", "widths=[4,4,4,4]")
        ],
        *[
            ("taskonomy_dense", o)
            for o in ("final_tanh=true", "upsampling_layers=[2]", "decoder_widths=[4,4,4,4]")
        ],
    ],
)
def test_each_key_changes_the_prediction(model, override):
    plain, changed = default_outputs(model), forward(*brief(model), f"model.{override}")[2]
    assert plain["prediction"].shape == changed["prediction"].shape
    assert (plain["prediction"] != changed["prediction"]).numpy().any()


def test_weight_decay_covers_kernels_once_and_the_head_apart():
    job = harness.job(*brief("siamese"), "model.weight_decay=0.1", "model.head_weight_decay=3")
    kernels = {n: w.numpy() for n, w in job.network.weights.items() if "kernel" in n}
    expected = sum((3 if "head" in n else 0.1) * np.square(w).sum() / 2 for n, w in kernels.items())
    assert float(job.step.objective.weight_decay()) == pytest.approx(expected, rel=1e-4)


@pytest.mark.full
@pytest.mark.parametrize("backbone", ["stem", "vgg11", "resnet18"])
def test_any_backbone_can_be_the_encoder(backbone):
    weights = ["model.backbone.weights=null"] if backbone == "resnet18" else []
    _, batch, outputs, _ = forward(*brief("taskonomy_dense"), f"backbone={backbone}", *weights)
    assert ("features" in batch) == (backbone == "resnet18"), "it is frozen, so it is cached"
    assert outputs["prediction"].shape == (8, 32, 32, 3)


@pytest.mark.full
def test_the_constant_learns_the_mean_of_its_targets(train):
    whole = ("trainer.batch_size=96", "trainer.steps=400", "trainer.eval_every=400")
    run = train(*brief("constant"), *whole, "trainer.log_every=100")
    data = harness.data_for(*brief("constant"))
    mean = data.splits["train"].load(np.arange(96), None)["vector"].mean(axis=0)
    np.testing.assert_allclose(run.arrays("model/")["constant"][0], mean, atol=2e-3)


def test_the_transfer_function_has_its_published_size_and_clips_outliers_in_training():
    transfer, x = RepresentationTransfer(), np.random.default_rng(0).normal(size=(4, 8, 8, 8))
    x[0, 0, 0] = 1000
    mean, std = x.mean(axis=(0, 1, 2)), x.std(axis=(0, 1, 2))
    found = transfer(x, training=True)
    assert (count(transfer), found.shape) == (2416, (4, 8, 8, 16))
    transfer._without_outliers = keras.ops.convert_to_tensor
    np.testing.assert_allclose(
        found, transfer(x.clip(None, mean + 5 * std), training=True), atol=1e-3
    )
    assert np.abs(found - transfer(x, training=True)).max() > 0.1


def test_the_triplet_and_the_transfer_have_the_original_s_names():
    arguments = [
        "experiment=taskonomy/ego_motion",
        "model.decoder_only=true",
        "model.transfer=representation",
    ]
    config = Composer().compose(arguments, with_inputs=False).config.model | {"hidden_dim": 4}
    shapes = {
        "three_layer_fc_network12/fc0/weights": (12288, 4),
        "three_layer_fc_network12/fc3/biases": (6,),
    }
    sizes, batch = tf1.describe(config, shapes)
    model = build("model", config, **sizes)
    assert model(batch)["prediction"].shape == (1, 18)
    assert {tf1.source_name(config, sizes, name) for name in named_weights(model)} > {
        *shapes,
        "three_layer_fc_network23/fc1/biases",
        "transfer/tranfer_bn_in/gamma",
        "transfer/rep_conv_2/weights",
        "transfer/second_rep_conv_1/BatchNorm/moving_mean",
        "transfer/batch_normalization/beta",
    }


@pytest.mark.parametrize(
    ("overrides", "task", "loss"),
    [
        ("model=siamese", "fix_pose", "l2_norm"),
        ("model=siamese data.task=ego_motion loss.threshold=2", "ego_motion", "pose_triplet"),
        ("model=siamese data=image_folder data.root=.", "pairs", "in_batch"),
        ("model=constant data=image_folder data.root=.", "classification", "sparse_softmax"),
        ("experiment=nyu_depth model=constant data.root=.", "rgb2depth", "masked_l1"),
        ("experiment=taskonomy/ego_motion data=rooms", "ego_motion", "pose_triplet"),
        ("experiment=omniglot data=rooms loss=by_task", "fix_pose", "l2_norm"),
        ("model=taskonomy_feedforward loss=robust_l2", "vanishing_point", "robust_l2"),
    ],
)
def test_the_model_chooses_the_task_and_the_task_the_loss(overrides, task, loss):
    config = Composer().compose(overrides.split()).config
    assert (config.data["task"], config.choices["loss"]) == (task, loss)
    assert ("backbone" in config.model) == ("constant" not in overrides)


@pytest.mark.full
@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model=siamese data.task=fixpose", "not a task of data=rooms. Did you mean fix_pose?"),
        ("model=siamese data.task=rgb2depth", "as data.task: fix_pose, non_fixated_pose,"),
        (
            "model=taskonomy_dense loss=mse",
            "loss=mse takes vector, but data=rooms data.task=rgb2sfnorm",
        ),
        ("model=siamese loss.threshold=2", "loss.threshold is not a config key"),
        ("model=vqa_recurrent loss=by_task", "needs a data.task"),
        ("model=siamese data.representations=[/no/é,/no/b]", "is /no/é, which does not exist"),
        ("model=siamese data.rooms=3 model.decoder_only=true", "data.representations must name"),
        ("model=siamese data.rooms=3 model.transfer=pixels", "needs model.decoder_only=true"),
    ],
)
def test_misfits_are_refused(overrides, message):
    with pytest.raises(UserError, match=re.escape(message)):
        harness.job(*overrides.split())
