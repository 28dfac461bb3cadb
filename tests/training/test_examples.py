"""From a finding to the data: planted examples are named, with the losses that they have."""

import csv
import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import normscope
from harness import tiered, train, trained
from normscope.commands import diagnose
from normscope.errors import UserError
from normscope.interface import LossTerm
from normscope.measuring.example_losses import ExampleLosses
from normscope.measuring.spikes import Jump
from normscope.runs.directory import RunDirectory
from normscope.runs.examples import stored_examples
from normscope.watching.fit_rows import FitRows

ARRAYS = ("model=keras", "data=arrays", "trainer.batch_size=16", "logger.samples=0")


def findings_of(folder):
    return {found["kind"]: found for found in json.loads((folder / "diagnosis.json").read_text())}


def names_in(found):
    return [example["name"] for example in found["examples"]]


def highest_losses(folder):
    with (folder / "highest_losses.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def listed(capsys, folder, *arguments):
    capsys.readouterr()
    assert diagnose.main([str(folder), "--json", *map(str, arguments)]) == 0
    return json.loads(capsys.readouterr().out)


def blobs(count=600, wrong=30):
    """Three classes that lie far apart. The first labels are wrong."""
    random = np.random.default_rng(0)
    y = random.integers(3, size=count)
    x = (4 * np.eye(3)[y] + 0.5 * random.normal(size=(count, 3))).astype(np.float32)
    y[:wrong] = (y[:wrong] + 1) % 3
    return x, y


@pytest.mark.parametrize("kind", ["mean", "sum", "in_batch"])
def test_an_examples_loss_is_its_own_or_what_it_adds_to_the_batch(kind):
    values = np.array([1.0, 2.0, 4.0, 9.0], np.float32)
    function = {"mean": tf.reduce_mean, "sum": tf.reduce_sum, "in_batch": tf.math.reduce_variance}
    losses = ExampleLosses(
        lambda given: {"term": LossTerm(function[kind](given), 1)}, tf.function, may_compare=True
    )
    pseudo_values = [4 * values.var() - 3 * np.delete(values, n).var() for n in range(4)]
    shares = pseudo_values - np.mean(pseudo_values) + values.var()
    expected = shares if kind == "in_batch" else values
    np.testing.assert_allclose(losses(tf.constant(values)), expected, atol=1e-4)


def test_a_mark_for_a_gap_is_named_by_its_line_in_the_finding_and_in_its_step(tmp_path, capsys):
    random = np.random.default_rng(0)
    x = random.normal(size=1200)
    y = 3 + x + 0.1 * random.normal(size=1200)
    y[700] = -9999
    splits = ["train"] * 1100 + ["validation"] * 100
    rows = [f"id{n},{x[n]:.4f},{y[n]:.4f},{splits[n]}" for n in range(1200)]
    table, run = tmp_path / "wells.csv", tmp_path / "run"
    table.write_text("\n".join(["well_id,a,depth,split", *rows]))
    settings = ("model=keras", "data=table", f"data.root={table}", "data.target=depth")
    train(run, *settings, "trainer.steps=150", "trainer.batch_size=16")
    name = "line 702 of wells.csv (well_id id700)"
    assert f"{name}: loss" in capsys.readouterr().out
    found = findings_of(run)["dominant_examples"]
    assert (found["cause"], found["primary"], names_in(found)) == ("bad_example", True, [name])
    assert "wells.csv" not in found["message"], "the message goes to W&B"
    first = highest_losses(run)[0]
    target, prediction = float(first["target"]), float(first["prediction"])
    assert (first["example"], target) == (name, pytest.approx(-9999))
    assert float(first["loss"]) == pytest.approx((target - prediction) ** 2, 1e-3)

    blames = json.loads((run / "examples.json").read_text())["blames"]
    blame = [blame for blame in blames if blame["count"]][-1]
    assert names_in(blame) == [name] and blame["weights_step"] < blame["step"]
    moved = table.rename(tmp_path / "moved.csv")
    with pytest.raises(UserError, match=r"has moved, add data\.root"):
        listed(capsys, run, "--step", blame["step"])
    batch = listed(capsys, run, "--step", blame["step"], f"data.root={moved}")
    losses = [example["loss"] for example in batch["examples"]]
    assert names_in(batch)[0] == name.replace("wells", "moved")
    assert len(losses) == 16 and losses == sorted(losses, reverse=True)
    moved.write_text(moved.read_text().replace("-9999", "3"))
    with pytest.raises(UserError, match="other data than the run trained on"):
        listed(capsys, run, "--step", 1, f"data.root={moved}")
    with pytest.raises(UserError, match=r"--step is 151, but .* has the steps 1 to 150"):
        listed(capsys, run, "--step", 151)


def test_a_value_that_is_not_finite_is_named_by_its_row(tmp_path):
    x, y = blobs(64)
    x[41, 1] = np.nan
    np.savez(tmp_path / "a.npz", x_train=x, y_train=y)
    whole = ("data.allow_nan=true", "data.validation_fraction=0", "data.test_fraction=0")
    train(tmp_path / "run", *ARRAYS, f"data.root={tmp_path / 'a.npz'}", *whole, exit_code=3)
    found = findings_of(tmp_path / "run")["non_finite"]
    assert names_in(found) == [f"row 41 of x_train in {tmp_path / 'a.npz'}"]


@pytest.mark.full
def test_drawn_tasks_are_listed_by_their_place_in_the_batch(capsys):
    batch = listed(capsys, trained("maml").path, "--step", 3)
    assert sorted(names_in(batch)) == [f"place {n} in the batch of step 3" for n in range(8)]


def watched_fit(folder, x, y, loss, units, **arguments):
    keras.utils.set_random_seed(0)
    layers = [
        keras.layers.Dropout(0.05),
        keras.layers.Dense(units, "softmax" if units > 1 else None),
    ]
    model = keras.Sequential(layers)
    model.compile(keras.optimizers.Adam(0.05), loss)
    callbacks = [normscope.watch(model, folder, logger="local")] if folder else []
    model.fit(x, y, batch_size=16, callbacks=callbacks, verbose=0, **arguments)
    return model


def test_watch_names_the_wrong_labels_and_changes_nothing(tmp_path, capsys):
    (x, y), loss = blobs(), "sparse_categorical_crossentropy"
    models = [watched_fit(folder, x, y, loss, 3, epochs=3) for folder in (tmp_path / "run", None)]
    for watched, plain in zip(models[0].variables, models[1].variables, strict=True):
        np.testing.assert_array_equal(watched, plain)
    assert "30 likely have a wrong label" in capsys.readouterr().out
    rows = highest_losses(tmp_path / "run")
    assert {row["example"] for row in rows} == {f"row {n} of x" for n in range(30)}
    row = int(rows[0]["example"].split()[1])
    assert float(rows[0]["loss"]) == pytest.approx(-np.log(models[1](x)[row, y[row]]), 1e-4)
    with pytest.raises(UserError, match="keeps neither the model nor its batches"):
        listed(capsys, tmp_path / "run", "--step", 1)


@pytest.mark.parametrize("case", tiered([(1e4, False), (1e4, True), (np.nan, True)], [(1e4, True)]))
def test_watch_names_the_row_behind_a_spike_or_a_bad_value(tmp_path, case):
    (value, shuffle), (x, _) = case, blobs(1600)
    y = x.sum(axis=1)
    x[1500] = value
    watched_fit(tmp_path / "run", x, y, "mse", 1, shuffle=shuffle, epochs=2)
    found = findings_of(tmp_path / "run")
    kinds = found.keys() & {"non_finite", "gradient_spike", "loss_spike"}
    assert kinds and all(names_in(found[kind]) == ["row 1500 of x"] for kind in kinds)


def test_watch_names_an_outlying_row_whose_loss_has_become_small(tmp_path):
    x, y = blobs(1600)
    x[1500] *= 1e3
    model = keras.Sequential([keras.Input(x.shape[1:]), keras.layers.Dense(3, "softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy")
    y[1500] = np.argmax(model(x[1500:1501]))
    given = {"x": x, "y": y, "sample_weight": None, "batch_size": 16}
    rows = FitRows(model, given | {"shuffle": True, "steps_per_epoch": None}, first_step=0)
    rows.note_steps(40)
    run = RunDirectory(tmp_path)
    rows.keep(run, [Jump(30, 20.0)], weights_step=40, diverged_at=0)
    assert [e.name for e in stored_examples(run).behind(30).examples] == ["row 1500 of x"]
