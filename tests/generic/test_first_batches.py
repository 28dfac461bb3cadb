"""What `train` learns of a task before its first step, against NumPy."""

import numpy as np
import pytest

import harness
from normscope.training.first_batches import FirstBatches

CODE = """
    def tagger():
        words = layers.Embedding(9, 4, mask_zero=True)
        return keras.Sequential([keras.Input([6], dtype="int32"), words, head()])

    def classifier():
        return keras.Sequential([keras.Input([6]), head()])

    def compiled():
        model = classifier()
        model.compile("adam", "sparse_categorical_crossentropy")
        return model

    def head():
        return layers.Dense(3, "softmax", name="head")
"""
RANDOM = np.random.default_rng(0)
SHARES = np.array([0.75, 0.125, 0.125])
LABELS = np.repeat([0, 1, 2], (512 * SHARES).astype(int))


def probed(own_code, factory, x, y, *settings):
    """One pass of the first batches holds the whole of training, and validation is sorted."""
    arrays = {"x_train": x, "y_train": y, "x_validation": x, "y_validation": y}
    arrays |= {"x_test": x[:8], "y_test": y[:8]}
    np.savez(own_code(CODE) / "data.npz", **arrays)
    job = harness.job(
        *("model=keras", f"model.factory=mine.{factory}", "data=arrays", "data.root=data.npz"),
        *("data.plain_split=true", "trainer.batch_size=64", *settings),
    )
    first = FirstBatches(job.step, job.batches)
    task = first.describe(job.data.splits["validation"], is_later=False)
    return task, first.scores(1, job.batches.at(1), {}), job.batches.at(1)[0]


def test_class_weights_count_for_the_constant_in_training_but_not_in_validation(own_code):
    x = RANDOM.normal(size=(512, 6)).astype("f")
    task, scores, batch = probed(own_code, "compiled", x, LABELS, "loss.class_weights=[1,6,6]")
    weights = np.array([1, 6, 6])[batch["label"]]  # They make the classes even.
    assert scores["losses_constant/total"] == pytest.approx(weights.mean() * np.log(3), rel=1e-3)
    term = task.terms["total"]
    assert term.validation_constant == pytest.approx(np.log(3), rel=1e-3)
    assert (term.commonest_share, term.validation_offset) == (0.75, 0)


def test_padding_does_not_count_and_a_softmax_that_is_gone_around_is_the_output(own_code):
    is_real = np.arange(6) < 2
    x, y = RANDOM.integers(1, 9, (512, 6)) * is_real, LABELS[:, None] * is_real
    task, _, _ = probed(own_code, "tagger", x, y)
    term = task.terms["total"]
    assert term.validation_constant == pytest.approx(-SHARES @ np.log(SHARES), rel=1e-3)
    assert (term.layer, term.functions, task.output_layers) == ("head", [], ["model", "head"])
    assert (term.commonest_share, task.inputs["input"].shape) == (0.75, [6])
