"""The overrides for a Keras model's layers and loss, and for the data."""

import json
from itertools import chain

import numpy as np
import pytest
from corpus.fitting import under_train

from diagnosis.generated import USUAL, from_step, history, with_activation
from normscope.config.compose import Composer
from normscope.diagnosis.verdict import diagnose
from normscope.runs.directory import RunDirectory

KERAS = ("model=keras", "data=arrays", "data.root=data.npz")
DROPOUT = {"kind": "Dropout", "rate": 0.9}
L2 = {"kind": "Dense", "activation": "relu", "regularizers": {"kernel_regularizer": {"l2": 0.5}}}
SHRUNK = {"kernel_gain/*": from_step(25, 1, 0.1), "losses/weight_decay": 1}
DOLLARS = USUAL | {"low": 1e5, "high": 9e5, "mean": 4e5, "std": 1e5}


def config_of(*overrides):
    return Composer().compose([*KERAS, *overrides], with_inputs=False).config.model_dump()


def first_overrides(run):
    return next(remedy.overrides for remedy in diagnose(run)[0].remedies if remedy.overrides)


@pytest.mark.plain
@pytest.mark.parametrize(
    ("mistake", "expected"),
    [
        ({"layers": {"a": DROPOUT, "b": DROPOUT}}, ["Dropout.rate=0.2"]),
        ({"layers": {"a.1": DROPOUT, "b": DROPOUT | {"rate": 0.1}}}, ["a?1.rate=0.2"]),
        ({"layers": {"gru": {"kind": "GRU"}, "gru/cell": DROPOUT}}, ["gru.dropout=0.2"]),
        (
            {"layers": with_activation("sigmoid")},
            [f"{layer}.activation=relu" for layer in ("stem", "middle", "late")],
        ),
        ({"layers": {"late": L2}, "curves": SHRUNK}, ["late.kernel_regularizer=0.005"]),
        (
            {"curves": {"kernel_spread/late": 0, "weights/*/bias": 0.01}},
            ["late.kernel_initializer=glorot_uniform"],
        ),
    ],
)
def test_a_remedy_reaches_the_layers_that_are_meant_and_no_others(tmp_path, mistake, expected):
    run = history(tmp_path / "run", skill=0.1, config=config_of(), **mistake)
    assert first_overrides(run) == [f"model.layers.{override}" for override in expected]
    assert config_of(*first_overrides(run))["model"]["layers"]


@pytest.mark.plain
def test_targets_are_scaled_along_with_a_new_head_only_if_they_are_large(tmp_path):
    found = []
    for name, targets in (("small", USUAL), ("large", DOLLARS)):
        term, layers = {"functions": ["tanh"], "targets": targets}, with_activation("tanh")
        run = history(tmp_path / name, skill=0.1, term=term, layers=layers, config=config_of())
        found.append(first_overrides(run))
    linear = "model.layers.head.activation=linear"
    assert found == [[linear], [linear, "data.scale_targets=true"]]


@pytest.mark.plain
def test_all_bad_examples_are_left_out_but_the_message_names_none(tmp_path):
    config = config_of("trainer.leave_out=['row 1']")
    run = history(tmp_path / "run", example_losses=[800] * 2 + [0.1] * 998, config=config)
    kept = json.loads((run.path / "examples.json").read_text())
    names = "row 12 of x_train", "smith, john.png", "row 40 of x_train"
    ranked = zip(names, (800, 800, 0.1), strict=True)
    kept["ranking"]["examples"] = [{"name": name, "loss": loss} for name, loss in ranked]
    blamed = [{"name": "line 7 of a.csv (id smith)", "loss": 50}]
    kept["blames"] = [
        {"step": 9, "weights_step": 0, "batch_size": 32, "count": 1, "examples": blamed}
    ]
    (run.path / "examples.json").write_text(json.dumps(kept))
    left_out = config_of(*first_overrides(run))["trainer"]["leave_out"]
    assert left_out == ["row 1", "row 12", "smith, john.png", "line 7"]
    assert not any(word in diagnose(run)[0].message for word in ("smith", "row 12"))


def model_with_a_mistake_in_each_head():
    import keras
    from keras.layers import Activation, Dense, ReLU, Softmax

    def mean_squared_error(targets, outputs):
        return keras.ops.mean((targets[:, 0] - outputs) ** 2, axis=-1)

    heads = {
        "one_unit": ([Dense(1), Activation("softmax")], "categorical_crossentropy"),
        "too_few_units": ([Dense(1, "sigmoid")], "binary_crossentropy"),
        "twice": ([Dense(3, "softmax"), Softmax()], "sparse_categorical_crossentropy"),
        "axis": ([Dense(3), Softmax(axis=0)], "sparse_categorical_crossentropy"),
        "tanh": ([Dense(1, "tanh")], "binary_crossentropy"),
        "labels": ([Dense(4, "softmax")], "categorical_crossentropy"),
        "relu": ([Dense(1), ReLU()], "mse"),
        "broadcast": ([Dense(1)], mean_squared_error),
    }
    inputs = keras.Input([4])
    hidden = Dense(32, "relu", kernel_initializer="zeros")(inputs)
    outputs = {name: keras.Sequential(layers)(hidden) for name, (layers, _) in heads.items()}
    model = keras.Model(inputs, outputs)
    model.compile(keras.optimizers.Adam(0.02), {name: loss for name, (_, loss) in heads.items()})
    return model


@pytest.mark.filterwarnings("ignore:You are using a softmax", "ignore:In loss categorical")
def test_one_run_with_the_remedies_mends_every_head(tmp_path):
    x = np.random.default_rng(0).normal(size=(256, 4)).astype("float32")
    two, three, amount = (x[:, :1] > 0).astype("float32"), x[:, :3].argmax(1), x[:, :1] - x[:, 1:2]
    y = {"one_unit": two, "too_few_units": three, "twice": three, "axis": three, "tanh": two}
    y |= {"labels": (x > 0).astype("float32"), "relu": amount, "broadcast": amount}
    make = model_with_a_mistake_in_each_head
    under_train(make, tmp_path / "broken", ["trainer.eval_every=24"], x, y, epochs=3)
    findings = [found for found in diagnose(RunDirectory(tmp_path / "broken")) if found.remedies]
    assert len(findings) == len(y) + 1
    changes = [next(r.overrides for r in found.remedies if r.overrides) for found in findings]
    changes = ["trainer.eval_every=160", *chain(*changes)]
    outputs = under_train(make, tmp_path / "mended", changes, x, y, epochs=20)(x)
    assert diagnose(RunDirectory(tmp_path / "mended")) == []
    for name, targets in y.items():
        found = outputs[name].numpy()
        if targets is three:
            np.testing.assert_allclose(found.sum(axis=1), 1, rtol=1e-5)
            assert np.mean(found.argmax(axis=1) == three) > 0.9, name
        else:
            assert np.mean((found - targets) ** 2) < 0.2 * targets.var(), name
