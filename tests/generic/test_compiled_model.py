"""What `model=keras` takes from the model itself, and how the command line goes before that."""

import textwrap

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import yaml
from PIL import Image
from scipy.special import log_softmax, softmax

import harness
import normscope
from normscope import UserError
from normscope.runtime.devices import as_tensors
from normscope.serving.plain_predictor import PlainPredictor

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
        ({"loss": "hinge"}, np.sign(X[:, 0]), "classification"),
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
    assert header == (
        "row,kind/target,kind/prediction,size/target,size/prediction,"
        "kind/probability,kind/accuracy,kind/brier,size/mse,size/mae,example,loss"
    )
    harness.assert_examples_add_up(run)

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

    model = normscope.load(standardised.path)
    predicted = [p.values["prediction"] for p in normscope.load(run.path).predict("t.csv")]
    (path,) = model.export(folder / "saved").parent.rglob("*.keras")
    rows = pd.read_csv("t.csv")[["a", "b"]].to_numpy()
    np.testing.assert_allclose(keras.models.load_model(path)(rows), predicted, rtol=1e-4, atol=1e-6)


def test_an_exported_model_is_fine_tuned_on_the_columns_classes_and_scale_that_it_knows(
    own_code, train
):
    folder = own_code("""
        def make(units=1, loss="mse", last=None):
            x = keras.Input((5,))
            model = keras.Model(x, layers.Dense(units, last, name="head")(x))
            model.compile("sgd", {"head": loss})
            return model
    """)
    towns = np.array(["x", "y", "z"])[X.argmax(1)]
    of_classes = arguments(units=3, loss="sparse_categorical_crossentropy", last="softmax")
    for y, model in (
        (3e5 + 9e4 * X[:, 0], ()),
        (np.array(["p", "q", "r"])[X.argmin(1)], of_classes),
    ):
        first = train(*on_a_table(folder, town=towns, target=y), *model, "trainer.steps=1")
        loaded = normscope.load(first.path)
        file = loaded.export(first.path / "saved") / "model.keras"
        table = pd.read_csv("t.csv").query("town != 'x' and target != 'p'")
        table[table.columns[::-1]].to_csv("other.csv", index=False)
        whole = ("data.validation_fraction=0", "data.test_fraction=0", "data.root=other.csv")
        jobs = [
            harness.job("model=keras", "data=table", "trainer.batch_size=16", *whole, *start)
            for start in (
                [f"model.file={file}"],
                [
                    "model.factory=mine.make",
                    *model,
                    f"init.checkpoint={first.path}",
                    "init.assets=true",
                ],
            )
        ]
        from_file, from_run = (
            job.step(job.batches.at(1), 1, 0.01, recording=False) for job in jobs
        )
        assert from_file.loss == pytest.approx(from_run.loss, rel=1e-4)
        start = first.arrays("model/")["head/kernel"]
        moves = [job.network.weights["head/kernel"].numpy() - start for job in jobs]
        # A step is as large as on amounts that are standardised by the new table.
        ratio = 1 if model else jobs[1].data.targets[""].std[0] ** 2 / table.target.var(ddof=0)
        np.testing.assert_allclose(moves[0], ratio * moves[1], atol=1e-5)


def test_a_model_with_its_own_scale_gets_a_tables_numbers_as_they_are(own_code):
    folder = own_code("""
        def make():
            scale = layers.Normalization(mean=[0, 50], variance=[1, 81])
            return keras.Sequential([scale, layers.Dense(1)])
    """)
    batch = scored(harness.job(*on_a_table(folder, target=X[:, 2])))[0]
    assert set(batch["input"][:, 1]) <= set((50 + 9 * X[:, 1]).astype("f4"))


L1_CLASS = """
    class Absolute(normscope.Loss):
        def __call__(self, batch, outputs, training):
            each = tf.abs(batch["vector"] - outputs["prediction"])
            return {"absolute": normscope.LossTerm(tf.reduce_sum(each), tf.size(each))}
"""


def test_a_loss_class_learns_large_amounts_as_it_does_standardised_ones(
    own_code, tmp_path, monkeypatch
):
    folder = own_code("import normscope\n" + textwrap.dedent(ONE_LAYER + L1_CLASS))
    monkeypatch.syspath_prepend(folder)
    (folder / "conf/loss").mkdir(parents=True)
    (folder / "conf/loss/absolute.yaml").write_text(
        "_target_: mine.Absolute\nspec: {takes: [prediction, vector]}"
    )
    monkeypatch.setattr(harness, "TOY_CONF", folder / "conf")
    columns = {"target": 3e5 + 9e4 * X[:, 0]}
    settings = (*on_a_table(folder, **columns), "loss=absolute", "optimizer=sgd")

    def after_a_step(*more):
        job = harness.job(*settings, *more)
        job.step(job.batches.at(1), 1, 0.1, recording=False)
        return job.network.weights["head/kernel"].numpy()

    np.testing.assert_allclose(after_a_step(), after_a_step("data.scale_targets=true"), atol=1e-5)
    on_a_table(folder, **columns, sample_weight=np.ones(120))
    with pytest.raises(UserError, match="loss=absolute does not take them"):
        harness.job(*settings)


