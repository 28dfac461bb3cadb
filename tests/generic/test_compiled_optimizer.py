"""The optimizer of `model.compile` is the default, and trains as Keras' `fit` does."""

import shutil

import keras
import numpy as np
import pytest
import yaml

import harness
from harness import Run, assert_identical
from normscope import UserError
from normscope.config.trust import foreign_code
from normscope.runs.directory import RunDirectory
from normscope.training.job import Job

MINE = (
    *("model=keras", "model.factory=mine.make", "data=arrays", "data.root=d.npz"),
    *("trainer.batch_size=8", "trainer.steps=6", "trainer.log_every=1", "collections=none"),
)
CODE = """
from keras import optimizers
from keras.optimizers import schedules

class Warm(schedules.LearningRateSchedule):
    "Starts at 0, and has no get_config."
    def __call__(self, step):
        return 0.05 * tf.minimum(tf.cast(step, "float32") / 3, 1.0)

class Signs(optimizers.Optimizer):
    "Has no get_config either."
    def __init__(self, learning_rate, gain=1.0, **kwargs):
        super().__init__(learning_rate, **kwargs)
        self.gain = gain

    def update_step(self, gradient, variable, learning_rate):
        self.assign_sub(variable, learning_rate * self.gain * tf.tanh(gradient))

class Net(keras.Model):
    def __init__(self, dtype=None):
        super().__init__(dtype=dtype)
        short = keras.constraints.MaxNorm(0.8)
        self.hidden = layers.Dense(4, "tanh", kernel_constraint=short, dtype=dtype, name="hidden")
        self.head = layers.Dense(1, bias_initializer="ones", name="head")
        self.table = layers.Embedding(4, 3, name="table")
        self.unused = self.add_weight(shape=(2, 2), initializer="ones", name="unused")

    def call(self, x):
        ids = tf.cast(x[:, 0] > 0, "int32") + tf.cast(x[:, 1] > 0, "int32")  # They repeat.
        return self.head(self.hidden(x + tf.cast(self.table(ids), x.dtype)))

def sparing(optimizer, model):
    optimizer.exclude_from_weight_decay(var_list=[model.hidden.kernel], var_names=["nothing"])
    return optimizer

def make(input_shape):
    model = Net({dtype!r})
    model(np.zeros((1, *input_shape), "f"))
    if optimizer := {optimizer}:
        model.compile(optimizer, "mse")
        for _ in range({earlier_steps}):  # As if it had been saved after some training.
            optimizer.apply([tf.ones(w.shape) for w in model.weights], model.weights)
    return model
"""
SGD = "optimizers.SGD(schedules.ExponentialDecay(0.05, 2, 0.5), 0.9, global_clipnorm=0.3)"


@pytest.fixture
def compiled_with(own_code):
    def write(optimizer, dtype=None, earlier_steps=0):
        folder = own_code(
            CODE.format(optimizer=optimizer, dtype=dtype, earlier_steps=earlier_steps)
        )
        x = np.random.default_rng(0).normal(size=(60, 3)).astype("f")
        np.savez(folder / "d.npz", x_train=x, y_train=np.sin(x).sum(axis=1, keepdims=True))

    return write


def fitted(job, steps=6):
    """The weights of `fit` on the job's batches from the job's weights, and each step's rate."""
    import mine

    model = mine.make((3,))
    model.set_weights(job.network.model.get_weights())
    batches = [job.batches.at(step)[0] for step in range(1, steps + 1)]
    x, y = (np.concatenate([batch[key] for batch in batches]) for key in ("input", "vector"))
    rates = []
    note = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda batch, logs: rates.append(float(model.optimizer.learning_rate))
    )
    model.fit(x, y, batch_size=8, shuffle=False, verbose=0, callbacks=[note])
    return {weight.path.split("/", 1)[1]: weight.numpy() for weight in model.weights}, rates


def assert_trains_like_fit(job, tolerance=1e-5):
    weights, rates = fitted(job)
    logged = []
    for step in range(1, 7):
        result = job.step(job.batches.at(step), step, job._learning_rate(step), recording=True)
        logged.append(result.summary.scalars["optimizer/learning_rate"])
    np.testing.assert_allclose(logged, rates, rtol=1e-6)
    for name, weight in (job.step.updater.averages or job.network.weights).items():
        np.testing.assert_allclose(weight.numpy(), weights[name], atol=tolerance, err_msg=name)


@pytest.mark.filterwarnings("ignore:Gradients do not exist")
@pytest.mark.parametrize(
    ("optimizer", "earlier_steps"),
    [
        (
            "sparing(optimizers.AdamW(schedules.CosineDecay(0.0, 3, 0.1, warmup_target=0.05, "
            "warmup_steps=2), 0.5, clipvalue=0.1), model)",
            1,
        ),
        (
            "Signs(Warm(), 3.0, clipnorm=0.2, gradient_accumulation_steps=2, use_ema=True, "
            "ema_momentum=0.6, ema_overwrite_frequency=2)",
            0,
        ),
    ],
    ids=["of_keras", "own"],
)
def test_weights_and_rates_are_those_of_fit(compiled_with, optimizer, earlier_steps):
    compiled_with(optimizer, earlier_steps=earlier_steps)
    job = harness.job(*MINE)
    assert foreign_code([job.config.optimizer.component, job.config.schedule]) == []
    assert_trains_like_fit(job)


