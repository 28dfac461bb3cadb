"""Arrays, tables and tf.data pipelines, with the losses and metrics of their tasks."""

import shutil
from itertools import islice

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy.special import expit, log_softmax

import harness
import normscope
from harness import Run, assert_identical
from normscope import UserError
from normscope.config.components import build
from normscope.families.generic.scoring import TargetScorer
from normscope.families.generic.targets import Target

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(200, 4))
CLASSES = X[:, :3].argmax(axis=1)
KERAS = ("model=keras", "trainer.batch_size=16")


def opened(*overrides):
    data = build("data", harness.compose(*KERAS, *overrides).data)
    data.add_to_account()
    return data


def arrays_of(folder, *overrides, **arrays):
    np.savez(folder / "mine.npz", **arrays)
    return opened("data=arrays", f"data.root={folder}/mine.npz", *overrides)


def whole(split):
    return split.load(np.arange(len(split)), None)


@pytest.mark.parametrize(
    ("y", "task", "kind", "shape"),
    [
        (CLASSES, "null", "label", [3]),
        (CLASSES[:, None].astype(float), "null", "label", [3]),
        (np.eye(3)[CLASSES], "null", "label", [3]),
        (np.array(["a", "b", "c"])[CLASSES], "null", "label", [3]),
        (np.c_[CLASSES, CLASSES], "null", "label", [2, 3]),
        (X > 0, "null", "labels", [4]),
        (X[:, 0], "null", "vector", [1]),
        (CLASSES, "regression", "vector", [1]),
    ],
)
def test_the_targets_tell_the_task(y, task, kind, shape, tmp_path):
    data = arrays_of(
        tmp_path, f"data.task={task}", x_train=X, y_train=y, X_val=-X[:9], **{"val.y": y[:9]}
    )
    assert data.sizes()["target"] == {"kind": kind, "shape": shape}
    assert len(data.splits["validation"]) == 9
    if shape == [3]:
        np.testing.assert_array_equal(whole(data.splits["validation"])["label"], CLASSES[:9])
    inputs = [whole(data.splits[name])["input"] for name in ("train", "test")]
    assert sorted(np.concatenate(inputs)[:, 0]) == sorted(X[:, 0].astype("f"))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": X}, "should hold x_train and y_train.*but has: a"),
        ({"x_train": X, "y_train": CLASSES, "x_test": X}, "has no y_test"),
        ({"x_train": X, "y_train": CLASSES[1:]}, r"\[200, 4\] and y_train .* \[199\]"),
        ({"x_train": np.where(X > 2.5, np.nan, X), "y_train": CLASSES}, "NaN or infinite in"),
        ({"x_train": np.array([[1], [1, 2]], object), "y_train": [0, 1]}, "Python objects"),
        ({"x_train": X, "y_train": CLASSES, "x_test": X[:, :2], "y_test": CLASSES}, "one shape"),
    ],
)
def test_bad_arrays_get_one_message(arrays, message, tmp_path):
    with pytest.raises(UserError, match=message):
        arrays_of(tmp_path, **arrays)


def loss_of(kind, truth, prediction, *overrides):
    target = {"kind": kind, "shape": list(prediction.shape[1:])}
    config = harness.compose(*KERAS, *overrides)
    loss = build("loss", config.loss, target=target, class_counts=np.bincount(CLASSES).tolist())
    (term,) = loss(
        {kind: tf.constant(truth)}, {"prediction": tf.constant(prediction, "float32")}, True
    ).values()
    return float(term.total) / float(term.count)


def test_losses_match_numpy():
    logits, flags = RANDOM.normal(size=(200, 3)), (X[:, :3] > 0).astype("f")
    each = -log_softmax(logits, axis=1)[np.arange(200), CLASSES]
    by_class = np.mean([each[n == CLASSES].mean() for n in range(3)])
    smoothed = 0.9 * each.mean() - 0.1 * log_softmax(logits, axis=1).mean()
    errors = abs(logits - flags)
    cases = [
        ("label", "", each.mean()),
        ("label", "loss.class_weights=balanced", by_class),
        ("label", "loss.class_weights=[2,0,1]", (each * np.array([2, 0, 1])[CLASSES]).mean()),
        ("label", "loss.name=CategoricalCrossentropy loss.arguments.label_smoothing=0.1", smoothed),
        ("label", "loss.name=kl_divergence", each.mean()),
        ("labels", "", -np.log(np.where(flags, expit(logits), expit(-logits))).mean()),
        ("vector", "", (errors**2).mean()),
        ("vector", "loss.name=mae", errors.mean()),
        (
            "vector",
            "loss.name=huber loss.arguments.delta=2",
            np.where(errors < 2, errors**2 / 2, 2 * errors - 2).mean(),
        ),
    ]
    for kind, settings, expected in cases:
        truth = CLASSES if kind == "label" else flags
        assert loss_of(kind, truth, logits, *settings.split()) == pytest.approx(expected, rel=1e-4)
    for setting, message in [
        ("loss.name=hubber", "no Keras loss.*huber"),
        ("loss.arguments.delta=1", "delta is not an argument of sparse_categorical"),
        ("loss.class_weights=[1,2]", "a list of 3 weights"),
    ]:
        with pytest.raises(UserError, match=message):
            loss_of("label", CLASSES, logits, setting)


