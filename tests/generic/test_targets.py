"""Whether whole numbers are classes or amounts, and how classes keep the user's values."""

import csv
import json
import logging
import re

import numpy as np
import pytest
from scipy.special import log_softmax

import harness
import normscope
from normscope import UserError
from normscope.config.components import build
from normscope.families.generic.arrays import from_arrays
from normscope.families.generic.rows import classes_of
from normscope.families.generic.targets import Target
from normscope.families.generic.vocabularies import vocabularies
from normscope.runs.directory import RunDirectory
from normscope.runtime.devices import as_tensors
from normscope.runtime.example_table import ExampleTable
from normscope.runtime.restoring import adopt_stored

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(240, 3)).astype("f4")
SIGNS, GRADES, COUNTS = np.sign(X[:, 0]), 3 + np.arange(240) % 6, np.arange(240) * 7
RINGS = np.rint(14 + 3 * X[:, 0]).astype(int)
KERAS = ("model=keras", "trainer.batch_size=16", "collections=none")
ONE_LAYER = """
    def fixed(units, last=None, loss=None):
        model = keras.Sequential([layers.Dense(units, last)])
        if loss:
            model.compile("sgd", loss)
        return model

    def following(num_outputs, last=None, loss=None):
        return fixed(num_outputs, last, loss)

    def pipeline(repeats=1):
        with np.load("mine.npz") as file:
            examples = tf.data.Dataset.from_tensor_slices((file["x_train"], file["y_train"]))
        return {"train": examples.skip(40).repeat(repeats), "test": examples.take(40)}
"""
SPARSE = {"last": "softmax", "loss": "sparse_categorical_crossentropy"}


def settings_for(folder, y, reader="arrays"):
    np.savez(folder / "mine.npz", x_train=X, y_train=y)
    if reader == "dataset":
        return (*KERAS, "data=dataset", "data.factory=mine.pipeline")
    if reader == "table":
        np.savetxt(folder / "t.csv", np.c_[X, y], "%.9g", ",", header="a,b,c,target", comments="")
    return (*KERAS, f"data={reader}", f"data.root={'t.csv' if reader == 'table' else 'mine.npz'}")


def model(**arguments):
    factory = "fixed" if "units" in arguments else "following"
    return [
        f"model.factory=mine.{factory}",
        *(f"model.arguments.{k}={v}" for k, v in arguments.items()),
    ]


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (SIGNS, "classification"),
        (np.repeat(range(3, 9), [10, 53, 681, 638, 199, 18]), "classification"),
        (RANDOM.choice([200, 404, 500], 90), "classification"),
        (RANDOM.integers(10, size=60), "classification"),
        (RANDOM.integers(100, size=1000), "classification"),
        (np.repeat(range(1, 21), np.linspace(380, 600, 20).astype(int)), "classification"),
        (RANDOM.exponential(190, 17000).astype(int), "regression"),
        ((RANDOM.uniform(size=(1000, 2)) @ [600, 300]).astype(int), "regression"),
        (RANDOM.lognormal(5, 0.4, 1460).astype(int) * 1000, "regression"),
        (RANDOM.integers(104, 622, 144), "regression"),
        (np.array([120, 135, 150, 180, 210, 260]), "regression"),
        (RANDOM.gamma(9, 1.1, 4000).astype(int), None),
        (RANDOM.integers(18, 80, 4000), None),
        (RANDOM.integers(1000, size=2500), None),
    ],
)
def test_whole_numbers_are_classes_or_amounts_only_where_that_is_plain(y, task):
    if task is None:
        with pytest.raises(UserError, match=r"data.task=regression.*data.task=classification"):
            Target.of(y, None, "y")
    else:
        assert Target.of(y, None, "y").task == task
    if task == "regression":
        assert classes_of([y], None) is None


@pytest.mark.parametrize("reader", ["arrays", "table", "dataset"])
def test_each_advised_task_works(reader, own_code):
    folder = own_code(ONE_LAYER)
    settings = settings_for(folder, RINGS, reader)
    with pytest.raises(UserError, match="could be amounts or classes") as refusal:
        harness.job(*settings)
    advice = re.findall(r"data\.task=\w+", str(refusal.value))
    shapes = [harness.job(*settings, each).data.sizes()["target"]["shape"] for each in advice]
    assert shapes == [[1], [len(set(RINGS))]]


