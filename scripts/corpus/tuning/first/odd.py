"""Healthy programs whose curves, weights or data look wrong."""

import keras
import numpy as np
from keras import layers
from keras.optimizers import SGD, Adam, AdamW
from keras.optimizers.schedules import CosineDecay, CosineDecayRestarts

from corpus.errors import FLOOR, error_rate, unexplained
from corpus.program import Trial, healthy
from corpus.tuning.first.common import SPARSE, classify, convnet, fit, from_logits, mlp, regress
from corpus.tuning.first.data import (
    Data,
    binary,
    clusters,
    factors,
    houses,
    pictures,
    pointers,
    regression,
    sentences,
    unit_pictures,
)
from corpus.tuning.first.loops import loop
from corpus.tuning.first.sequences import reader, transformer


@healthy(only="watch")
def xor(trial: Trial) -> float:
    """Four examples, and a plateau before they are learned."""
    x, y = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], "float32"), np.array([[0], [1], [1], [0]])
    model, loss = mlp(1, "sigmoid", (8,), "tanh"), keras.losses.BinaryCrossentropy()
    model.build((None, 2))
    loop(trial, model, SGD(0.2), lambda x, y: loss(y, model(x, training=True)), [(x, y)] * 1500)
    return error_rate(model(x), y)


@healthy(only="watch")
def exact_linear_regression(trial: Trial) -> float:
    """The loss falls to rounding error, and the gradients vanish with it."""
    x = trial.random.normal(size=(3072, 4))
    data = Data.split(x, x @ np.array([[2.0], [-1.0], [0.5], [3.0]]) + 1)
    return regress(trial, mlp(widths=()), data, SGD(0.05))


@healthy(only="watch")
def logistic_regression(trial: Trial) -> float:
    """One layer that starts at zero, and a loss that levels off early and high."""
    random = trial.random
    x = random.normal(size=(3072, 6))
    y = x @ random.normal(0, 0.8, (6, 1)) + random.logistic(size=(3072, 1)) > 0
    model, data = mlp(1, "sigmoid", (), kernel_initializer="zeros"), Data.split(x, y.astype(float))
    return classify(trial, model, data, SGD(0.1), "binary_crossentropy", epochs=12, accuracy=True)


@healthy(only="watch")
def zero_hinge_loss(trial: Trial) -> float:
    """Once the classes are apart by the margin, the loss and all gradients are exactly zero."""
    data = binary(trial, 0.35)
    outputs = fit(trial, mlp(), data.with_targets(lambda y: 2 * y - 1), "adam", "hinge", epochs=12)
    return error_rate(outputs + 0.5, data.y_test)


@healthy(only="watch")
def long_warm_up(trial: Trial) -> float:
    """The rate starts at zero and climbs for half of the run."""
    optimizer = AdamW(CosineDecay(0.0, 256, alpha=0.1, warmup_target=0.003, warmup_steps=256))
    return classify(trial, transformer(), pointers(trial), optimizer, from_logits())


@healthy(only="watch")
def cosine_decay_to_zero(trial: Trial) -> float:
    """Updates shrink to nothing by the end."""
    optimizer = SGD(CosineDecay(0.1, 384), momentum=0.9)
    return classify(trial, convnet(momentum=0.9), unit_pictures(trial), optimizer, accuracy=True)


@healthy(only="watch")
def warm_restarts(trial: Trial) -> float:
    """The loss jumps whenever the rate does."""
    optimizer = Adam(CosineDecayRestarts(0.02, 320, t_mul=1.0))
    return regress(trial, mlp(), regression(trial, 0.02), optimizer, epochs=15)


@healthy(only="watch")
def frozen_then_unfrozen(trial: Trial) -> float:
    """A new head is trained on a frozen base, and then a second fit trains both."""
    data, base = clusters(trial, 6), mlp(24, "relu", (32,))
    earlier = keras.Sequential([base, layers.Dense(3, "softmax")])
    earlier.compile("adam", SPARSE)
    earlier.fit(data.x, data.y % 3, epochs=4, verbose=0)
    model = keras.Sequential([base, layers.Dense(6, "softmax")])
    validation = (data.x_validation, data.y_validation)
    with trial.watch(model) as watcher:
        for trainable, rate in ((False, 0.005), (True, 0.001)):
            base.trainable = trainable
            model.compile(Adam(rate), SPARSE)
            model.fit(
                data.x, data.y, epochs=5, validation_data=validation, callbacks=[watcher], verbose=0
            )
    return error_rate(model(data.x_test), data.y_test)


@healthy(only="watch")
def gentle_fine_tuning(trial: Trial) -> float:
    """A trained model goes on at 1e-5, so its loss starts low and hardly moves."""
    data, model = clusters(trial), mlp(5, "softmax")
    model.compile(Adam(0.002), SPARSE)
    model.fit(data.x, data.y, epochs=6, verbose=0)
    return classify(trial, model, data, Adam(1e-5), epochs=5, accuracy=True)


@healthy(only="watch")
def pixels_rescaled_in_the_model(trial: Trial) -> float:
    """The inputs reach 255, and the first layer rescales them."""
    model = keras.Sequential([layers.Rescaling(1 / 255), convnet()])
    return classify(trial, model, pictures(trial), Adam(0.003), accuracy=True)