@pytest.mark.parametrize(
    ("target", "truth", "prediction", "expected"),
    [
        (
            Target("classification", [2]),
            [0, 0, 0, 1],
            [[1, 0], [1, 0], [0, 1], [0, 1]],
            {"accuracy": 3 / 4, "balanced_accuracy": 5 / 6, "macro_f1": (4 / 5 + 2 / 3) / 2}
            | {"brier": (3 * 0.26894142**2 + 0.73105858**2) / 4},
        ),
        (
            Target("multilabel", [2]),
            [[1, 1], [0, 1], [0, 0], [1, 0]],
            [[1, 1], [1, 1], [-1, -1], [-1, -1]],
            {"accuracy": 6 / 8, "exact_match": 1 / 2, "macro_f1": (1 / 2 + 1) / 2}
            | {"brier": (6 * 0.26894142**2 + 2 * 0.73105858**2) / 8},
        ),
        (
            Target("regression", [1], mean=[10.0], std=[2.0]),
            [[-1], [1], [-1], [1]],
            [[-1], [1], [-1], [0]],
            {"mse": 1, "mae": 1 / 2, "r2": 3 / 4},
        ),
    ],
)
def test_metrics_are_those_worked_out_by_hand(target, truth, prediction, expected):
    scorer = TargetScorer({"": target}, np.arange(4))
    for rows in (np.arange(3), np.array([3])):
        batch, outputs = (
            {target.key: np.array(truth)[rows]},
            {"prediction": np.array(prediction)[rows]},
        )
        scorer.update(rows, batch, outputs)
    assert scorer.metrics() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("classes", "output", "expected"),
    [
        (2, [[1], [1]], 1 / 2),  # A softmax over one unit.
        (2, [[-3], [0.5]], 1 / 8),
        (3, [[6, 2, -1], [0, 0, 0]], (1 / 16 + 1 / 3) / 2),
        (2, [[np.inf], [1]], np.nan),
    ],
)
def test_brier_takes_an_output_that_is_meant_as_probabilities_for_them(classes, output, expected):
    target = Target("classification", [classes], gives_probabilities=True)
    scorer, rows = TargetScorer({"": target}, np.arange(2)), np.arange(2)
    outputs = {"prediction": np.zeros((2, classes)), "output": np.array(output)}
    scorer.update(rows, {"label": rows}, outputs)
    assert scorer.metrics()["brier"] == pytest.approx(expected, nan_ok=True)


def houses():
    area, town = RANDOM.uniform(40, 200, 300).round(1), RANDOM.choice(["Köln", "None"], 300)
    table = pd.DataFrame({"ID": [f"h{n}" for n in range(300)], "Area m²": area, "town": town})
    table["age"] = np.where(np.arange(300) % 7, RANDOM.integers(90, size=300), np.nan)
    return table.assign(Price=(3000.5 * area + 1e5 * (town == "Köln")).round(2))


TABLE = ("data=table", "data.target=Price", "data.ignore=[id]")


def test_a_table_reads_the_same_however_it_was_saved(tmp_path):
    table = houses()
    table.to_csv(tmp_path / "plain.csv", index=False)
    table.to_csv(tmp_path / "excel.csv", sep=";", decimal=",", encoding="utf-8-sig", na_rep="NA")
    table.set_index(np.arange(300)[::-1] ** 2).to_parquet(tmp_path / "table.parquet")
    plain, *others = (
        whole(
            opened(
                *TABLE, f"data.root={path}", "data.test_fraction=0", "data.validation_fraction=0"
            ).splits["train"]
        )
        for path in (tmp_path / name for name in ("plain.csv", "excel.csv", "table.parquet"))
    )
    for other in others:
        np.testing.assert_equal(other, plain)
    numbers = table[["Area m²", "age", "Price"]]
    area, age, price = ((numbers - numbers.mean()) / numbers.std(ddof=0)).fillna(0).to_numpy().T
    expected = np.c_[area, table.town == "Köln", table.town == "None", age, table.age.isna()]
    np.testing.assert_allclose(plain["input"], expected, atol=1e-5)
    np.testing.assert_allclose(plain["vector"][:, 0], price, atol=1e-5)


