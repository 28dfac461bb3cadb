"""predictions/examples.csv and samples/worst.json."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit, softmax

import harness
import normscope
from harness import numbers, table_in
from normscope.commands import evaluate
from normscope.families.generic import arrays
from normscope.families.generic.scoring import TargetScorer
from normscope.families.generic.table import TableData
from normscope.families.generic.targets import Target
from normscope.files import cache_dir
from normscope.interface import ColumnScorer
from normscope.measuring.example_losses import Losses
from normscope.runtime.example_table import ExampleTable
from toy_family import ToyData, ToyScorer

RANDOM = np.random.default_rng(0)
FRACTIONS = {"validation_fraction": 0.1, "test_fraction": 0.3}


def test_a_users_own_data_gets_each_loss_and_loses_it_when_the_run_goes_on(train, tmp_path):
    run = train("model.penalties=true", "trainer.eval_batches=null", "logger.samples=1")
    batch = ToyData(train_size=1, huge_example=None).splits["test"].arrays
    model = normscope.load(run.path).model
    errors = model(tf.nest.map_structure(tf.constant, batch))["prediction"] - batch["target"]
    errors, mask = errors.numpy(), batch["mask"]
    losses = (mask * errors**2).sum(1) / np.maximum(mask.sum(1), 1) + 0.1 * abs(errors[:, 0])
    names = [f"example {index} of test" for index in range(37)]  # The last batch has 5.
    assert list(run.examples) == ["example", "loss"]
    assert run.examples["example"] == names
    np.testing.assert_allclose(numbers(run.examples["loss"]), losses, rtol=1e-4)

    worst = json.loads((run.path / "samples" / "worst.json").read_text())["samples"]
    for sample, index in zip(worst, np.argsort(-losses)[:12], strict=True):
        first = errors[index, 0] + batch["target"][index, 0]
        assert sample["fields"].pop("example") == names[index]
        assert sample["fields"] == pytest.approx({"loss": losses[index], "first": first}, rel=1e-4)

    again = [f"--predictions={tmp_path / 'again'}", "trainer.batch_size=6", "hardware.threads=1"]
    evaluate.main([str(run.path), *again])
    found = numbers(table_in(tmp_path / "again" / "examples.csv")["loss"])
    np.testing.assert_allclose(found, losses, rtol=1e-4)

    harness.resume(run, "trainer.steps=8", "trainer.stop_at=7", "logger.samples=0")
    assert not list((run.path / "predictions").iterdir())
    assert {path.name for path in (run.path / "samples").iterdir()} == {"eval.json", "eval-0.png"}


def test_a_loss_with_state_and_noise_changes_no_score_and_draws_for_each_example():
    job = harness.job("loss._target_=toy_family.RestlessLoss", "trainer.eval_batches=null")
    evaluations = []
    for with_examples in (False, True):
        job.network.loss.calls.assign(0)
        evaluations.append(job.evaluator("test", with_examples=with_examples))
    assert evaluations[0].summary.scalars == evaluations[1].summary.scalars
    losses = np.array([each.loss for each in evaluations[1].examples.worst(99)])
    assert ((losses >= 0) & (losses <= 1.001)).all()
    assert len(set(losses.round(5))) == 37


class FailingScorer(ToyScorer, ColumnScorer):
    def example_columns(self):
        return {"whole": range(37), "short": range(36)}


def test_a_failure_in_the_rows_or_the_files_costs_no_score(train, monkeypatch, tmp_path, caplog):
    data, scorer = ToyData(train_size=1, huge_example=None), FailingScorer()
    assert list(tabled(data, tmp_path, scorer=scorer)[0]) == ["example", "loss"]
    assert "short has 36 cells, not 37" in caplog.text

    for method in ("add_rows", "files"):
        monkeypatch.setattr(FailingScorer, method, lambda *_, name=method: {}[f"no {name}"])
    monkeypatch.setattr(ToyData, "scorer", lambda *_: FailingScorer())
    monkeypatch.setattr(ToyData, "samples", lambda *_: 1 / 0)
    run = train("trainer.steps=1", "trainer.eval_batches=null", "logger.samples=1")
    assert (run.state["status"], run.state["metrics"]["test/seen"]) == ("finished", 37)
    assert "no add_rows" in caplog.text
    assert "no files" in caplog.text


def test_scores_and_probabilities_are_each_examples_own():
    targets = {
        "kind": Target("classification", [3], ["a", "b", "c"]),
        "tags": Target("multilabel", [20]),
        "size": Target("regression", [2]),
        "pixels": Target("classification", [30, 4], ignored=-1),
    }
    logits = {name: RANDOM.normal(size=(5, *t.shape)).astype("f") for name, t in targets.items()}
    kinds, tags = RANDOM.integers(3, size=5), RANDOM.integers(2, size=(5, 20))
    sizes, pixels = RANDOM.normal(size=(5, 2)), RANDOM.integers(-1, 4, size=(5, 30))
    tags[0], sizes[1, 0], pixels[4] = logits["tags"][0] > 0, np.nan, -1
    batch = {"label/kind": kinds, "labels/tags": tags, "vector/size": sizes, "label/pixels": pixels}
    outputs = {f"prediction/{name}": values for name, values in logits.items()}
    scorer = TargetScorer(targets, np.arange(5))
    for rows in (np.arange(3), np.arange(3, 5)):
        part = tf.nest.map_structure(lambda v, rows=rows: v[rows], (batch, outputs))
        scorer.add_rows(rows, *part)
    columns = scorer.example_columns()

    def over_labelled(values):
        return np.ma.array(values, mask=pixels < 0).mean(axis=1).filled(np.nan)

    shares, is_right = softmax(logits["kind"], axis=1), (logits["tags"] > 0) == tags
    expected = {
        "kind/probability": shares.max(axis=1),
        "kind/accuracy": shares.argmax(axis=1) == kinds,
        "kind/brier": np.square(shares - np.eye(3)[kinds]).sum(axis=1) / 2,
        "tags/probability": expit(abs(logits["tags"])).mean(axis=1),
        "tags/accuracy": is_right.mean(axis=1),
        "tags/exact_match": [1, 0, 0, 0, 0],
        "size/mse": np.nanmean(np.square(logits["size"] - sizes), axis=1),
        "size/mae": np.nanmean(abs(logits["size"] - sizes), axis=1),
        "pixels/probability": over_labelled(softmax(logits["pixels"], axis=2).max(axis=2)),
        "pixels/accuracy": over_labelled(logits["pixels"].argmax(axis=2) == pixels),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(np.array(columns[name], float), values, 1e-5, err_msg=name)
    assert columns["kind/prediction"] == ["abc"[place] for place in shares.argmax(axis=1)]
    assert columns["tags/target"] == [" ".join(map(str, np.flatnonzero(row))) for row in tags]
    assert "pixels/target" not in columns
    assert columns["pixels/accuracy"][4] is None


def tabled(data, folder, root=None, scorer=None):
    """The test split's table and its files, for a model that gives zeros and no loss."""
    indices = np.arange(len(data.splits["test"]))
    scorer, batch = scorer or data.scorer("test"), data.splits["test"].load(indices, None)
    shape = batch["target"].shape if "target" in batch else (len(indices), 2)
    table, outputs = (
        ExampleTable(data, "test", [scorer], root),
        {"prediction": np.zeros(shape, "f")},
    )
    scorer.update(indices, batch, outputs)
    table.add_examples(indices, batch, outputs)
    files = table.files()
    (folder / "examples.csv").write_text(files["examples.csv"])
    return table_in(folder / "examples.csv"), files