def test_a_model_class_that_ends_in_a_sigmoid_gets_no_standardised_targets(own_code, monkeypatch):
    folder = own_code("""
        class Shares(keras.Model):
            def __init__(self):
                super().__init__()
                self.head = layers.Dense(1, "sigmoid")

            def call(self, batch):
                return {"prediction": self.head(batch["input"])}
    """)
    monkeypatch.syspath_prepend(folder)
    (folder / "conf/model").mkdir(parents=True)
    option = "_target_: mine.Shares\nspec: {takes: [input], gives: [prediction]}"
    (folder / "conf/model/shares.yaml").write_text(option)
    monkeypatch.setattr(harness, "TOY_CONF", folder / "conf")
    on_a_table(folder, target=softmax(X, 1)[:, 0])
    settings = ("model=shares", "loss=keras", "data=table", "data.root=t.csv")
    with pytest.raises(UserError, match=r"ends in a sigmoid.*data\.scale_targets=false"):
        harness.job(*settings)
    assert scored(harness.job(*settings, "data.scale_targets=false"))[0]["vector"].min() > 0


def test_a_warm_start_keeps_the_scale_that_its_weights_were_learnt_under(own_code, train):
    settings = (
        *on_a_table(own_code(ONE_LAYER), target=5000 + 900 * X[:, 0]),
        *arguments(loss="mse"),
    )
    for first, second in (("null", "l2"), ("l2", "null")):
        source = train(*settings, *arguments(regularizer=first), "trainer.steps=1")
        warm = harness.job(
            *settings, *arguments(regularizer=second), f"init.checkpoint={source.path}"
        )
        assert scored(warm)[2]["test/mse"] == pytest.approx(source.state["metrics"]["test/mse"])


def test_compiled_metrics_are_in_the_tables_units_even_if_the_targets_are_standardised(own_code):
    settings = on_a_table(own_code(ONE_LAYER), target=5000 + 900 * X[:, 0])
    batch, outputs, metrics = scored(
        job := harness.job(*settings, *arguments(loss="mse"), "data.scale_targets=true")
    )
    (std,) = job.data.assets()["target"]["std"]
    assert metrics["test/mae"] == pytest.approx(
        std * abs(batch["vector"] - outputs["prediction"]).mean(), rel=1e-4
    )


def test_an_own_loss_gets_a_tables_classes_as_a_list_and_a_subclass_its_text_as_a_tensor(own_code):
    folder = own_code("""
        class Own(keras.Model):
            def __init__(self):
                super().__init__()
                self.words = layers.TextVectorization(vocabulary=["a", "b"], output_mode="count")
                self.head = layers.Dense(3, "softmax")

            def call(self, text):
                return self.head(tf.cast(self.words(text), "float32"))

            def compute_loss(self, x, y, y_pred, sample_weight=None):
                rows = tf.one_hot(tf.cast(y, "int32"), 3)
                return -tf.reduce_mean(tf.reduce_sum(rows * tf.math.log(y_pred), -1))

        make = Own
    """)
    texts = [" ".join(RANDOM.choice(["a", "b", "c"], 9)) for _ in range(120)]
    batch, outputs, metrics = scored(
        harness.job(*on_a_table(folder, review=texts, target=X.argmax(1)))
    )
    shares = outputs["output"][np.arange(len(batch["label"])), batch["label"]]
    assert metrics["test/losses/total"] == pytest.approx(-np.log(shares).mean(), rel=1e-5)


@pytest.mark.parametrize("kind", ["arrays", "dataset"])
def test_an_input_that_the_model_does_not_take_hides_no_copies(kind, own_code):
    folder = own_code("""
        def make():
            x = keras.Input((3,), name="features")
            return keras.Model(x, layers.Dense(1)(x))

        def pipelines():
            arrays = np.load("mine.npz")
            x = {name: arrays[f"x_train.{name}"] for name in ("features", "id")}
            examples = tf.data.Dataset.from_tensor_slices((x, arrays["y_train"]))
            return {"train": examples.skip(20), "test": examples.take(20)}
    """)
    x = {"x_train.features": np.tile(X, (2, 1)), "x_train.id": np.arange(240)}
    settings = on_arrays(folder, **x, y_train=np.tile(X[:, 0], 2))
    if kind == "dataset":
        settings = (*MINE, "data=dataset", "data.factory=mine.pipelines")
    job = harness.job(*settings)
    trained = {v for step in range(1, 16) for v in job.batches.at(step)[0]["input/features"][:, 0]}
    tested = set(scored(job)[0]["input/features"][:, 0])
    assert len(tested) > 10
    assert len(trained) > 60
    assert not trained & tested