@pytest.mark.parametrize(
    ("cells", "setting", "message"),
    [
        ({}, "data.ignore=[twon]", "twon, no column.*town"),
        ({}, "data.target=cost", "has no column cost.*data.target"),
        ({"age": "12 years"}, "", "column age: should hold numbers, but line 5 has '12 years'"),
        ({"age": "1,5"}, "", "column age: should hold numbers, but line 5 has '1,5'"),
        ({"split": "trian"}, "", "line 5: split is 'trian'"),
    ],
)
def test_bad_tables_get_one_message(cells, setting, message, tmp_path):
    table = houses().assign(split="train").astype(object)
    for column, text in cells.items():
        table.loc[3, column] = text
    table.to_csv(tmp_path / "bad.csv", index=False)
    with pytest.raises(UserError, match=message):
        opened(*TABLE, f"data.root={tmp_path}/bad.csv", *setting.split())


def test_bytes_in_parquet_are_read_as_text(tmp_path):
    table = houses()
    table.assign(town=table.town.str.encode("utf-8")).to_parquet(path := tmp_path / "t.parquet")
    assert opened(*TABLE, f"data.root={path}").assets()["columns"][1]["categories"] == [
        "Köln",
        "None",
    ]
    table.assign(town=b"\xff").to_parquet(path)
    with pytest.raises(UserError, match="line 1: town holds bytes that are no UTF-8 text"):
        opened(*TABLE, f"data.root={path}")


@pytest.mark.full
def test_a_table_is_learnt_scored_predicted_and_served_in_its_own_units(train, tmp_path):
    houses().to_csv(tmp_path / "houses.csv", index=False)
    run = train(
        *KERAS, *TABLE, f"data.root={tmp_path}/houses.csv", "trainer.steps=300", "model.dropout=0"
    )
    assert run.state["metrics"]["test/r2"] > 0.99
    new, model = houses()[:20], normscope.load(run.path)
    new[new.columns[::-1]].to_csv(tmp_path / "new.csv", index=False)
    found = [prediction.fields["prediction"] for prediction in model.predict(tmp_path / "new.csv")]
    scores = model.evaluate(f"data.root={tmp_path}/new.csv", "data.test_fraction=1")
    assert scores["test/mae"] == pytest.approx(abs(new.Price - found).mean(), rel=1e-3)
    assert scores["test/mae"] < 0.05 * new.Price.mean()
    exported = tf.saved_model.load(model.export(tmp_path / "served"))
    served = exported.serve(
        area_m_b2_=new["Area m²"].to_numpy("f"), age=new.age.to_numpy("f"), town=list(new.town)
    )
    np.testing.assert_allclose(served["prediction"][:, 0], found, rtol=1e-4)


PIPELINES = """
    X = np.random.default_rng(0).normal(size=(70, 4)).astype("f")
    EXAMPLES = tf.data.Dataset.from_tensor_slices((X, X[:, :3].argmax(axis=1)))

    def plain():
        noisy = EXAMPLES.shuffle(70).map(lambda x, y: (x + tf.random.normal([4]) / 9, y))
        others = EXAMPLES.map(lambda x, y: (2 * x, y))
        return {"train": noisy.batch(5), "val": others.skip(9).batch(32), "test": others.take(9)}

    def overlapping():
        return EXAMPLES.shuffle(70), EXAMPLES.take(20), EXAMPLES.skip(15).take(10)

    def of_two_types():
        pixels = tf.data.Dataset.from_tensor_slices((np.arange(280).reshape(70, 4), X.argmax(1)))
        return pixels.map(lambda x, y: (tf.cast(x, "float32"), y)), pixels.take(20)

    def cropped():
        return EXAMPLES.map(lambda x, y: (x[:3], y)), EXAMPLES.take(20)

    def in_order():
        return EXAMPLES

    def seeded(epoch_seed):
        return EXAMPLES.skip(20).shuffle(70, seed=epoch_seed), EXAMPLES.take(20)

    def split_at_random(seed=3):
        mixed = EXAMPLES.shuffle(70, reshuffle_each_iteration=False)
        return mixed.skip(20), mixed.take(20)

    def split_each_epoch(epoch_seed):
        mixed = EXAMPLES.shuffle(70, epoch_seed, reshuffle_each_iteration=False)
        return mixed.skip(20), mixed.take(20)

    def reshuffled():
        mixed = EXAMPLES.shuffle(70)
        return mixed.skip(20), mixed.take(20)

    def unseeded():
        return EXAMPLES.shuffle(70, seed=int(np.random.default_rng().integers(2**31)))

    def endless():
        return EXAMPLES, EXAMPLES.repeat()

    def square():
        return tf.data.Dataset.from_tensor_slices((X, X))
"""


