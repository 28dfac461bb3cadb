"""One model, trained by `train` and by a watched `fit` from the same weights and batches."""

import importlib
import json

import keras
import numpy as np
import pytest

import harness
import normscope
from harness import Run

STEPS, BATCH_SIZE, EVERY, RATE = 36, 64, 3, 0.03
CODE = """
    def make(flaw):
        roots = {"forward": tf.sqrt, "backward": lambda x: tf.sqrt(tf.square(x - x)) + x}
        return keras.Sequential([
            keras.Input([4]),
            layers.Dense(8, "tanh", kernel_regularizer=keras.regularizers.L2(1e-3), name="first"),
            layers.BatchNormalization(momentum=0.5, name="norm"),
            layers.Lambda(roots.get(flaw, lambda x: 2 * x), output_shape=(8,), name="own"),
            layers.Dense(8, "relu", name="second"),
            layers.Dense(1, "sigmoid" if flaw == "sigmoid" else None, name="head"),
        ])
"""

# The tags that only one of the two can know, by their beginnings.
ONLY_IN_TRAIN = (
    "test/",  # `fit` has no test split.
    "eval/",  # Keras owns the validation pass, and tells a callback only the compiled metrics.
)
ONLY_IN_WATCH = (
    "epoch/",  # Keras' running means. `train` has no epochs to average over.
    "backward_fault/",  # `train` takes the step again instead, and keeps the place in faults/.
)
# `train` fits the best constant to the first 512 examples before it starts. `watch` can fit it only
# to those that have passed, so the two have seen the same examples at just this step.
CONSTANT, SAME_EXAMPLES_AT = "losses_constant/total", 512 // BATCH_SIZE + 1


def as_train_names_it(text):
    """`train` scores a loss's terms together as `total`, and `watch` each Keras loss by name."""
    for collection in ("losses_sampled", "losses_constant"):
        text = text.replace(f"{collection}/mean_squared_error", f"{collection}/total")
    return text


@pytest.fixture
def both_ways(own_code, train, tmp_path):
    def run(flaw, exit_code=0):
        x = np.random.default_rng(0).normal(size=(800, 4)).astype("f")
        np.savez(own_code(CODE) / "data.npz", x_train=x, y_train=x @ [1.0, -2.0, 0.5, 0.0])
        settings = (
            *("model=keras", "model.factory=mine.make", f"model.arguments.flaw={flaw}"),
            *("data=arrays", "data.root=data.npz", "schedule=constant", "logger.samples=0"),
            "data.plain_split=true",
            *("optimizer=sgd", f"optimizer.learning_rate={RATE}", "optimizer.clip_global_norm=1"),
            *(f"trainer.steps={STEPS}", f"trainer.batch_size={BATCH_SIZE}"),
            *(f"trainer.log_every={EVERY}", f"trainer.eval_every={STEPS}"),
        )
        trained, job = train(*settings, exit_code=exit_code), harness.job(*settings)

        model = importlib.import_module("mine").make(flaw)
        model.set_weights(job.network.model.get_weights())
        optimizer = keras.optimizers.SGD(RATE, momentum=0.9, global_clipnorm=1.0)
        model.compile(optimizer, keras.losses.MeanSquaredError(), jit_compile=False)
        batches = [job.batches.at(step)[0] for step in range(1, trained.state["step"] + 1)]
        validation = job.data.splits["validation"]
        held_out = validation.load(np.arange(len(validation)), None)
        model.fit(
            *(np.concatenate([batch[key] for batch in batches]) for key in ("input", "vector")),
            batch_size=BATCH_SIZE,
            shuffle=False,
            verbose=0,
            validation_data=None if exit_code else (held_out["input"], held_out["vector"]),
            callbacks=[normscope.watch(model, tmp_path / "watched", every=EVERY, logger="local")],
        )
        return trained, Run(tmp_path / "watched")

    return run


def curves(run, last):
    found = {tag: {s: v for s, v in run.curve(tag).items() if s <= last} for tag in run.tags}
    return {as_train_names_it(tag): curve for tag, curve in found.items() if curve}


def findings(run, *keys):
    found = json.loads(as_train_names_it((run.path / "diagnosis.json").read_text()))
    return [tuple(finding[key] for key in keys) for finding in found]


def assert_the_same_logs(trained, watched, last=STEPS):
    ours, theirs = curves(trained, last), curves(watched, last)
    assert not [tag for tag in ours.keys() - theirs.keys() if not tag.startswith(ONLY_IN_TRAIN)]
    assert not [tag for tag in theirs.keys() - ours.keys() if not tag.startswith(ONLY_IN_WATCH)]
    for tag in ours.keys() & theirs.keys():
        assert ours[tag].keys() == theirs[tag].keys(), tag
        for step, value in ours[tag].items():
            if tag != CONSTANT or step == SAME_EXAMPLES_AT:
                assert theirs[tag][step] == pytest.approx(value, 1e-4, nan_ok=True), (tag, step)
    assert trained.state["status"] == watched.state["status"]
    orders = [json.loads((run.path / "layers.json").read_text()) for run in (trained, watched)]
    assert orders[0] == orders[1]


def test_a_healthy_model_has_the_same_tags_and_values_and_no_finding(both_ways):
    trained, watched = both_ways("none")
    assert_the_same_logs(trained, watched)
    assert SAME_EXAMPLES_AT in trained.curve(CONSTANT)
    assert {"eval/losses/total", "norms/input", "saturation/first"} <= watched.tags
    assert findings(trained, "message") == findings(watched, "message") == []


def test_a_wrong_last_activation_gets_the_same_findings(both_ways):
    trained, watched = both_ways("sigmoid")
    assert_the_same_logs(trained, watched)
    # The advice differs, since it names config keys for one and Keras' arguments for the other.
    keys = ("kind", "step", "where", "cause", "primary", "tag", "evidence")
    assert findings(trained, *keys) == findings(watched, *keys)
    assert findings(trained, *keys)[0][:4] == ("unreachable_targets", 1, "head", "final_activation")


@pytest.mark.parametrize("phase", ["backward", pytest.param("forward", marks=pytest.mark.full)])
def test_a_non_finite_value_gets_the_same_place(phase, both_ways):
    trained, watched = both_ways(phase, exit_code=3)
    assert_the_same_logs(trained, watched, last=1)  # After a fault, only `fit` goes on.
    # The evidence differs, since only `train` can take the step again and count the values.
    keys = ("kind", "step", "phase", "where", "cause", "advice")
    assert findings(trained, *keys) == findings(watched, *keys)
    assert findings(trained, *keys)[0][:5] == ("non_finite", 1, phase, "own", "numerics")