@pytest.mark.parametrize("axis", [-1, 1])
def test_masks_with_a_last_axis_of_one_and_classes_on_another_axis_are_scored_as_by_keras(
    axis, own_code
):
    folder = own_code("""
        def make(axis):
            model = keras.Sequential([layers.Dense(3)])
            name = "CategoricalCrossentropy" if axis == 1 else "SparseCategoricalCrossentropy"
            model.compile("sgd", getattr(keras.losses, name)(from_logits=True, axis=axis))
            return model
    """)
    x, y = RANDOM.normal(size=(120, 3, 2)), RANDOM.integers(3, size=(120, 3))
    given = y[..., None] if axis == -1 else np.eye(3)[y].swapaxes(1, 2)
    settings = on_arrays(folder, x_train=x, y_train=given)
    job = harness.job(*settings, *arguments(axis=axis))
    batch, outputs, metrics = scored(job)
    expected = job.network.model.test_on_batch(batch["input"], batch["y"])
    assert metrics["test/losses/total"] == pytest.approx(float(expected), rel=1e-5)
    is_right = outputs["output"].argmax(-1) == batch["y"][..., 0]
    assert metrics.get("test/accuracy") == (is_right.mean() if axis == -1 else None)


def test_compute_loss_gets_targets_that_go_with_no_output_and_may_deal_with_nan(own_code):
    folder = own_code("""
        class Censored(keras.Sequential):
            def compute_loss(self, x, y, y_pred, sample_weight=None):
                time = tf.where(tf.math.is_nan(y["time"]), 0.0, y["time"])
                return tf.reduce_mean(tf.where(y["event"] > 0, (y_pred[:, 0] - time) ** 2, 0))

        def make():
            return Censored([layers.Dense(1)])
    """)
    event = X[:, 1] > 0
    targets = {"y_train.time": np.where(event, X[:, 0], np.nan), "y_train.event": event}
    settings = on_arrays(folder, x_train=X, **targets)
    with pytest.raises(UserError, match=r"y_train\.time .* NaN.*data\.allow_nan=true"):
        harness.job(*settings)
    batch, outputs, metrics = scored(harness.job(*settings, "data.allow_nan=true"))
    errors = np.nan_to_num(outputs["prediction"][:, 0] - batch["y/time"])
    assert metrics["test/losses/total"] == pytest.approx((errors**2).mean(), rel=1e-5)


def test_inputs_are_predicted_for_under_the_models_names_and_types(own_code, train):
    counts = RANDOM.integers(99, size=(120, 3))
    arrays = {"x_train.0": counts, "x_train.1": X, "y_train": X[:, 0]}
    model = normscope.load(
        train(*on_arrays(own_code(TWO_INPUTS), **arrays), "trainer.steps=1").path
    )
    (prediction,) = model.predict({"left": counts[:1] + 0.5, "right": X[:1]})
    np.testing.assert_allclose(
        prediction.values["prediction"], model.model([counts[:1] + 0.5, X[:1]])[0], rtol=1e-5
    )
    assert model.predictor.signature().keys() == {"left", "right"}


def test_a_model_of_floats_from_0_to_255_predicts_for_an_image_file(own_code, train):
    folder = own_code("def make(): return keras.Sequential([layers.Flatten(), layers.Dense(1)])")
    images = RANDOM.integers(256, size=(120, 4, 4, 3), dtype=np.uint8)
    model = normscope.load(
        train(
            *on_arrays(folder, x_train=images.astype("f4"), y_train=X[:, 0]), "trainer.steps=1"
        ).path
    )
    Image.fromarray(images[0]).save("first.png")
    from_file, from_array = model.predict("first.png", images[0])
    assert from_file.fields["prediction"] == from_array.fields["prediction"]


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
        (ONE_LAYER, PLAIN, "loss.metrics=[precision]", "for classes, but the task is regression"),
        (ONE_LAYER, HEADS, "", "one output, but the data's targets are: kind, size"),
        (ONE_LAYER, {"x_train": X}, "", "no targets.*For an autoencoder"),
        (ONE_LAYER, PLAIN, "loss.metrics=[precission]", "precission, which is neither.*Precision"),
        (ONE_LAYER, PLAIN | {"sample_weight_train.a": X[:, 0]}, "", "no targets of the name a"),
        (
            ONE_LAYER,
            PLAIN | {"y_train": X},
            "model.arguments.units=2 model.arguments.loss=pinball",
            "The loss or a metric of .* fails on",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_mistakes_get_one_message(code, arrays, setting, message, own_code):
    with pytest.raises(UserError, match=message):
        harness.job(*on_arrays(own_code(code), **arrays), *setting.split())


def test_a_model_class_that_takes_input_is_served_each_named_one():
    layout = {"shape": [3], "dtype": "float32"}
    stored = {"batch": dict.fromkeys(("input/left", "input/right", "vector"), layout)}
    signature = PlainPredictor({}, stored, 5, ["input"]).signature()
    assert list(signature) == ["input/left", "input/right"]
