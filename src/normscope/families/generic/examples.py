"""The defaults of `model=keras`: two small networks, and generated images to try a model on."""

import keras
import numpy as np

from normscope.families.generic.arrays import from_arrays
from normscope.families.generic.source import ArrayData

_SIDE, _DIRECTIONS = 16, 4
_BOUND = 3.0  # In standard deviations.


def small_network(
    input_shape: tuple[int, ...], num_outputs: int, width: int = 32, dropout: float = 0.1
) -> keras.Model:
    """Convolutions for 8-bit images, and dense layers for anything else."""
    layers = keras.layers
    body = [layers.Dense(2 * width, "relu", name="dense")]
    if len(input_shape) == 3:
        body = [
            layers.Rescaling(1 / 255, name="scale"),
            layers.Conv2D(width, 3, 2, "same", activation="relu", name="conv1"),
            layers.Conv2D(width, 3, 2, "same", activation="relu", name="conv2"),
        ]
    head = [
        layers.Flatten(name="flatten"),
        layers.Dense(2 * width, "relu", name="hidden"),
        layers.Dropout(dropout, name="dropout"),
        layers.Dense(num_outputs, name="head"),
    ]
    return keras.Sequential([keras.Input(input_shape), *body, *head])


def table_network(
    input_shape: tuple[int, ...],
    num_outputs: int,
    width: int = 32,
    dropout: float = 0.3,
    gain: float = 1.0,
    clip: float | None = None,
) -> keras.Model:
    """A linear model of standardised inputs, and two dense layers for what that misses.

    The head starts from zero and gets the inputs times `gain`. Above 1, the linear part is learnt
    first and decays least, so that the dense layers get a say only if the rows bear them out.
    The linear part takes an input beyond ±`clip` for that value.
    """
    layers, inputs = keras.layers, keras.Input(input_shape)
    # ReLUs would extend a curve to any outlier, so their inputs are always bounded.
    hidden = layers.Rescaling(1 / _BOUND, name="narrow")(inputs)
    hidden = layers.Activation("tanh", name="squash")(hidden)
    hidden = layers.Rescaling(_BOUND, name="widen")(hidden)
    hidden = layers.Dense(2 * width, "relu", name="dense")(hidden)
    hidden = layers.Dense(2 * width, "relu", name="hidden")(hidden)
    hidden = layers.Dropout(dropout, name="dropout")(hidden)
    clipped = keras.ops.clip(inputs, -clip, clip) if clip else inputs
    both = layers.Concatenate(name="both")([layers.Rescaling(gain, name="linear")(clipped), hidden])
    head = layers.Dense(num_outputs, kernel_initializer="zeros", name="head")
    return keras.Model(inputs, head(both), name="table_network")


def strokes(*, size: int) -> ArrayData:
    """Noisy grey images of a line. The class is which of four directions it has."""
    random = np.random.default_rng(0)
    labels = random.integers(_DIRECTIONS, size=size)
    angles = (labels + random.uniform(-0.3, 0.3, size))[:, None, None] * np.pi / _DIRECTIONS
    centres = random.uniform(0.3, 0.7, (2, size, 1, 1)) * _SIDE
    rows, columns = np.indices((_SIDE, _SIDE))[:, None] - centres
    is_on_the_line = abs(rows * np.cos(angles) + columns * np.sin(angles)) < 1
    images = random.integers(128, size=is_on_the_line.shape) + 127 * is_on_the_line
    names = np.array(["flat", "rising", "upright", "falling"])
    arrays = {"x_train": images[..., None].astype(np.uint8), "y_train": names[labels]}
    data = from_arrays(arrays, "the generated strokes")
    data.is_generated = True
    return data
