"""What `model=keras` takes from the model itself, and how the command line goes before that."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import yaml
from scipy.special import log_softmax, softmax

import harness
import normscope
from normscope import UserError
from normscope.runtime.devices import as_tensors

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(120, 3)).astype("f4")
MINE = ("model=keras", "model.factory=mine.make", "trainer.batch_size=16", "collections=none")
ONE_LAYER = """
    def make(units=1, last=None, loss=None, regularizer=None):
        head = layers.Dense(units, last, name="head", kernel_regularizer=regularizer)
        model = keras.Sequential([head])
        own = {"pinball": pinball, "logits": keras.losses.BinaryCrossentropy(from_logits=True)}
        if loss:
            model.compile("adam", own.get(loss, loss), metrics=["mae"])
        return model

    def pinball(truth, found):
        return keras.ops.mean(keras.ops.maximum(0.9 * (truth - found), 0.1 * (found - truth)), -1)
"""
TWO_HEADS = """
    def make():
        x = keras.Input((3,))
        heads = {"size": layers.Dense(1)(x), "kind": layers.Dense(3, "softmax")(x)}
        model = keras.Model(x, heads)
        losses = {"size": keras.losses.Huber(0.5), "kind": "sparse_categorical_crossentropy"}
        model.compile("sgd", losses, {"size": 0.3, "kind": 2.0}, metrics={"size": ["mape"]})
        return model
