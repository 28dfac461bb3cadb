import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from normscope.data.batches import TrainingBatches, evaluation_batches
from normscope.data.holdout import held_out
from normscope.interface import Split

pytestmark = pytest.mark.plain


class Numbers(Split):
    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size

    def load(self, indices, seeds):
        return {"index": indices, "seed": seeds}


@given(st.integers(1, 40), st.integers(1, 50), st.integers(0, 9))
def test_every_epoch_holds_every_example_once(size, batch_size, seed):
    batches = TrainingBatches(Numbers(size), seed=seed, batch_size=batch_size)
    stream = np.concatenate([batches.at(step)[0]["index"] for step in range(1, size + 1)])
    assert (np.sort(stream.reshape(batch_size, size)) == np.arange(size)).all()


def test_a_batch_depends_on_seed_and_step_alone():
    def batch(seed, step, replicas=1):
        stream = TrainingBatches(
            Numbers(50), seed=seed, batch_size=50, replicas=replicas, local_replicas=range(replicas)
        )
        shards = stream.at(step).values()
        return [np.concatenate([s[key] for s in shards]).tolist() for key in ("index", "seed")]

    assert batch(0, 7) == batch(0, 7, replicas=5)
    for other in (batch(1, 7), batch(0, 8)):
        assert all(mine != theirs for mine, theirs in zip(batch(0, 7), other, strict=True))


@given(st.integers(1, 40), st.integers(1, 50))
def test_evaluation_reads_each_example_once_without_augmentation(size, batch_size):
    batches = [batch for _, batch in evaluation_batches(Numbers(size), batch_size)]
    assert np.concatenate([batch["index"] for batch in batches]).tolist() == list(range(size))
    assert all(batch["seed"] is None for batch in batches)


def test_holding_out_ignores_order_and_repeats_and_never_takes_everything():
    names = [f"image{number}" for number in range(50)]
    chosen = held_out(names, 0.2, "validation")
    assert len(chosen) == 10
    assert chosen == held_out(names[::-1] + names[:5], 0.2, "validation")
    assert [len(held_out(names[:count], 0.01, "test")) for count in (1, 2)] == [0, 1]
    assert not held_out(names, 0, "test")