@pytest.mark.parametrize(("y", "shapes"), [(GRADES, ([6], [1])), (COUNTS, ([1], [240]))])
def test_the_line_on_the_task_names_a_setting_that_chooses_otherwise(y, shapes, caplog):
    arrays = {"x_train": X, "y_train": y}
    with caplog.at_level(logging.INFO, "normscope"):
        from_arrays(arrays, "mine").add_to_account()
    assert f", with predictions of shape {shapes[0]}." in caplog.text
    (other,) = re.findall(r"data\.task=(\w+)", caplog.text)
    assert from_arrays(arrays, "mine", other).sizes()["target"]["shape"] == shapes[1]


@pytest.mark.parametrize(
    ("arguments", "y", "places"),
    [
        ({"units": 6, **SPARSE}, GRADES, GRADES - 3),
        ({"units": 9, **SPARSE}, GRADES, GRADES),  # As `fit` takes them.
        (SPARSE, COUNTS, COUNTS // 7),
        ({"units": 30}, RINGS, RINGS),
        ({"units": 1, "last": "sigmoid", "loss": "binary_crossentropy"}, SIGNS, SIGNS > 0),
    ],
)
def test_a_cross_entropy_gets_each_class_by_its_place_in_the_output(arguments, y, places, own_code):
    job = harness.job(*settings_for(own_code(ONE_LAYER), y), *model(**arguments))
    batch = job.data.splits["test"].load(np.arange(len(job.data.splits["test"])), None)
    rows = [X[:, 0].tolist().index(value) for value in batch["input"][:, 0]]
    logits = job.network(as_tensors(batch), training=False)["prediction"]
    each = -log_softmax(logits, 1)[np.arange(len(rows)), places[rows].astype(int)]
    found = job.evaluator("test", eagerly=True).summary.scalars["test/losses/total"]
    assert found == pytest.approx(each.mean(), rel=1e-4)


def test_a_binary_loss_that_is_named_compares_the_one_unit_alone(own_code):
    settings = settings_for(own_code(ONE_LAYER), SIGNS > 0)
    job = harness.job(*settings, *model(units=1, loss="mse"), "loss.name=binary_crossentropy")
    batch = job.data.splits["test"].load(np.arange(len(job.data.splits["test"])), None)
    logits = np.ravel(job.network.model(batch["input"]))
    each = np.logaddexp(0, logits) - (batch["input"][:, 0] > 0) * logits
    found = job.evaluator("test", eagerly=True).summary.scalars["test/losses/total"]
    assert found == pytest.approx(each.mean(), rel=1e-4)


@pytest.mark.parametrize(
    ("arguments", "y", "kind"),
    [({"units": 1, "loss": "hinge"}, SIGNS, "label"), ({"loss": "poisson"}, RINGS, "vector")],
)
def test_another_compiled_loss_gets_the_targets_as_they_are(arguments, y, kind, own_code):
    data = harness.job(*settings_for(own_code(ONE_LAYER), y), *model(**arguments)).data
    assert data.sizes()["target"]["kind"] == kind
    batch = data.splits["test"].load(np.arange(9), None)
    assert batch["y"].tolist() == [y[X[:, 0] == value].item() for value in batch["input"][:, 0]]


@pytest.mark.parametrize(
    ("settings", "width"),
    [
        ("data.arguments.repeats=1", 6),
        ("data.arguments.repeats=20", 9),  # Any of 0, 1 and 2 may still come.
        ("data.arguments.repeats=20 data.num_classes=6", 6),
        ("data.num_classes=12", 12),
    ],
)
def test_a_stream_that_was_seen_only_in_part_is_numbered_from_zero(settings, width, own_code):
    given = settings_for(own_code(ONE_LAYER), GRADES, "dataset")
    data = build("data", harness.compose(*given, *settings.split()).data)
    assert data.sizes()["target"]["shape"] == [width]


def test_a_run_names_its_classes_by_their_values(own_code, train):
    folder = own_code(ONE_LAYER)
    weights = "loss.class_weights={-1:3}"
    run = train(*settings_for(folder, SIGNS), *model(), weights, "trainer.steps=1")
    with (run.path / "predictions" / "examples.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["target"] for row in rows] == [f"{SIGNS[int(row['row'])]:.0f}" for row in rows]
    tested = X[[int(row["row"]) for row in rows]]
    np.savez("new.npz", features=tested, feature_names=np.array(["a", "b", "c"], object))
    predictions = normscope.load(run.path).predict("new.npz")
    assert [each.fields["class"] for each in predictions] == [row["prediction"] for row in rows]
    is_negative = np.array([row["target"] == "-1" for row in rows])
    shares = log_softmax([each.values["logits"] for each in predictions], 1)
    each = -np.where(is_negative, 3 * shares[:, 0], shares[:, 1])
    assert run.curve("test/losses/total")[1] == pytest.approx(each.mean(), rel=1e-4)
    np.testing.assert_allclose(harness.numbers(run.examples["loss"]), each, rtol=1e-4)
    found = harness.numbers(run.examples["probability"])
    np.testing.assert_allclose(found, np.exp(shares.max(axis=1)), rtol=1e-4)


@pytest.mark.parametrize("trained_on", [[3, 8, 3, 5], ["3", "5", "8"], ["3.0", "5.0", "8.0"]])
@pytest.mark.parametrize("given", [[8, 3], [8.0, 3.0], ["8", "3"], ["8.0", "3.00"], [b"8", b"3"]])
def test_a_class_is_known_however_its_number_is_written(trained_on, given):
    target = Target.of(np.array(trained_on), "classification", "y")
    assert target.encoded(np.array(given), "y").tolist() == [2, 0]
    assert Target("classification", [9]).encoded(np.array(given), "y").tolist() == [8, 3]
    with pytest.raises(UserError, match=r"has the classes 3\.5, 4, but"):
        target.encoded(np.array([3, 3.5, 4]), "y")


def test_a_class_that_comes_late_is_found_and_bytes_are_utf8():
    y = np.array(["thé".encode()] * 2000 + ["café".encode(), b"\xe9", b"\xe8"])
    target = Target.of(y, None, "y")
    assert target.classes == ["\\xe8", "\\xe9", "café", "thé"]
    assert target.encoded(y, "y")[-4:].tolist() == [3, 2, 1, 0]


def test_a_stored_run_keeps_its_classes_although_the_targets_leave_the_task_open(tmp_path):
    data = from_arrays({"x_train": X, "y_train": RINGS}, "mine")
    stored = {"batch": {}, "assets": {"target": {"task": "classification", "shape": [30]}}}
    (tmp_path / "data.json").write_text(json.dumps(stored | {"sizes": {}}))
    state = json.loads((harness.ROOT / "tests/released/runs/arrays/run.json").read_text())
    state.pop("data_checksum", None)
    (tmp_path / "run.json").write_text(json.dumps(state | {"fingerprint": data.fingerprint}))
    (tmp_path / "config.yaml").write_text("init: {assets: false}")
    adopt_stored(data, RunDirectory(tmp_path))
    assert len(data.sizes()["class_counts"]) == 30


def test_a_warm_start_knows_a_class_whether_or_not_the_lower_numbers_were_classes():
    def names(target):
        return vocabularies({}, {}, {"target": vars(target), "target_columns": ["grade"]})

    by_value = Target.of(GRADES, None, "y")
    assert (
        names(by_value)["classes"].names
        == names(by_value.numbered_from_zero())["classes"].names[3:]
    )


def test_examples_csv_has_the_targets_as_they_were_given_and_the_identifiers(monkeypatch):
    y = 1234567.891 + COUNTS
    data = from_arrays(
        {"x_train": X[:9], "y_train": y[:9], "x_test": X[9:], "y_test": y[9:]}, "mine"
    )
    names = ("=id", "loss", "group", "mae", "r2", "row", "row_given", "blood_type")
    monkeypatch.setattr(
        data, "identifiers", lambda own: dict.fromkeys(names, np.char.mod("é%d", own.rows))
    )
    scorer, first = data.scorer("test"), np.array([2])
    table, batch = ExampleTable(data, "test", [scorer], None), data.splits["test"].load(first, None)
    outputs = {"prediction": np.array([[-1234567.9]], np.float32)}
    scorer.update(first, batch, outputs)
    table.add_examples(first, batch, outputs)
    header, row = table.files()["examples.csv"].splitlines()
    assert header == (
        "\ufeffrow,target,prediction,'=id,loss_given,group_given,mae_given,r2_given,row_given,"
        "row_given_given,blood_type_given,mse,mae,example,loss"
    )
    assert row.startswith("2,1234644.891,-1234567.9," + "é2," * len(names))
    assert row.endswith(",row 2 of x_test in mine,")
