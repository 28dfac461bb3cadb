"""Healthy programs on texts and time series."""

import keras
import numpy as np
from keras import layers
from keras.optimizers import Adam

from corpus import real_data
from corpus.errors import error_rate
from corpus.program import Trial, healthy
from corpus.splits import split
from corpus.tuning.everyday.common import (
    BINARY,
    CATEGORICAL,
    SPARSE,
    Positions,
    classify,
    compiled,
    fit,
    one_hot,
    questions,
    regress,
    tokens,
    transformer_block,
    windows,
)


@healthy()
def reviews_as_strings(trial: Trial) -> float:
    """The model takes raw sentences, and stops before it learns them by heart."""
    data = split(*real_data.reviews(), trial.random)

    def make() -> keras.Model:
        vectorizer = layers.TextVectorization(400, output_sequence_length=20)
        vectorizer.adapt(data.x)
        pooled = [layers.Embedding(400, 16, mask_zero=True), layers.GlobalAveragePooling1D()]
        head = [layers.Dropout(0.2), layers.Dense(1, "sigmoid")]
        model = keras.Sequential([keras.Input((), dtype="string"), vectorizer, *pooled, *head])
        return compiled(model, Adam(0.01), BINARY, "accuracy")

    return classify(trial, make, data, epochs=5)


@healthy()
def answers_without_the_picture(trial: Trial) -> float:
    """A masked LSTM can only tell what sort of answer a question wants."""

    def make() -> keras.Model:
        reader = [layers.Embedding(200, 16, mask_zero=True), layers.LSTM(16)]
        model = keras.Sequential([keras.Input((12,)), *reader, layers.Dense(10, "softmax")])
        return compiled(model, Adam(0.005), SPARSE, "accuracy")

    return classify(trial, make, questions(trial), epochs=5)


@healthy()
def text_transformer(trial: Trial) -> float:
    """The same task for Keras' example of a transformer, in a brief run."""

    def make() -> keras.Model:
        inputs = keras.Input((12,), dtype="int32")
        x = transformer_block(Positions()(layers.Embedding(200, 16)(inputs)))
        outputs = layers.Dense(10, "softmax")(layers.GlobalAveragePooling1D()(x))
        return compiled(keras.Model(inputs, outputs), Adam(0.003), SPARSE, "accuracy")

    return classify(trial, make, questions(trial), epochs=4)


@healthy()
def tagger_with_a_mask(trial: Trial) -> float:
    """Two thirds of the positions are padding, and two fifths of the tags are drawn at random."""
    words, random = tokens(real_data.questions(30)[0], 32, 150), trial.random
    is_noise = random.random(words.shape) < 0.4
    tags = np.where(is_noise, random.integers(5, size=words.shape), words % 5) * (words > 0)
    data = split(words, tags, random)

    def make() -> keras.Model:
        hidden = [layers.Embedding(150, 12, mask_zero=True), layers.Dense(16, "relu")]
        model = keras.Sequential([keras.Input((32,)), *hidden, layers.Dense(5, "softmax")])
        return compiled(model, Adam(0.005), SPARSE, "accuracy")

    is_word = data.x_test > 0
    return error_rate(fit(trial, make, data, epochs=5)[is_word], data.y_test[is_word])


@healthy()
def tagger_with_weights_of_zero(trial: Trial) -> float:
    """A bidirectional GRU tags each word by the one before it. The padding weighs nothing."""
    words = tokens(real_data.reviews()[0], 16, 30)
    data = split(words, np.roll(words, 1, 1) % 4, trial.random)
    weights, validation_weights = ((x > 0).astype("float32") for x in (data.x, data.x_validation))

    def make() -> keras.Model:
        reader = layers.Bidirectional(layers.GRU(12, return_sequences=True))
        head = layers.TimeDistributed(layers.Dense(4, "softmax"))
        model = keras.Sequential([keras.Input((16,)), layers.Embedding(30, 8), reader, head])
        return compiled(model, Adam(0.02), SPARSE)

    validation, is_word = (*data.validation, validation_weights), data.x_test > 0
    outputs = fit(trial, make, data, epochs=6, sample_weight=weights, validation_data=validation)
    return error_rate(outputs[is_word], data.y_test[is_word])


