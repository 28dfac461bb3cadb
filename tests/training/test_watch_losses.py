"""Losses that are the user's own code: what `watch` recognises of them, and what they declare."""

import json
from contextlib import nullcontext
from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, losses, ops

import normscope
from harness import Run
from normscope.commands import diagnose
from normscope.errors import UserError
from normscope.measuring.output_tracker import Output
from normscope.runs.directory import RunDirectory
from normscope.runs.skipped_checks import skipped_checks
from normscope.runs.task import stored_task
from normscope.watching.declaration import declaration_of
from normscope.watching.op_history import OpHistory
from normscope.watching.recognition import OP_TYPES, Plausibility, Recogniser

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(16, 4)).astype("float32")
AMOUNTS, FLAGS = X[:, 0], (X[:, :1] > 0).astype("float32")
LABELS = RANDOM.integers(0, 3, (16, 5))
sparse = tf.nn.sparse_softmax_cross_entropy_with_logits
mean, one_hot = tf.reduce_mean, partial(tf.one_hot, depth=3)


def masked(labels, logits):
    real = tf.cast(labels != 0, "float32")
    return tf.reduce_sum(sparse(labels, logits) * real) / tf.reduce_sum(real)


def recurrence(targets, state):
    for _ in range(60):
        state = state + 0.01 * state
    return mean(state)


def summands_of(function, targets, activation="linear"):
    """Of a loss on made-up outputs, beside its value."""
    shape = (16, 5, 3) if targets is LABELS else (16, 1)
    history = OpHistory(lambda: False, lambda note: note, OP_TYPES)
    logits = tf.Variable(RANDOM.normal(size=shape), dtype="float32")
    with tf.GradientTape():
        outputs = keras.activations.get(activation)(logits + 0)
        history.add_pass([Output(outputs, "head", ())])
        try:
            loss = function(tf.constant(targets), outputs)
        finally:
            history.pause()
    return Recogniser(history, {}).summands(loss), float(loss)


@pytest.mark.parametrize(
    ("function", "targets", "activation"),
    [
        (lambda y, out: mean((out[:, 0] - y) ** 2), AMOUNTS, "linear"),
        (lambda y, out: ops.mean(ops.abs(y - ops.squeeze(out))), AMOUNTS, "linear"),
        (lambda y, out: mean(tf.math.squared_difference(y, out)), AMOUNTS, "linear"),
        (lambda y, out: mean(losses.mean_squared_error(y, out)), AMOUNTS, "linear"),
        (lambda y, out: mean(losses.huber(y, out, delta=0.5)), AMOUNTS, "linear"),
        (lambda y, out: mean(tf.nn.sigmoid_cross_entropy_with_logits(y, out)), FLAGS, "sigmoid"),
        (lambda y, out: mean(losses.binary_crossentropy(y, out)), FLAGS, "sigmoid"),
        (lambda y, out: mean(losses.binary_crossentropy(y, out)), FLAGS, "linear"),
        (lambda y, out: mean(sparse(y, tf.nn.softmax(out))), LABELS, "linear"),
        (masked, LABELS, "relu"),
        (lambda y, out: mean(losses.sparse_categorical_crossentropy(y, out)), LABELS, "softmax"),
        (lambda y, out: mean(losses.sparse_categorical_crossentropy(y, out)), LABELS, "linear"),
        (lambda y, out: mean(losses.categorical_crossentropy(one_hot(y), out)), LABELS, "tanh"),
        (lambda y, out: mean(ops.categorical_crossentropy(one_hot(y), out, True)), LABELS, "relu"),
        (lambda y, out: -mean(ops.sum(one_hot(y) * ops.log_softmax(out), -1)), LABELS, "linear"),
    ],
)
def test_a_recognised_loss_gives_the_value_of_the_users_code(function, targets, activation):
    (summand,), expected = summands_of(function, targets, activation)
    loss, output, tensors, *_ = summand.comparison
    assert len(output.tensor) == len(tensors["targets"]) == 16
    found = loss(tensors["targets"], output.tensor, tensors.get("weights"))
    assert float(found) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("function", "targets"),
    [
        (lambda y, out: mean((out - out[::-1]) ** 2), AMOUNTS),
        (lambda y, out: mean((out - tf.stop_gradient(out[::-1])) ** 2), AMOUNTS),
        (lambda y, out: mean((out - tf.Variable(y[:, None]) * 1) ** 2), AMOUNTS),
        (lambda y, out: mean((out - 1) ** 2), AMOUNTS),
        (lambda y, out: mean(tf.exp(-((out[:, 0] - y) ** 2))), AMOUNTS),
        (lambda y, out: (mean(abs(out - y)), mean(out**2))[1], FLAGS),
        (lambda y, out: -mean(sparse(y, out)), LABELS),
        (lambda y, out: mean(sparse(y, out / 0.1)), LABELS),
        (recurrence, AMOUNTS),
    ],
)
def test_what_only_resembles_a_usual_loss_is_not_taken_for_one(function, targets):
    assert not any(summand.comparison for summand in summands_of(function, targets)[0])


def test_constants_are_no_targets_and_rewards_are_no_weights():
    labels, is_plausible = LABELS[:, 0], Plausibility(needs_shares=False)
    assert not is_plausible(np.ones(16), None)
    assert is_plausible(labels, np.array([0, 1, 5.0])[labels])
    assert not is_plausible(labels, abs(AMOUNTS))
    assert not Plausibility(needs_shares=True)(np.eye(3)[labels] * abs(X[:, :1]), None)