@pytest.mark.filterwarnings("ignore:Gradients do not exist")
def test_a_model_in_float16_skips_the_steps_that_fit_skips(compiled_with):
    compiled_with(f"optimizers.LossScaleOptimizer({SGD}, 2.0**18)", "mixed_float16")
    job = harness.job(*MINE)
    assert_trains_like_fit(job, tolerance=1e-4)
    assert 0 < job.step.updater.skipped_steps.numpy() < 6


@pytest.fixture
def adopted(compiled_with, monkeypatch):
    """The config that a job comes to, without the rest of the job."""

    class AdoptedError(Exception):
        pass

    def stop(*_):
        raise AdoptedError

    def adopt(optimizer, *overrides, **options):
        compiled_with(optimizer, **options)
        config = harness.compose(*MINE, *overrides)
        with monkeypatch.context() as patch, pytest.raises(AdoptedError):
            patch.setattr("normscope.training.job.TrainStep", stop)
            Job(config, None)
        dump = config.model_dump()
        return {
            f"{g}.{k}": v for g in ("optimizer", "schedule", "choices") for k, v in dump[g].items()
        }

    return adopt


COMPILED = {
    "optimizer._target_": "keras.optimizers.SGD",
    "optimizer.learning_rate": 0.05,
    "optimizer.momentum": 0.9,
    "optimizer.clip_global_norm": 0.3,
    "schedule.decay_steps": 2,
    "schedule.peak_rate": 0.05,
    "choices.optimizer": "compiled",
    "choices.schedule": "compiled",
}


@pytest.mark.parametrize(
    ("overrides", "changed"),
    [
        (
            "optimizer.learning_rate=0.1 optimizer.momentum=0 optimizer.clip_global_norm=null "
            "schedule.decay_steps=7 schedule.warmup_steps=0",
            {"optimizer.learning_rate": 0.1, "optimizer.momentum": 0.0}
            | {"optimizer.clip_global_norm": None, "schedule.decay_steps": 7},
        ),
        (
            "optimizer=adam",
            {"optimizer._target_": "keras.optimizers.Adam", "optimizer.learning_rate": 0.002}
            | {"optimizer.momentum": None, "choices.optimizer": "adam"},
        ),
        (
            "schedule=cosine",
            {
                "schedule.decay_steps": None,
                "schedule.peak_rate": None,
                "choices.schedule": "cosine",
            },
        ),
    ],
)
def test_an_override_replaces_just_what_it_names(adopted, overrides, changed):
    found = adopted(SGD, *overrides.split())
    assert {key: found.get(key) for key in COMPILED} == COMPILED | changed


def test_a_warm_up_is_added_to_a_constant_rate_without_a_decay(adopted):
    found = adopted("'adam'", "schedule.warmup_steps=5")
    assert (found["schedule.warmup_steps"], found["schedule.final_factor"]) == (5, 1.0)
    assert (found["optimizer.learning_rate"], found["optimizer.epsilon"]) == (0.001, 1e-7)


def test_a_saved_schedule_that_has_ended_starts_afresh(adopted):
    found = adopted("optimizers.SGD(schedules.PolynomialDecay(0.1, 2, 0.0))", earlier_steps=2)
    assert found["optimizer.earlier_steps"] == 0


def test_a_model_that_is_not_compiled_keeps_adam_and_cosine(adopted):
    found = adopted(None)
    assert (found["choices.optimizer"], found["choices.schedule"]) == ("adam", "cosine")
    assert (found["optimizer.epsilon"], found["schedule.warmup_steps"]) == (1e-8, 100)
    assert not found["optimizer.like_fit"]


@pytest.mark.parametrize(
    ("optimizer", "override", "message"),
    [
        (SGD, "optimizer.beta_1=0.5", r"beta_1 is set.*SGD, whose keys are: momentum.*=adam"),
        (None, "optimizer.momentum=0.5", "optimizer.momentum is not a config key"),
        (
            "optimizers.MultiOptimizer(optimizers.OptimizerMap(optimizers.SGD()))",
            "seed=0",
            "groups",
        ),
    ],
    ids=["another_class", "not_compiled", "several"],
)
def test_what_cannot_be_done_is_refused(compiled_with, optimizer, override, message):
    compiled_with(optimizer)
    with pytest.raises(UserError, match=message):
        harness.job(*MINE, override)


def test_a_run_that_died_early_restarts_and_resumes_bit_for_bit(compiled_with, tmp_path, capsys):
    compiled_with("optimizers.Nadam(Warm(), gradient_accumulation_steps=2)")
    first = (*MINE, "optimizer.beta_1=0.5", "trainer.checkpoint_every=3")
    config = harness.compose(*first).model_dump()
    with RunDirectory.create(tmp_path / "run", config, overrides=list(first)):
        run = Run(tmp_path / "run")
    harness.resume(run, *first, "optimizer.learning_rate=0.1", "--trust")
    assert "From model.compile: the optimizer Nadam, the schedule Warm" in capsys.readouterr().out
    stored = yaml.safe_load((run.path / "config.yaml").read_text())
    assert stored["optimizer"]["beta_1"] == 0.5
    rates = list(run.curve("optimizer/learning_rate").values())
    np.testing.assert_allclose(rates, [0, 0.1 / 3, 0.2 / 3, 0.1, 0.1, 0.1], rtol=1e-6)

    killed = Run(shutil.copytree(run.path, tmp_path / "killed"))
    killed.rewind_to(3)  # Between two updates.
    assert_identical(harness.resume(killed, *first, "--trust"), run)
