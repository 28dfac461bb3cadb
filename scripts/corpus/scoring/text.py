"""Healthy programs on text."""

import keras
import numpy as np
from keras import layers
from keras.optimizers import Adam, RMSprop

from corpus import real_data
from corpus.errors import error_rate
from corpus.program import Trial, healthy
from corpus.scoring import generated
from corpus.scoring.common import (
    BINARY,
    SPARSE,
    Positions,
    compiled,
    cosine,
    dense,
    fit,
    question_letters,
    stack,
    transformer_block,
)
from corpus.splits import split


@healthy()
def sentiment_from_strings(trial: Trial) -> float:
    """The model holds its own vocabulary, and averages the embeddings of a review's words."""
    data = split(*real_data.reviews(), trial.random)

    def make() -> keras.Model:
        words = layers.TextVectorization(500, output_sequence_length=24)
        words.adapt(data.x)
        embedding = layers.Embedding(500, 16, embeddings_regularizer=keras.regularizers.L2(3e-4))
        head = [layers.GlobalAveragePooling1D(), layers.Dropout(0.3), layers.Dense(1, "sigmoid")]
        model = stack(data, words, embedding, *head)
        return compiled(model, Adam(cosine(0.02, 228)), BINARY, metrics=["accuracy"])

    return error_rate(fit(trial, make, data, epochs=12), data.y_test)


@healthy()
def answers_from_words(trial: Trial) -> float:
    """A bag of words guesses the answer to a question about an unseen room."""
    data = split(*real_data.questions(), trial.random)
    bag = layers.TextVectorization(150, output_mode="multi_hot")
    bag.adapt(data.x)
    data = data.with_inputs(lambda texts: np.asarray(bag(texts), "float32"))

    def make() -> keras.Model:
        model = stack(data, *dense(32), layers.Dropout(0.5), layers.Dense(10, "softmax"))
        return compiled(model, Adam(0.005), SPARSE, metrics=["accuracy"])

    return error_rate(fit(trial, make, data, epochs=14), data.y_test)


@healthy()
def next_letter(trial: Trial) -> float:
    """A causal transformer predicts each next letter of real questions."""
    letters = question_letters(trial.random, 2400, 13)
    data = split(letters[:, :-1], letters[:, 1:], None)

    def make() -> keras.Model:
        inputs = keras.Input((12,), dtype="int32")
        x = transformer_block(Positions()(layers.Embedding(27, 24)(inputs)), causal=True)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        return compiled(keras.Model(inputs, layers.Dense(27)(x)), Adam(cosine(0.015, 360)), loss)

    return error_rate(fit(trial, make, data, epochs=8), data.y_test)


@healthy()
def masked_letters(trial: Trial) -> float:
    """A convolution fills in hidden letters, and only those positions have a weight."""
    random = trial.random
    letters = question_letters(random, 3000, 16)
    is_hidden = random.random(letters.shape) < 0.15
    data = split(np.where(is_hidden, 27, letters), letters, None)
    weights = data.with_inputs(lambda x: (x == 27).astype("float32"))

    def make() -> keras.Model:
        body = [layers.Embedding(28, 12), layers.Conv1D(32, 5, padding="same", activation="relu")]
        model = stack(data, *body, layers.Dropout(0.1), layers.Dense(27, "softmax"))
        return compiled(model, Adam(cosine(0.02, 456)), SPARSE, weighted_metrics=["accuracy"])

    validation = (*data.validation, weights.x_validation)
    outputs = fit(trial, make, data, epochs=8, sample_weight=weights.x, validation_data=validation)
    return error_rate(outputs[data.x_test == 27], data.y_test[data.x_test == 27])


@healthy()
def masked_lstm(trial: Trial) -> float:
    """An LSTM reads padded sentences under a mask."""
    data = split(*generated.opinions(trial.random, 3000), trial.random)

    def make() -> keras.Model:
        body = [layers.Embedding(60, 8, mask_zero=True), layers.LSTM(12)]
        model = stack(data, *body, layers.Dense(1, "sigmoid"))
        return compiled(model, Adam(0.012), BINARY, metrics=["accuracy"])

    return error_rate(fit(trial, make, data, epochs=8, batch_size=64), data.y_test)


@healthy()
def entity_tags(trial: Trial) -> float:
    """Each word's tag depends on the word before it, and the loss ignores the padding."""
    random = trial.random
    words, _ = generated.opinions(random)
    before = np.pad(words, [(0, 0), (1, 0)])[:, :-1]
    tags = np.where(words > 40, 1 + words % 2 + 2 * (before > 40), 0)
    tags = np.where(random.random(tags.shape) < 0.03, random.integers(5, size=tags.shape), tags)
    data = split(words, np.where(words > 0, tags, -1), random)

    def make() -> keras.Model:
        body = [layers.Embedding(60, 16), layers.Conv1D(24, 3, padding="same", activation="relu")]
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-1)
        return compiled(stack(data, *body, layers.Dense(5)), Adam(0.005), loss)

    outputs = fit(trial, make, data, epochs=8)
    return error_rate(outputs[data.y_test >= 0], data.y_test[data.y_test >= 0])


@healthy()
def sorted_digits(trial: Trial) -> float:
    """An encoder and a decoder sort four digits."""
    digits = trial.random.integers(6, size=(2000, 4))
    data = split(digits, np.sort(digits), None)

    def make() -> keras.Model:
        encoder = [layers.Embedding(6, 12), layers.GRU(32, unroll=True), layers.RepeatVector(4)]
        decoder = [
            layers.SimpleRNN(32, return_sequences=True, unroll=True),
            layers.Dense(6, "softmax"),
        ]
        return compiled(stack(data, *encoder, *decoder), Adam(0.008, global_clipnorm=1.0), SPARSE)

    return error_rate(fit(trial, make, data, epochs=10), data.y_test)


@healthy()
def subjects_of_abstracts(trial: Trial) -> float:
    """A sigmoid for each of six labels, of which a text may have several."""
    data = split(*generated.abstracts(trial.random), trial.random)

    def make() -> keras.Model:
        model = stack(data, *dense(64, 32), layers.Dense(6, "sigmoid"))
        return compiled(model, RMSprop(), BINARY, metrics=["binary_accuracy"])

    return error_rate(fit(trial, make, data, epochs=15)[..., None], data.y_test)
