"""A model that works with `fit` and `evaluate` gives the same numbers under `model=keras`."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import harness
import normscope
from generic import keras_examples
from generic.keras_examples import BATCH, CLASS_WEIGHTS, SIZES, examples
from harness import Run, assert_identical
from normscope.families.generic.entries import flattened

STEPS = 3
FOLDER = Path(__file__).parent
CASES = [
    ("tickets", "arrays"),
    ("recommender", "dataset"),
    ("tagger", "dataset"),
    ("sentiment", "table"),
    ("fraud", "dataset"),
    ("autoencoder", "arrays"),
    ("vae", "dataset"),
    ("transfer", "arrays"),
    ("segmenter", "arrays"),
    ("quantiles", "arrays"),
    ("distiller", "dataset"),
    ("soft_labels", "arrays"),
    ("heart", "table"),
]


def saved(name, kind, folder):
    """The settings of an example's data. A pipeline keeps its order; the others give one batch."""
    if kind == "dataset":
        own = ("data.factory=keras_examples.pipelines", f"data.arguments.name={name}")
        return ("data=dataset", *own, f"data.folder={FOLDER}", f"trainer.batch_size={BATCH}")
    whole = f"trainer.batch_size={SIZES['train']}"
    if kind == "arrays":
        arrays = {
            f"{role}_{split}.{key}".rstrip("."): values
            for split in SIZES
            for role, part in zip(("x", "y", "sample_weight"), examples(name, split), strict=False)
            for key, values in flattened(part).items()
        }
        np.savez(folder / "data.npz", **arrays)
        return ("data=arrays", f"data.root={folder}/data.npz", whole)
    tables = []
    for split in SIZES:
        x, y = (flattened(part) for part in examples(name, split))
        x, y = {k or "review": v for k, v in x.items()}, {k or "target": v for k, v in y.items()}
        tables.append(pd.DataFrame(x | y).assign(split=split))
    pd.concat(tables).to_csv(folder / "data.csv", index=False)
    return ("data=table", f"data.root={folder}/data.csv", f"data.target=[{','.join(y)}]", whole)


def settings_for(name, kind, folder):
    model = ("model=keras", "model.factory=keras_examples.make", f"model.arguments.name={name}")
    weights = (
        [f"loss.class_weights={list(CLASS_WEIGHTS[name].values())}"]
        if name in CLASS_WEIGHTS
        else []
    )
    length = (f"trainer.steps={STEPS}", "trainer.checkpoint_every=2", "trainer.log_every=1")
    return (*model, f"model.folder={FOLDER}", *saved(name, kind, folder), *weights, *length)


def as_batches(name, split, size):
    return tf.data.Dataset.from_tensor_slices(examples(name, split)).batch(size)


def fitted(name, kind):
    """Keras' own model after the same steps."""
    model = keras_examples.make(name)
    model.run_eagerly = True  # Sooner done than tracing.
    batches = as_batches(name, "train", BATCH if kind == "dataset" else SIZES["train"])
    model.fit(
        batches.repeat().take(STEPS), class_weight=CLASS_WEIGHTS.get(name), verbose=0, shuffle=False
    )
    return model


def assert_scored_as_by(model, name, metrics):
    """In one batch, since Keras' mean of masked batches depends on where they are cut."""
    scores = model.evaluate(as_batches(name, "test", SIZES["test"]), return_dict=True, verbose=0)
    own = {tag.removeprefix("test/").replace("/", "_"): value for tag, value in metrics.items()}
    own["loss"] = own["losses_total"]
    if name == "recommender":  # Its outputs have no names, so Keras calls them by their losses.
        own["mse_loss"], own["binary_crossentropy_loss"] = (
            own["output_0_loss"],
            own["output_1_loss"],
        )
    assert {key: own.get(key) for key in scores} == pytest.approx(scores, rel=1e-5, abs=1e-5)


def assert_losses_as_by(model, name, run):
    """Keras scores the last example alone. Penalties count only if the model makes its loss."""
    losses = harness.numbers(run.examples["loss"])
    assert len(losses) == SIZES["test"]
    last = as_batches(name, "test", 1).skip(SIZES["test"] - 1)
    expected = model.evaluate(last, return_dict=True, verbose=0)["loss"]
    penalties = 0 if name in ("vae", "distiller") else float(sum(model.losses))
    assert losses[-1] == pytest.approx(expected - penalties, rel=1e-4, abs=1e-5)