@healthy(only="watch")
def features_normalized_in_the_model(trial: Trial) -> float:
    """The inputs reach 100,000, and the first layer standardises them."""
    data, normalization = houses(trial, 0.3), layers.Normalization()
    normalization.adapt(data.x)
    return regress(trial, keras.Sequential([normalization, *mlp().layers]), data, "adam", epochs=12)


@healthy(only="watch")
def zero_initialized_branches(trial: Trial) -> float:
    """The residual branches and the last layer start at zero."""
    inputs = keras.Input((8,))
    x = layers.Dense(24)(inputs)
    for _ in range(3):
        x = x + layers.Dense(24, kernel_initializer="zeros")(layers.Dense(24, "gelu")(x))
    model = keras.Model(inputs, layers.Dense(1, kernel_initializer="zeros")(x))
    return regress(trial, model, regression(trial, 0.1), "adam", epochs=10)


@healthy(only="watch")
def rare_positives(trial: Trial) -> float:
    """Two examples in a hundred are positive, so many batches have none."""
    random = trial.random
    y = (random.random((9216, 1)) < 0.02).astype(float)
    data = Data.split(random.normal(size=(9216, 10)) + y, y)
    model = mlp(1, "sigmoid", (16,))
    scores = fit(trial, model, data, Adam(0.003), "binary_crossentropy", epochs=6, accuracy=True)
    return FLOOR + float(np.mean(scores[data.y_test == 1][:, None] <= scores[data.y_test == 0]))


@healthy(only="watch")
def label_smoothing(trial: Trial) -> float:
    """The loss stays high though nearly every answer is right."""
    data = clusters(trial, 8, 0.6)
    one_hot = data.with_targets(lambda y: np.eye(8, dtype="float32")[y])
    loss = keras.losses.CategoricalCrossentropy(label_smoothing=0.2)
    return error_rate(fit(trial, mlp(8, "softmax"), one_hot, Adam(0.003), loss), data.y_test)


@healthy(only="watch")
def mostly_noise(trial: Trial) -> float:
    """The best possible model explains a fifth of the variance."""
    data = regression(trial, 0.8, size=12288)
    return regress(trial, mlp(widths=(16,)), data, Adam(0.002), batch_size=64)


@healthy(only="watch")
def accumulated_gradients(trial: Trial) -> float:
    """Three steps in four change no weight."""
    optimizer = Adam(0.003, gradient_accumulation_steps=4)
    return classify(trial, mlp(5, "softmax"), clusters(trial), optimizer, epochs=5, batch_size=8)


@healthy(only="watch")
def masked_padding(trial: Trial) -> float:
    """More than half of every sequence is padding."""
    data = sentences(trial, 6).with_inputs(lambda x: np.pad(x, ((0, 0), (0, 8))))
    return classify(trial, reader(mask_zero=True), data, Adam(0.003), from_logits(), epochs=4)


@healthy(only="watch")
def two_outputs(trial: Trial) -> float:
    """A regression head and a classification head with different weights share a trunk."""
    data, inputs = regression(trial, 0.1), keras.Input((8,))
    trunk = mlp(32, "relu", (32,))(inputs)
    heads = [layers.Dense(1, name="amount")(trunk), layers.Dense(1, "sigmoid", name="sign")(trunk)]
    model = keras.Model(inputs, heads)
    model.compile("adam", ["mse", "binary_crossentropy"], loss_weights=[1.0, 0.1])
    targets = [data.y, (data.x[:, 5:6] > 0).astype("float32")]
    model.fit(
        data.x, targets, epochs=15, validation_split=0.2, callbacks=[trial.watch(model)], verbose=0
    )
    return unexplained(model(data.x_test)[0], data.y_test)


@healthy(only="watch")
def one_example_at_a_time(trial: Trial) -> float:
    """With a batch size of 1, the loss jumps by orders of magnitude from step to step."""
    model, data = mlp(5, "softmax", (32,)), clusters(trial)
    return classify(trial, model, data, SGD(0.02), epochs=1, batch_size=1, validate=False)


@healthy(only="watch")
def autoencoder(trial: Trial) -> float:
    """The targets are the inputs, and their cross-entropy cannot come near zero."""
    model = keras.Sequential([mlp(3, widths=(24,)), mlp(32, "sigmoid", (24,))])
    return regress(trial, model, factors(trial), Adam(0.003), "binary_crossentropy", epochs=12)


@healthy(only="watch")
def heavy_dropout(trial: Trial) -> float:
    """Validation does much better than training."""
    hidden = [layer for _ in range(2) for layer in (layers.Dense(64, "relu"), layers.Dropout(0.5))]
    model = keras.Sequential([*hidden, layers.Dense(5, "softmax")])
    return classify(trial, model, clusters(trial), "adam", epochs=12, accuracy=True)


@healthy(only="watch")
def twenty_steps(trial: Trial) -> float:
    """The run ends while the loss is still falling."""
    model, data = mlp(5, "softmax"), clusters(trial, spread=0.6)
    return classify(trial, model, data, Adam(0.01), epochs=5, batch_size=512)