def dense(width, name):
    return keras.Sequential([keras.Input([4]), layers.Dense(width, name="dense")], name=name)


def descend(optimizer, tape, loss, model):
    optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)


@pytest.mark.parametrize("declares", [False, True])
def test_the_terms_of_a_plain_sum_get_curves_and_the_one_with_targets_is_checked(
    declares, tmp_path
):
    model, optimizer = keras.Model(), keras.optimizers.SGD(0.0)
    model.encoder, model.decoder = dense(4, "encoder"), dense(1, "decoder")

    def squared(targets, outputs):
        return (targets - outputs) ** 2

    def step():
        with tf.GradientTape() as tape:
            code = model.encoder(X)
            outputs, penalty = model.decoder(code), mean(code**2)
            loss = mean(squared(AMOUNTS, outputs)) + 3 * penalty
        descend(optimizer, tape, loss, model)
        if declares:
            watcher.declare({"price": outputs}, AMOUNTS, squared, terms={"kl": penalty})

    with normscope.watch(model, tmp_path, optimizer=optimizer, logger="local") as watcher:
        (tf.function(step) if declares else step)()
        watcher.step()
    code, row = np.asarray(model.encoder(X)), Run(tmp_path).rows[0]
    error, penalty = np.mean((AMOUNTS - np.asarray(model.decoder(code))) ** 2), np.mean(code**2)
    expected = {"total": error + 3 * penalty, "mean_squared_error": error}
    expected |= {"kl": penalty} if declares else {"term_on_encoder": 3 * penalty}
    curves = {tag[7:]: value for tag, value in row.items() if tag.startswith("losses/")}
    assert curves == pytest.approx(expected, rel=1e-5)
    ((name, term),) = stored_task(RunDirectory(tmp_path)).terms.items()
    assert (name, term.layer) == ("price" if declares else "mean_squared_error", "decoder/dense")
    assert [found["kind"] for found in watcher.findings] == ["shapes_broadcast"]
    assert skipped_checks(RunDirectory(tmp_path)) is None


@pytest.mark.parametrize("is_linked", [True, False])
def test_another_networks_loss_is_logged_only_if_it_is_an_opponent(is_linked, tmp_path, capsys):
    generator, other = dense(4, "generator"), dense(1, "other")
    optimizer = keras.optimizers.SGD(0.0)
    with normscope.watch(generator, tmp_path, optimizer=optimizer, logger="local") as watcher:
        with tf.GradientTape() as tape:
            other_loss = mean(other(X) ** 2)
        tape.gradient(other_loss, other.trainable_weights)
        with tf.GradientTape() as tape:
            loss = mean(tf.exp(other(generator(X)) if is_linked else generator(X)))
        descend(optimizer, tape, loss, generator)
        watcher.step(None if is_linked else {"size": 2.0})
    row, task = Run(tmp_path).rows[0], stored_task(RunDirectory(tmp_path))
    curves = {tag[7:]: value for tag, value in row.items() if tag.startswith("losses/")}
    players = {
        "dense": float(loss),
        "opponent": float(other_loss),
        "total": float(loss + other_loss),
    }
    assert curves == pytest.approx(players if is_linked else {"size": 2, "total": float(loss)})
    assert task.has_players == is_linked
    assert json.loads((tmp_path / "diagnosis.json").read_text()) == []
    assert capsys.readouterr().out.count("watcher.declare(") == (not is_linked)
    diagnose.main([str(tmp_path)])
    assert capsys.readouterr().out.count("watcher.declare(") == (not is_linked)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, LABELS, sparse, AMOUNTS, {"kl": 1.0}), None),
        ((X, None, None, None, None), "got no targets"),
        ((LABELS, X, None, None, None), "The outputs come first"),
        ((X, LABELS[:3], None, None, None), "for 16 examples, but targets for 3"),
        (([X, X], [X, X], None, None, None), "Several outputs go in a dict"),
        (({"a": X}, {"b": X}, None, None, None), r"output a, but targets for \['b'\]"),
        ((X, X, np.float32(0.3), None, None), "Its value goes in terms"),
        ((X, X, losses.Huber, None, None), "the class Huber"),
        ((None, None, None, None, {"kl": sparse}), "for the term kl"),
    ],
)
def test_a_wrong_declaration_is_refused_with_what_was_wanted(arguments, message):
    with pytest.raises(UserError, match=message) if message else nullcontext():
        declaration_of(*arguments)


class Attending(keras.Model):
    """It returns its weights too, and pools with a softmax that has no axis of queries."""

    def __init__(self):
        super().__init__()
        self.pool = layers.Lambda(lambda x: tf.nn.softmax(x[..., 0])[..., None] * x, name="pool")

    def call(self, x):
        weights = ops.softmax(tf.matmul(x, x, transpose_b=True))
        return weights @ x, weights, self.pool(x)


def test_attention_that_is_written_by_hand_is_measured(tmp_path):
    model, x = Attending(), X.reshape(4, 4, 4)
    with normscope.watch(model, tmp_path, logger="local") as watcher:
        with tf.GradientTape():
            model(x)
        watcher.step(1.0)
    row = Run(tmp_path).rows[0]
    assert row["attention_logit_max/model"] == pytest.approx(abs(x @ x.swapaxes(1, 2)).max())
    assert row["attention_logit_max/pool"] == pytest.approx(abs(x[..., 0]).max())
