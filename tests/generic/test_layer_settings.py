"""`model.layers`: the changed model is the one that the edited code gives."""

import keras
import numpy as np
import pytest
from keras import layers

from normscope import UserError
from normscope.families.generic.making import ModelMaker
from normscope.measuring.naming import named_layers, named_weights

X = np.random.default_rng(0).normal(size=(4, 3, 5)).astype("f")


def quantile(y, prediction):
    return keras.ops.maximum(0.9 * (y - prediction), 0.1 * (prediction - y))


class Block(keras.Layer):
    """It has no config, and makes its parts late."""

    def __init__(self, width, activation, depth=1, **kwargs):
        super().__init__(**kwargs)
        self.width, self.activation, self.depth = width, activation, depth

    def build(self, input_shape):
        self.inner = [layers.Dense(self.width, self.activation) for _ in range(self.depth)]
        self.back = layers.Dense(input_shape[-1], name="back")

    def call(self, x):
        for layer in self.inner:
            x = layer(x)
        return self.back(x)


class OwnLoss(keras.Model):
    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        return 2 * super().compute_loss(x, y, y_pred, sample_weight, training)


def functional(units=4, rnn=2, activation="relu", last=None, init="glorot_uniform", **more):
    inputs, scale = keras.Input((3, 5)), layers.Normalization()
    scale.adapt(X * 3 + 1)
    shared = layers.Dense(units, activation, name="shared", kernel_initializer=init)
    x = shared(scale(inputs)) + shared(inputs)
    x = x + layers.MultiHeadAttention(1, 2)(x, x)
    x = Block(3, more.get("in_block", keras.activations.tanh), more.get("depth", 1))(x)
    x = layers.TimeDistributed(layers.Dense(3, activation, name="each"), name="over_time")(x)
    x = layers.Bidirectional(layers.SimpleRNN(rnn, unroll=True), name="both")(x)
    x = layers.Dropout(more.get("rate", 0.5), seed=1)(x)
    wide = [keras.Input(x.shape[1:] if more.get("follows") else (4,)), layers.Dense(3, name="in")]
    x = keras.Sequential(wide, name="decoder")(x)
    head = layers.Dense(2, last, name="head", kernel_regularizer=more.get("penalty"))
    model = OwnLoss(inputs, head(x))
    model.compile(keras.optimizers.SGD(0.3), quantile, loss_weights=3.0)
    return model


class Subclassed(keras.Model):
    def __init__(self, units, inner):
        super().__init__()
        hidden = layers.Dense(units, name="hidden")
        self.hidden, self.first = hidden, lambda x: hidden(x)
        self.block = Block(2, inner, name="block")

    def call(self, x):
        return self.block(self.first(x))


def subclassed(units=4, inner=None):
    return Subclassed(units, inner)


def pretrained(way, path):
    if way == "load_model":
        return keras.models.load_model(path)
    vectorize = layers.TextVectorization(output_sequence_length=2, name="words")
    vectorize.adapt(["a b", "b c"])
    parts = [layers.Embedding(5, 3, name="table"), layers.Flatten(), layers.Dense(4, name="wide")]
    base = keras.Sequential([*parts, layers.BatchNormalization(name="norm")], name="base")
    text = keras.Input((), dtype="string")
    model = keras.Model(text, layers.Dense(2, name="head")(base(vectorize(text))))
    if way == "load_weights":
        model.load_weights(path)
    base.trainable = False
    return model


def make(factory, settings=None, **arguments):
    keras.utils.set_random_seed(0)
    keys = {"folder": ".", "dropout": None, "arguments": arguments, "layers": settings}
    maker = ModelMaker(factory=f"{__name__}.{factory}", **keys)
    model = maker(lambda model: model(np.zeros((2, *X.shape[1:]), "f4")), input_shape=X.shape[1:])
    maker.review(model)
    return model


def values(model):
    return {name: weight.numpy() for name, weight in named_weights(model).items()}