def test_the_group_is_the_value_of_data_group_however_it_is_spelt(tmp_path):
    x, y = RANDOM.normal(size=120), RANDOM.integers(2, size=120)
    sites = [f"{n % 20}{'.0' * (n >= 60)}" if n < 100 else "" for n in range(120)]
    lines = [f"{site},{a},{'ab'[b]}" for site, a, b in zip(sites, x, y, strict=True)]
    (tmp_path / "t.csv").write_text("\n".join(["site,x,y", *lines]))
    keys = {"target": ["y"], "ignore": ["site"], "categories": [], "task": None, "group": "site"}
    found, _ = tabled(TableData(root=str(tmp_path / "t.csv"), **keys, **FRACTIONS), tmp_path)
    rows = [int(line) - 2 for line in found["row"]]
    assert min(rows) < 100 <= max(rows)
    alone = zip(rows, found["example"], strict=True)  # A row without a site is a group of its own.
    assert found["group"] == [str(row % 20) if row < 100 else name for row, name in alone]

    path = tmp_path / "a.npz"
    np.savez(path, x_train=x, y_train=y, patient=np.arange(120) % 20)
    data = arrays.load(root=str(path), task=None, group="patient", **FRACTIONS)
    found, _ = tabled(data, tmp_path, root=path)
    assert found["group"] == [str(int(row) % 20) for row in found["row"]]
    assert found["example"] == [f"row {row} of x_train in a.npz" for row in found["row"]]