@pytest.mark.full
def test_replicas_and_accumulation_change_no_number(tmp_path):
    cases = {}
    for name, kind in (
        CASES[0],
        ("tagger", "dataset"),
        ("vae", "dataset"),
        ("distiller", "dataset"),
    ):
        (tmp_path / name).mkdir()
        cases[name] = (*settings_for(name, kind, tmp_path / name), "collections=none")
    cases["tagger"] += ("optimizer.accumulate=2",)
    for name, run in harness.train_all("cpu_mirrored", cases, tmp_path / "replicas").items():
        expected = fitted(name, dict(CASES)[name])
        assert_scored_as_by(expected, name, run.state["metrics"])
        assert_losses_as_by(expected, name, run)


def outputs_in(values):
    """The model's own outputs, in the order of their names, up to a last softmax or sigmoid."""
    return {
        k.rpartition("/")[0]: v for k, v in values.items() if k.endswith(("prediction", "logits"))
    }


@pytest.mark.parametrize(
    ("name", "kind"),
    [c if c[0] == "tickets" else pytest.param(*c, marks=pytest.mark.full) for c in CASES],
)
def test_it_trains_scores_resumes_predicts_and_exports_as_keras_does(
    name, kind, train, tmp_path, caplog
):
    run, expected = train(*settings_for(name, kind, tmp_path)), fitted(name, kind)
    assert_scored_as_by(expected, name, run.state["metrics"])
    assert_losses_as_by(expected, name, run)
    assert "holds a few of your examples" not in caplog.text
    model = normscope.load(run.path)
    for found, wanted in zip(model.model.weights, expected.weights, strict=True):
        np.testing.assert_allclose(found.numpy(), wanted.numpy(), atol=1e-5, err_msg=wanted.path)
    assert not [
        f
        for f in normscope.read(run.path).findings
        if f["cause"] in ("labels", "loss_function", "final_activation")
    ]

    killed = Run(shutil.copytree(run.path, tmp_path / "killed"))
    killed.rewind_to(2)
    assert_identical(harness.resume(killed), run)

    x = examples(name, "test")[0]
    inputs = flattened(x)
    if kind == "table":
        inputs = {key or "review": values for key, values in inputs.items()}
        pd.DataFrame(inputs).to_csv(path := tmp_path / "new.csv", index=False)
    else:
        np.savez(
            path := tmp_path / "new.npz", **{f"x.{k}".rstrip("."): v for k, v in inputs.items()}
        )
    predictions = model.predict(path, output=tmp_path / "predictions")
    found = outputs_in(
        {key: np.array([p.values[key] for p in predictions]) for key in predictions[0].values}
    )
    wanted = expected(tf.nest.map_structure(tf.constant, x), training=False)
    names = getattr(expected, "output_names", ["output_0", "output_1"])
    wanted = (
        wanted
        if isinstance(wanted, dict)
        else dict(zip(names, wanted, strict=True))
        if isinstance(wanted, list | tuple)
        else {"": wanted}
    )
    assert found.keys() == wanted.keys()
    for key, output in wanted.items():
        is_squashed = hasattr(output, "_keras_logits") and name != "autoencoder"
        own = tf.nn.softmax(found[key]).numpy() if is_squashed else found[key]
        np.testing.assert_allclose(own[..., -output.shape[-1] :], output, atol=1e-5)

    if kind == "arrays" and isinstance(x, dict):
        assert [p.fields["department/class"] for p in model.predict(x)] == [
            p.fields["department/class"] for p in predictions
        ]

    loaded = tf.saved_model.load(model.export(tmp_path / "saved"))
    specs = loaded.signatures["serving_default"].structured_input_signature[1]
    raw = {
        key: tf.constant(values.tolist(), spec.dtype)
        for (key, spec), (_, values) in zip(
            sorted(specs.items()), sorted(inputs.items()), strict=True
        )
    }
    for key, served in outputs_in(loaded.serve(**raw)).items():
        np.testing.assert_allclose(served, found[key], atol=1e-5)