"""


def arguments(**given):
    return [f"model.arguments.{name}={value}" for name, value in given.items()]


def on_arrays(folder, **arrays):
    np.savez(folder / "mine.npz", **arrays)
    return (*MINE, "data=arrays", "data.root=mine.npz")


def on_a_table(folder, **columns):
    pd.DataFrame({"a": X[:, 0], "b": 50 + 9 * X[:, 1], **columns}).to_csv(
        folder / "t.csv", index=False
    )
    return (*MINE, "data=table", "data.root=t.csv")


def scored(job):
    """The test's batch, the model's outputs, and the metrics."""
    batch = job.data.splits["test"].load(np.arange(len(job.data.splits["test"])), None)
    outputs = tf.nest.map_structure(np.asarray, job.network(as_tensors(batch), training=False))
    return batch, outputs, job.evaluator("test", eagerly=True).summary.scalars


@pytest.mark.parametrize(
    ("model", "y", "task"),
    [
        ({"loss": "mse"}, np.arange(120) * 90, "regression"),
        ({"loss": "mse"}, X[:, 0] > 0, "regression"),
        ({"loss": "mse", "last": "sigmoid"}, X[:, 0] > 0, "classification"),
        ({"loss": "pinball"}, X.argmax(1), "regression"),
        ({"loss": "hinge"}, np.sign(X[:, 0]), "regression"),
        ({"loss": "logits", "units": 3}, X > 0, "multilabel"),
        ({"loss": "binary_crossentropy", "units": 3, "last": "sigmoid"}, softmax(X), "regression"),
        (
            {"loss": "categorical_crossentropy", "units": 3, "last": "softmax"},
            X.argmax(1),
            "classification",
        ),
        ({"loss": "pinball", "units": 2}, X[:, :1], "other"),
        ({}, X.argmax(1), "regression"),  # One linear unit cannot tell three classes apart.
        ({"units": 3}, X.argmax(1), "classification"),
    ],
)
def test_the_loss_and_the_output_tell_the_task(model, y, task, own_code):
    job = harness.job(*on_arrays(own_code(ONE_LAYER), x_train=X, y_train=y), *arguments(**model))
    assert job.data.assets()["target"]["task"] == task


def test_masked_positions_count_nowhere_even_without_a_compiled_loss(own_code):
    folder = own_code("""
        def make(num_classes):
            words = layers.Embedding(20, 4, mask_zero=True)
            return keras.Sequential([words, layers.Dense(num_classes)])
    """)
    is_real = np.arange(9) < RANDOM.integers(3, 8, (120, 1))
    x, y = (RANDOM.integers(low, high, is_real.shape) * is_real for low, high in ((1, 20), (0, 2)))
    settings = on_arrays(folder, x_train=x, y_train=y)
    for masks in (True, False):
        job = harness.job(*settings, f"model.masks={masks}")
        batch, outputs, metrics = scored(job)
        counted, logits = (batch["input"] > 0) | (not masks), outputs["prediction"]
        each = -np.take_along_axis(log_softmax(logits, -1), batch["label"][..., None], -1)[..., 0]
        assert metrics["test/losses/total"] == pytest.approx(each[counted].mean(), rel=1e-5)
        is_right = logits.argmax(-1) == batch["label"]
        assert metrics["test/accuracy"] == pytest.approx(is_right[counted].mean())


def test_an_ignored_class_is_no_class(own_code):
    y = np.where(X[:, 0] > 0.5, -1, X.argmax(1))
    settings = on_arrays(own_code(ONE_LAYER), x_train=X, y_train=y)
    job = harness.job(*settings, *arguments(units=3), "loss.arguments.ignore_class=-1")
    batch, outputs, metrics = scored(job)
    logits, labels = (a[batch["label"] >= 0] for a in (outputs["prediction"], batch["label"]))
    assert 0 < len(labels) < len(batch["label"])
    each = -log_softmax(logits, 1)[np.arange(len(labels)), labels]
    assert metrics["test/losses/total"] == pytest.approx(each.mean(), rel=1e-5)
    assert metrics["test/accuracy"] == pytest.approx((logits.argmax(1) == labels).mean())


def test_each_compiled_setting_is_shown_and_can_be_overridden(own_code, train):
    targets = {"y_train.size": X[:, 0] * 3, "y_train.kind": X.argmax(1)}
    settings = on_arrays(own_code(TWO_HEADS), x_train=X, **targets)
    run = train(*settings, "trainer.steps=1", "trainer.monitor=eval/kind/accuracy")
    shown = yaml.safe_load((run.path / "config.yaml").read_text())["loss"]["outputs"]
    assert shown["size"] == {
        "name": "huber",
        "arguments": {"delta": 0.5, "reduction": "sum_over_batch_size"},
        "weight": 0.3,
        "metrics": ["mape"],
    }
    header = (run.path / "predictions/examples.csv").read_text("utf-8-sig").splitlines()[0]
    assert header == "row,kind/target,kind/prediction,size/target,size/prediction"

    changes = ("size.arguments.delta=100", "size.metrics=[LogCoshError]", "kind.weight=0.5")
    for more, loss_of in (((), lambda e: e**2 / 2), (("size.name=mae",), abs)):
        own = [f"loss.outputs.{change}" for change in (*changes[len(more) :], *more)]
        batch, outputs, metrics = scored(harness.job(*settings, *own))
        errors = outputs["prediction/size"] - batch["vector/size"]
        shares = outputs["output/kind"][np.arange(len(errors)), batch["label/kind"]]
        expected = 0.3 * loss_of(errors).mean() - 0.5 * np.log(shares).mean()
        assert metrics["test/losses/total"] == pytest.approx(expected, rel=1e-5)
        assert metrics["test/size/LogCoshError"] == pytest.approx(
            np.log(np.cosh(errors)).mean(), rel=1e-5
        )
        assert "test/size/mape" not in metrics
    plain = scored(harness.job(*settings, "model.compiled=false"))
    errors = plain[1]["prediction/size"] - plain[0]["vector/size"]
    assert plain[2]["test/losses/size"] == pytest.approx((errors**2).mean(), rel=1e-5)


def test_a_column_weights_the_rows_unless_that_is_turned_off(own_code):
    weights = RANDOM.uniform(0, 2, 120)
    settings = on_a_table(own_code(ONE_LAYER), target=X[:, 2], sample_weight=weights)
    batch, outputs, metrics = scored(harness.job(*settings, "loss.weight=2"))
    expected = 2 * np.mean(
        batch["sample_weight"] * (outputs["prediction"] - batch["vector"])[:, 0] ** 2
    )
    assert batch["input"].shape[1] == 2
    assert metrics["test/losses/total"] == pytest.approx(expected, rel=1e-5)
    assert scored(harness.job(*settings, "data.sample_weight=null"))[0]["input"].shape[1] == 3


@pytest.mark.parametrize(
    ("model", "setting", "is_scaled"),
    [
        ({}, "", True),
        ({"loss": "pinball"}, "", True),
        ({}, "loss.name=huber", True),
        ({"last": "softplus"}, "", False),
        ({"loss": "mse", "regularizer": "l2"}, "", False),
        ({}, "data.scale_targets=false", False),
    ],
)
def test_amounts_are_scaled_only_behind_a_linear_end_and_the_loss_is_in_their_units(
    model, setting, is_scaled, own_code
):
    prices = 5000 + 900 * X[:, 0]
    settings = on_a_table(own_code(ONE_LAYER), target=prices)
    batch, outputs, metrics = scored(harness.job(*settings, *arguments(**model), *setting.split()))
    assert batch["vector"].min() > 1000
    assert (outputs["prediction"].mean() > 1000) == is_scaled
    errors = batch["vector"] - outputs["prediction"]
    each = np.maximum(0.9 * errors, -0.1 * errors) if model.get("loss") == "pinball" else errors**2
    each = abs(errors) - 0.5 if "huber" in setting else each
    loss = metrics["test/losses/total"] - metrics["test/losses/weight_decay"]
    assert loss == pytest.approx(each.mean(), rel=1e-5)


def test_scaled_outputs_learn_as_standardised_targets_do_and_leave_in_the_tables_units(
    own_code, train
):
    folder = own_code(ONE_LAYER)
    targets = {"price": 5000 + 900 * X[:, 0], "share": X[:, 1] / 100}
    settings = (*on_a_table(folder, **targets), "data.target=[price,share]", *arguments(units=2))
    settings += ("optimizer=sgd", "schedule=constant", "trainer.steps=5")
    run, standardised = train(*settings), train(*settings, "data.scale_targets=true")
    for name, weight in standardised.arrays("model/").items():
        np.testing.assert_allclose(run.arrays("model/")[name], weight, atol=1e-5)
    metrics = run.state["metrics"]
    assert metrics["test/losses/total"] == pytest.approx(metrics["test/mse"], rel=1e-5)

    model = normscope.load(run.path)
    predicted = [prediction.values["prediction"] for prediction in model.predict("t.csv")]
    (path,) = model.export(folder / "saved").parent.rglob("*.keras")
    rows = pd.read_csv("t.csv")[["a", "b"]].to_numpy()
    np.testing.assert_allclose(keras.models.load_model(path)(rows), predicted, rtol=1e-4, atol=1e-6)


def test_a_model_with_its_own_scale_gets_a_tables_numbers_as_they_are(own_code):
    folder = own_code("""
        def make():
            scale = layers.Normalization(mean=[0, 50], variance=[1, 81])
            return keras.Sequential([scale, layers.Dense(1)])
    """)
    batch = scored(harness.job(*on_a_table(folder, target=X[:, 2])))[0]
    assert set(batch["input"][:, 1]) <= set((50 + 9 * X[:, 1]).astype("f4"))


OWN_STEP = """
    class Own(keras.Sequential):
        def train_step(self, data):
            return {}

    def make():
        return Own([layers.Dense(1)])