def test_a_users_names_answers_and_own_table_are_kept(tmp_path, caplog):
    data, scorer = ToyData(train_size=1, huge_example=None), ToyScorer()
    in_a_zip = cache_dir() / "archives" / "0123" / "cats" / "b.png"
    inside = f"{tmp_path}/b{tmp_path}/c"  # As in /data/image_02/data/0.png.
    data.example_names = lambda *_: [f"{tmp_path}/a", "a", "a (2)", in_a_zip, inside, *range(32)]
    data.example_answers = lambda batch, outputs: [{"target": "=1"}] * 37
    rows = [f"{index},{index / 2}" for index in range(37)]
    scorer.files = lambda: {"examples.csv": "\n".join(["index,loss", *rows]), "notes.txt": "mine"}
    found, files = tabled(data, tmp_path, tmp_path, scorer)
    assert list(found) == ["index", "loss_given", "target", "example", "loss"]
    assert found["example"][:5] == ["a", "a (3)", "a (2)", "cats/b.png", f"b{tmp_path}/c"]
    assert (found["loss_given"][3], found["target"][3], files["notes.txt"]) == (
        "1.5",
        "'=1",
        "mine",
    )
    assert not caplog.text

    rows.reverse()
    data.example_names = lambda split, indices: {"train": []}[split]
    found, files = tabled(data, tmp_path, Path("/"), scorer)
    assert files["scorer_examples.csv"] == scorer.files()["examples.csv"]
    assert list(found) == ["target", "example", "loss"]
    assert found["example"][1] == "example 1 of test"
    assert "is kept as scorer_examples.csv" in caplog.text
    assert "lacks the examples' own names" in caplog.text


def test_a_loss_that_is_not_finite_is_the_worst_and_a_failure_leaves_all_blank(caplog):
    def filled(of_batches):
        table = ExampleTable(ToyData(train_size=1, huge_example=None), "test", [ToyScorer()], None)
        table.add_examples(np.arange(4), {}, {})
        table.add_losses(of_batches)
        lines = table.files()["examples.csv"].splitlines()[1:]
        return [line.partition(",")[2] for line in lines], [own.place for own in table.worst(9)]

    losses = Losses(np.array([-1, 0, np.nan, 2]), np.array([True, False, True, True]))
    assert filled([losses]) == (["-1", "", "nan", "2"], [2, 3, 0])
    assert filled(Losses(*own) for own in (losses, ())) == ([""] * 4, [])
    assert "lacks the examples' own losses" in caplog.text
