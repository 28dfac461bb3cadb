"""The layers that give a model's outputs are found by its graph, eagerly and while tracing."""

from contextlib import closing

import keras
import pytest
import tensorflow as tf
from keras import layers

from normscope.measuring.output_tracker import OutputTracker
from normscope.measuring.taps import Taps


def head(activation=None, name="head"):
    return layers.Dense(3, activation, name=name)


def gated(hidden):
    weights = layers.Permute([2, 1])(layers.Dense(2, "softmax", name="gate")(hidden))
    return head()(layers.Dot([2, 1])([layers.Dropout(0.5)(weights), hidden]))


ENDINGS = {
    "wrapped": (
        lambda x: layers.TimeDistributed(head("softmax"), name="each")(x),
        ({"each", "each/head"}, "each/head", ("softmax",)),
    ),
    "nested": (
        lambda x: keras.Sequential([head(name="early"), head("sigmoid")], name="top")(x),
        ({"top", "top/head"}, "top/head", ("sigmoid",)),
    ),
    "reshaped": (
        lambda x: layers.Flatten(name="flat")(layers.Softmax(name="shares")(head()(x))),
        ({"head", "shares", "flat"}, "shares", ("softmax",)),
    ),
    "rescaled": (
        lambda x: layers.Rescaling(5, name="stars")(head("sigmoid")(x)),
        ({"head", "stars"}, "stars", ()),
    ),
    "two heads": (
        lambda x: {"a": head("tanh")(x), "b": head("softmax", "side")(x)},
        ({"head", "side"}, "head", ("tanh",)),
    ),
    "gated": (gated, ({"head"}, "head", ())),
}


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("name", ENDINGS)
def test_the_output_layers_are_those_after_the_last_weights(name, traced):
    ending, expected = ENDINGS[name]
    given = keras.Input([2, 4])
    model = keras.Model(given, ending(layers.Dense(4, "softmax", name="hidden")(given)))
    with closing(Taps(model)) as taps:
        tracker = OutputTracker(taps)

        def forward(x):
            with tracker.tracking():
                model(x, training=True)

        if traced:
            tf.function(forward, autograph=False).get_concrete_function(tf.ones([5, 2, 4]))
        else:
            forward(tf.ones([5, 2, 4]))
    assert (tracker.output_layers() - {"model"}, *tracker.results[0][1:]) == expected
    assert tracker.roles.weighing == ({"gate", "hidden"} if name == "gated" else set())
