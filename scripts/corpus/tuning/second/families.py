"""Bugs in the configuration of normscope's own models."""

from corpus.program import Trial, bug

_SMALL = ("trainer.eval_batches=4", "trainer.batch_size=32", "schedule.warmup_steps=20")
_ROOMS = (
    "data.rooms=1200",
    "data.image_size=[32,32]",
    "model.backbone.widths=[8,16,24,32]",
    "model.backbone.depths=[1,1,1,1]",
)


@bug("learning_rate_high", only="train")
def vqa_rate_without_its_zeros(trial: Trial) -> float:
    """The rate is 0.3, where 0.003 was meant."""
    metrics = trial.train(
        "model=vqa_attention",
        *_SMALL,
        "data.image_size=[32,32]",
        "trainer.steps=200",
        "trainer.eval_every=100",
        f"optimizer.learning_rate={0.3 if trial.buggy else 0.003}",
    )
    return metrics["test/losses/total"]


@bug("regularization", only="train")
def penalty_from_decoupled_decay(trial: Trial) -> float:
    """AdamW's decay of 0.3 is given as the factor of an L2 term in the loss."""
    metrics = trial.train(
        "model=vqa_attention",
        *_SMALL,
        "data.image_size=[32,32]",
        "trainer.steps=200",
        "trainer.eval_every=100",
        "optimizer.learning_rate=0.003",
        f"optimizer.weight_decay_loss={0.3 if trial.buggy else 1e-5}",
    )
    return metrics["test/losses/total"] - metrics["test/losses/weight_decay"]


@bug("learning_rate_low", only="train")
def warm_up_longer_than_the_run(trial: Trial) -> float:
    """A run of 300 steps keeps a warm-up of 100,000."""
    metrics = trial.train(
        "model=taskonomy_feedforward",
        *_SMALL,
        *_ROOMS,
        "model.dropout=0.1",
        "trainer.steps=300",
        "trainer.eval_every=100",
        f"schedule.warmup_steps={100_000 if trial.buggy else 20}",
    )
    return metrics["test/angle_degrees"]