@pytest.mark.parametrize(
    ("factory", "settings", "by_hand"),
    [
        (
            "functional",
            {
                "shared": {"units": 6, "kernel_initializer": "he_normal"},
                "both": {"units": 3},
                "Dropout": {"rate": 0.2},
                "head": {"kernel_regularizer": 0.25, "activation": "softmax"},
                "block": {"depth": 2, "activation": "elu"},
            },
            {"units": 6, "init": "he_normal", "rnn": 3, "follows": True, "rate": 0.2}
            | {"penalty": keras.regularizers.L2(0.25), "last": "softmax"}
            | {"depth": 2, "in_block": "elu"},
        ),
        (
            "functional",
            {
                "head": {"activation": None, "kernel_regularizer": {"l1": 0.5}},
                "[hs]*": {"activation": "gelu"},
                "over_time/Dense": {"activation": "gelu"},
            },
            {"activation": "gelu", "penalty": keras.regularizers.L1(0.5)},
        ),
        (
            "subclassed",
            {"hidden": {"units": 7}, "block/dense*": {"activation": "relu"}},
            {"units": 7, "inner": "relu"},
        ),
    ],
)
def test_the_model_is_the_one_written_by_hand(factory, settings, by_hand):
    def trained_once(model):
        outputs = model(X, training=True)
        loss = model.compute_loss(X, X[:, 0, :2], outputs) if model.compiled else 0
        return type(model), values(model), outputs.numpy(), float(loss), model.get_compile_config()

    constructors = [vars(kind)["__init__"] for kind in (layers.Dense, layers.Bidirectional)]
    expected = trained_once(make(factory, **by_hand))
    np.testing.assert_equal(trained_once(make(factory, settings)), expected)
    assert [vars(kind)["__init__"] for kind in (layers.Dense, layers.Bidirectional)] == constructors


@pytest.mark.parametrize("way", ["load_weights", "load_model"])
def test_loaded_weights_stay_where_shape_and_initializer_do(way, tmp_path, caplog):
    saved = pretrained("fresh", None)
    for weight in saved.weights:
        weight.assign(np.random.default_rng(1).uniform(1, 2, weight.shape))
    saved.save(path := tmp_path / "saved.keras")
    settings = {
        "base/wide": {"units": 6, "use_bias": False, "trainable": True},
        "head": {"bias_initializer": 0.5},
    }
    with caplog.at_level("INFO", "normscope"):
        model = make("pretrained", settings, way=way, path=str(path))

    found = values(model)
    np.testing.assert_array_equal(found["base/table/embeddings"], saved.weights[0])
    assert found["base/wide/kernel"].shape == (6, 6)
    assert (found["head/bias"].tolist(), found["head/kernel"].shape) == ([0.5, 0.5], (6, 2))
    assert model.get_layer("words").get_vocabulary() == ["", "[UNK]", "b", "c", "a"]
    trained = [n for n, w in named_weights(model).items() if w.trainable]
    assert trained == ["base/wide/kernel", "head/kernel", "head/bias"]
    assert len(model.trainable_weights) == 3
    assert not named_layers(model)["base/norm"].trainable
    said = caplog.text.partition("start afresh: ")[2]
    assert all(name in said for name in ("base/wide/kernel", "base/norm/gamma", "head/bias"))
    assert "table" not in said


CACHED = layers.Dense(2, name="kept")


def test_a_saved_model_follows_a_width_and_keeps_the_weights_of_its_attention(tmp_path):
    x = keras.Input((3, 5))
    attend = keras.Model(x, layers.MultiHeadAttention(1, 2)(x, x))
    tail = keras.Sequential([layers.LayerNormalization(), layers.Dense(2)], name="tail")
    saved = keras.Sequential([keras.Input((3, 5)), attend, layers.Dense(3, name="wide"), tail])
    saved.save(path := tmp_path / "saved.keras")
    settings = {"wide": {"units": 6}, "MultiHeadAttention": {"dropout": 0.5}}
    model = make("pretrained", settings, way="load_model", path=str(path))
    assert model(X).shape == (4, 3, 2)
    assert values(model)[f"tail/{tail.layers[1].name}/kernel"].shape == (6, 2)
    np.testing.assert_equal(values(model.layers[0]), values(attend))


def small(cached=False):
    inner = keras.Sequential([layers.Dense(3, name="hidden")], name="encoder")
    inner.layers[0].activation = keras.activations.relu
    return keras.Sequential([inner, layers.Dropout(0.1), CACHED if cached else layers.Dense(2)])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hidden": {"units": 3}}, "'hidden' matches no layer. Did you mean encoder/hidden"),
        ({"Dropuot": {"rate": 0}}, "Did you mean Dropout"),
        ({"encoder": {"unit": 3}}, "takes unit. Did you mean units"),
        ({"dense": {"activation": "rleu"}}, r"made with model.layers.dense.activation=rleu.*rleu"),
        ({"dense": {"use_bias": "no"}}, "should be true or false"),
        ({"dense": {"name": "other"}}, "cannot be set"),
        ({"dense": 3}, "should name layers and an argument"),
        ({"encoder": {"activation": "tanh"}}, "sets `activation` of encoder/hidden after"),
        ({"kept": {"units": 3}}, "exists before the factory is called"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(settings, message):
    with pytest.raises(UserError, match=message):
        make("small", settings, cached="kept" in settings)