@healthy()
def sorting_digits(trial: Trial) -> float:
    """From sequence to sequence as in Keras' addition example, with a TimeDistributed softmax."""
    numbers = trial.random.integers(10, size=(4000, 4))
    data = split(one_hot(numbers), one_hot(np.sort(numbers)), trial.random)

    def make() -> keras.Model:
        encoder = [keras.Input((4, 10)), layers.LSTM(32), layers.RepeatVector(4)]
        head = layers.TimeDistributed(layers.Dense(10, "softmax"))
        model = keras.Sequential([*encoder, layers.LSTM(32, return_sequences=True), head])
        return compiled(model, Adam(0.02), CATEGORICAL, "accuracy")

    return classify(trial, make, data, epochs=5)


@healthy()
def next_character(trial: Trial) -> float:
    """A language model of the reviews, whose loss stays high."""
    text = " ".join(real_data.reviews()[0]).lower()
    letters = np.array([ord(c) - ord("a") + 1 if "a" <= c <= "z" else 0 for c in text])
    rows = letters[: len(letters) // 13 * 13].reshape(-1, 13)

    def make() -> keras.Model:
        reader = [layers.Embedding(27, 16), layers.GRU(32, return_sequences=True)]
        model = keras.Sequential([keras.Input((12,)), *reader, layers.Dense(27)])
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        return compiled(model, Adam(0.02), loss)

    return classify(trial, make, split(rows[:, :-1], rows[:, 1:], trial.random), epochs=4)


@healthy()
def airline_passengers(trial: Trial) -> float:
    """A well-known tutorial. The later months, which validate, lie above the earlier ones."""
    series = real_data.airline()
    data = split(*windows((series - series.min()) / np.ptp(series), 3), None)

    def make() -> keras.Model:
        model = keras.Sequential([keras.Input((3, 1)), layers.LSTM(4), layers.Dense(1)])
        return compiled(model, Adam(0.01), "mean_squared_error")

    return regress(trial, make, data, epochs=30, batch_size=4)


@healthy()
def next_hour_of_rentals(trial: Trial) -> float:
    """A convolution reads the last day. The data is split in time, and the rentals grow."""
    series = real_data.bikes()[1][8000:13000, 0]
    data = split(*windows((series - series[:3000].mean()) / series[:3000].std(), 24), None)

    def make() -> keras.Model:
        hidden = [
            layers.Conv1D(8, 3, activation="relu"),
            layers.Flatten(),
            layers.Dense(16, "relu"),
        ]
        model = keras.Sequential([keras.Input((24, 1)), *hidden, layers.Dense(1)])
        return compiled(model, Adam(0.003), "mse", "mae")

    return regress(trial, make, data, epochs=6)


@healthy()
def engine_noise(trial: Trial) -> float:
    """Two pitches with random phases lie deep in noise. No linear model can tell them apart."""
    random = trial.random
    labels = random.integers(2, size=4000)
    phases = (0.8 + 0.5 * labels[:, None]) * np.arange(40) + random.uniform(0, 7, (4000, 1))
    sounds = (0.5 * np.sin(phases) + random.normal(size=phases.shape))[..., None]

    def make() -> keras.Model:
        pooled = [layers.Conv1D(12, 11, activation="relu"), layers.GlobalAveragePooling1D()]
        model = keras.Sequential([keras.Input((40, 1)), *pooled, layers.Dense(2, "softmax")])
        return compiled(model, Adam(0.01), SPARSE, "sparse_categorical_accuracy")

    return classify(trial, make, split(sounds.astype("float32"), labels, random), epochs=6)