@pytest.mark.parametrize("factory", harness.tiered(["plain", "seeded"], ["plain"]))
def test_a_pipeline_trains_and_resumes_exactly(factory, own_code, train, tmp_path, caplog):
    own_code(PIPELINES)
    settings = ("trainer.steps=12", "trainer.checkpoint_every=6", "trainer.log_every=1")
    run = train(*KERAS, "data=dataset", f"data.factory=mine.{factory}", *settings)
    killed = Run(shutil.copytree(run.path, tmp_path / "killed"))
    killed.rewind_to(6)
    assert_identical(harness.resume(killed), run)
    assert "WARNING" not in caplog.text
    assert "eval/accuracy" in run.tags


def test_training_never_sees_what_a_factory_holds_out(own_code, caplog):
    own_code(PIPELINES)
    job = harness.job(*KERAS, "data=dataset", "data.factory=mine.split_at_random", "seed=5")
    trained = {x for step in range(1, 12) for x in job.batches.at(step)[0]["input"][:, 0]}
    held_out = set(whole(job.data.splits["validation"])["input"][:, 0])
    assert (len(trained), len(held_out), trained & held_out) == (50, 20, set())
    assert "Left out" not in caplog.text
    with pytest.raises(UserError, match="reshuffle_each_iteration=False"):
        opened("data=dataset", "data.factory=mine.reshuffled")
    with pytest.raises(UserError, match="other validation examples each time"):
        opened("data=dataset", "data.factory=mine.split_each_epoch")


def streamed(factory, seed, *overrides):
    data = opened("data=dataset", f"data.factory=mine.{factory}", *overrides)
    batches = islice(data.stream.read(10, seed, None), 14)
    return data, np.concatenate([batch["input"][:, 0] for batch, _ in batches]).tolist()


def test_training_passes_over_what_a_pipeline_also_scores(own_code, caplog):
    own_code(PIPELINES)
    firsts = np.random.default_rng(0).normal(size=(70, 4)).astype("f")[:, 0].tolist()
    data, trained = streamed("overlapping", 0)
    assert (len(trained), set(trained)) == (140, set(firsts[25:]))
    assert whole(data.splits["validation"])["input"][:, 0].tolist() == firsts[:15]
    assert "10 examples of train with the same inputs as one of test" in caplog.text
    assert set(streamed("overlapping", 0, "data.plain_split=true")[1]) == set(firsts)


def test_copies_are_found_across_types_and_splits_may_have_other_shapes(own_code):
    own_code(PIPELINES)
    assert set(streamed("of_two_types", 0)[1]) == set(range(80, 280, 4))
    assert len(set(streamed("cropped", 0)[1])) == 70


def test_a_pipeline_that_shuffles_has_an_order_for_each_seed(own_code):
    own_code(PIPELINES)
    first, again, other = (streamed("overlapping", seed)[1] for seed in (1, 1, 2))
    assert first == again != other
    assert streamed("in_order", 1)[1] == streamed("in_order", 2)[1]


def test_pipelines_that_cannot_repeat_or_be_read_say_so(own_code, caplog):
    own_code(PIPELINES)
    job = harness.job(*KERAS, "data=dataset", "data.factory=mine.unseeded", "data.num_classes=5")
    assert job.batches.at(1)[0]["input"].shape == (16, 4)
    assert job.network.weights["head/bias"].shape == (5,)
    assert "cannot go back to a position" in caplog.text
    assert "only training data" in caplog.text
    with pytest.raises(UserError, match=r"validation data .* is endless"):
        opened("data=dataset", "data.factory=mine.endless")
    with pytest.raises(UserError, match=r"both have 4 rows\. Set data\.batched"):
        opened("data=dataset", "data.factory=mine.square")
    data = opened("data=dataset", "data.factory=mine.square", "data.batched=false")
    assert data.sizes()["target"] == {"kind": "vector", "shape": [4]}
