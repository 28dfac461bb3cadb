"""Bugs in the configs of normscope's own models."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import tensorflow as tf

from corpus.errors import FLOOR
from corpus.program import Trial, bug

BRIEF = ("trainer.batch_size=32", "trainer.eval_batches=8", "schedule.warmup_steps=20")


def answer_questions(trial: Trial, *overrides: str) -> float:
    small = ("model.hidden_dim=32", "model.filter_dim=64", "model.backbone.widths=[8,16,16]")
    length = ("trainer.steps=200", "trainer.eval_every=100")
    data = ("data.image_size=16", "data.shift=1")
    metrics = trial.train(
        "model=vqa_recurrent", "optimizer=adam", *BRIEF, *small, *length, *data, *overrides
    )
    return metrics.get("test/losses/total", float("nan"))


def write_patterns(trial: Trial, root: Path) -> None:
    """Each class is a coarse grey pattern, seen under changing light and noise."""
    random = trial.random
    for label in range(200):
        pattern = np.kron(random.normal(0, 25, (4, 4, 1)), np.ones((4, 4, 3)))
        folder = root / str(label)
        folder.mkdir()
        for index in range(6):
            light = random.uniform(70, 180, 3)
            pixels = (light + pattern + random.normal(0, 20, pattern.shape)).clip(0, 255)
            (folder / f"{index}.png").write_bytes(tf.io.encode_png(pixels.astype("uint8")).numpy())


@bug("learning_rate_high", only="train")
def vqa_rate_too_high(trial: Trial) -> float:
    """The rate is 0.3 instead of 0.003."""
    return answer_questions(trial, f"optimizer.learning_rate={0.3 if trial.buggy else 0.003}")


@bug("learning_rate_low", only="train")
def vqa_rate_too_low(trial: Trial) -> float:
    """The rate is 2e-6 instead of 2e-3."""
    return answer_questions(trial, f"optimizer.learning_rate={2e-6 if trial.buggy else 2e-3}")


@bug("regularization", only="train")
def siamese_decay_too_high(trial: Trial) -> float:
    """The weight decay is 10 instead of 1e-4."""
    with TemporaryDirectory() as root:
        write_patterns(trial, Path(root))
        metrics = trial.train(
            *("model=siamese", "data=image_folder", f"data.root={root}", "data.image_size=16"),
            *("model.backbone.widths=[8,16]", "model.backbone.depths=[1,1]"),
            *("model.hidden_dim=64", "model.representation_dim=8", "model.embedding_dim=16"),
            *("trainer.steps=200", "trainer.eval_every=100", *BRIEF, "trainer.eval_batches=null"),
            f"optimizer.weight_decay_loss={10 if trial.buggy else 1e-4}",
        )
    return FLOOR + 1 - metrics["test/one_shot_accuracy"]
