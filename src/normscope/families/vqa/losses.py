"""Losses on `answers` [batch, annotators] or `answer_words` [batch, steps]. Id 0 is padding."""

import math
from functools import partial

import tensorflow as tf

from normscope.families.vqa.scoring import SigmoidProbabilities
from normscope.interface import Loss, LossTerm, Scorer, Supervision, Tensor, Tensors
from normscope.measuring.context import context
from normscope.measuring.recorder import collect

_ANSWERS = Supervision("logits", "answers", "sparse", padding=0)
_ACTIVE_DIVERGENCE = 0.01


class AnnotatorCrossEntropy(Loss):
    """The mean cross-entropy over an example's answers. An example with none does not count."""

    supervision = _ANSWERS

    def __init__(self, *, label_smoothing: float) -> None:
        self._label_smoothing = label_smoothing

    def __call__(self, batch: Tensors, outputs: Tensors, training: bool) -> dict[str, LossTerm]:
        answers, log_probabilities = batch["answers"], tf.nn.log_softmax(outputs["logits"])
        chosen = tf.gather(log_probabilities, answers, batch_dims=1)
        costs = -chosen
        smoothing = self._label_smoothing
        if training and smoothing:
            # Unlike in Keras, the smoothing goes to the other classes only, and the target's own
            # entropy is taken off, so that a perfect prediction costs 0.
            other = smoothing / (log_probabilities.shape[-1] - 1)
            others = tf.reduce_sum(log_probabilities, axis=-1, keepdims=True) - chosen
            entropy = -(1 - smoothing) * math.log(1 - smoothing) - smoothing * math.log(other)
            costs = -(1 - smoothing) * chosen - other * others - entropy
        given = tf.cast(answers != 0, tf.float32)
        counts = tf.reduce_sum(given, axis=-1)
        means = tf.math.divide_no_nan(tf.reduce_sum(costs * given, axis=-1), counts)
        return {"cross_entropy": LossTerm(tf.reduce_sum(means), tf.reduce_sum(tf.sign(counts)))}


class SoftScoreCrossEntropy(Loss):
    """A sigmoid per answer, against the VQA accuracy that the answer would score."""

    supervision = _ANSWERS

    def __call__(self, batch: Tensors, outputs: Tensors, training: bool) -> dict[str, LossTerm]:
        logits = outputs["logits"]
        if not batch["answers"].shape[-1]:  # An unlabelled test set.
            return {"soft_scores": LossTerm(0.0, 0.0)}
        scores = soft_scores(batch["answers"], logits.shape[-1])
        costs = tf.nn.sigmoid_cross_entropy_with_logits(scores, logits)
        return {"soft_scores": LossTerm(tf.reduce_sum(costs), tf.shape(batch["answers"])[0])}

    def scorer(self) -> Scorer:
        return SigmoidProbabilities()


class SequenceLoss(Loss):
    """The mean cross-entropy over an answer's words and its end. Each answer counts once."""

    def __init__(self, *, label_smoothing: float = 0.0) -> None:
        self._label_smoothing = label_smoothing
        self.supervision = Supervision(
            "word_logits",
            "answer_words",
            "sparse",
            padding=0,
            terms=partial(self._words_term, smoothing=label_smoothing),
            validation_terms=self._words_term,
        )

    def __call__(self, batch: Tensors, outputs: Tensors, training: bool) -> dict[str, LossTerm]:
        return self._words_term(batch, outputs, self._label_smoothing if training else 0.0)

    def _words_term(
        self, batch: Tensors, outputs: Tensors, smoothing: float = 0.0
    ) -> dict[str, LossTerm]:
        weights = tf.cast(batch["answer_words"] != 0, tf.float32)
        means = sequence_losses(outputs["word_logits"], batch["answer_words"], weights, smoothing)
        return {"words": LossTerm(tf.reduce_sum(means), tf.reduce_sum(tf.reduce_max(weights, 1)))}


class VariationalSequenceLoss(SequenceLoss):
    """Adds the latent's divergence, per word. A dimension's first `free_nats` cost nothing."""

    compares_examples = True  # Since that limit is on the mean over the batch.

    def __init__(self, *, free_nats: float, weight: float, warmup_steps: int) -> None:
        super().__init__()
        self._free_nats, self._weight, self._warmup_steps = free_nats, weight, warmup_steps

    def __call__(self, batch: Tensors, outputs: Tensors, training: bool) -> dict[str, LossTerm]:
        lengths = tf.math.count_nonzero(batch["answer_words"], axis=1, dtype=tf.float32)
        means = tf.reduce_mean(outputs["divergences"], axis=0)
        active = tf.math.count_nonzero(means > _ACTIVE_DIVERGENCE, dtype=tf.float32)
        for name, value in {"kl": tf.reduce_sum(means), "active_dimensions": active}.items():
            collect("losses", f"latent/{name}", tf.fill(tf.shape(lengths), value))
        weight = self._weight
        if training and self._warmup_steps:
            weight *= tf.minimum(tf.cast(context().step, tf.float32) / self._warmup_steps, 1)
        each = tf.math.divide_no_nan(weight * self.objective(outputs["divergences"]), lengths)
        term = LossTerm(tf.reduce_sum(each), tf.reduce_sum(tf.sign(lengths)))
        return self._words_term(batch, outputs) | {"kl": term}

    def objective(self, divergences: Tensor) -> Tensor:
        return tf.reduce_sum(tf.maximum(tf.reduce_mean(divergences, axis=0), self._free_nats))


def sequence_losses(
    logits: Tensor, targets: Tensor, weights: Tensor, smoothing: float = 0.0
) -> Tensor:
    """[batch]: each sequence's weighted mean cross-entropy. `smoothing` goes to all words alike."""
    logarithms = tf.nn.log_softmax(logits)
    costs = -tf.gather(logarithms, targets, batch_dims=2)
    if smoothing:
        costs = (1 - smoothing) * costs - smoothing * tf.reduce_mean(logarithms, axis=-1)
    return tf.reduce_sum(weights * costs, axis=1) / (tf.reduce_sum(weights, axis=1) + 1e-12)


def soft_scores(answers: Tensor, num_classes: int) -> Tensor:
    """[batch, classes]: 0, 0.3, 0.6, 0.9 or 1 for ten annotators, and 0 or 1 for one."""
    annotators = answers.shape[-1]
    votes = tf.reduce_sum(tf.one_hot(tf.where(answers == 0, -1, answers), num_classes), axis=1)
    if annotators == 1:
        return votes
    # Leave out each annotator in turn: either one who gave this answer, or another.
    without_own = votes * tf.minimum((votes - 1) / 3, 1)
    without_other = (annotators - votes) * tf.minimum(votes / 3, 1)
    return (without_own + without_other) / annotators