"""
TWO_INPUTS = """
    def make():
        inputs = [keras.Input((3,), name=name) for name in ("left", "right")]
        return keras.Model(inputs, layers.Dense(1)(layers.add(inputs)))
"""
PLAIN = {"x_train": X, "y_train": X[:, 0]}
HEADS = {"x_train": X, "y_train.size": X[:, 0], "y_train.kind": X.argmax(1)}


@pytest.mark.parametrize(
    ("code", "arrays", "setting", "message"),
    [
        (OWN_STEP, PLAIN, "", r"train_step of its own.*normscope\.watch"),
        (TWO_INPUTS, PLAIN, "", r"takes left, right.*without a name.*x_train\.left"),
        (TWO_HEADS, PLAIN, "", r"outputs kind, size.*y_train\.kind"),
        (TWO_HEADS, HEADS, "loss.outputs.sise.weight=1", "sise, which is no output.*size"),
        (TWO_HEADS, HEADS, "loss.outputs.size.wait=1", "size.wait is 1.*keys are name"),
        (
            TWO_HEADS,
            HEADS,
            "loss.outputs.size.arguments.gamma=1",
            "not an argument of the compiled huber",
        ),
        (TWO_HEADS, HEADS, "loss.class_weights=balanced", "a classifier with one output"),
        (ONE_LAYER, HEADS, "", "one output, but the data's targets are: kind, size"),
        (ONE_LAYER, {"x_train": X}, "", "no targets.*For an autoencoder"),
        (ONE_LAYER, PLAIN, "loss.metrics=[precission]", "precission, which is neither.*Precision"),
        (ONE_LAYER, PLAIN | {"sample_weight_train.a": X[:, 0]}, "", "no targets of the name a"),
        (
            ONE_LAYER,
            PLAIN | {"y_train": X},
            "model.arguments.units=2 model.arguments.loss=pinball",
            "compiled with fails on",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_mistakes_get_one_message(code, arrays, setting, message, own_code):
    with pytest.raises(UserError, match=message):
        harness.job(*on_arrays(own_code(code), **arrays), *setting.split())
