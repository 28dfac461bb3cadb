import numpy as np
import pytest
import tensorflow as tf

import harness
import normscope
from normscope import UserError
from normscope.families.columns.cells import Cells
from normscope.families.columns.column import layout_of
from normscope.families.columns.encoded_rows import encoded_rows
from normscope.families.columns.encoding import ColumnEncoder, FeatureColumns
from normscope.families.columns.fitting import fitted_columns
from normscope.runs.directory import RunDirectory
from released import cases

CELLS = Cells.of(
    "t.csv",
    range(2, 7),
    {
        "age": ["10", "20", "30", "", "1000"],
        "tags": ["a; b", "b\u00a0;b;", "", "a", "c;a"],
        "site": ["7", "-1", "12.0", "NA", "9007199254740993"],
    },
)
TRAIN = np.arange(4)


def batch_of(encoder, cells=CELLS):
    return {key: values[:] for key, values in encoded_rows(encoder, cells).items()}


def features(entries):
    columns = fitted_columns(CELLS, entries, TRAIN)
    layer = FeatureColumns(layout_of(columns), "x")
    return layer(batch_of(ColumnEncoder(columns, "x"))).numpy(), layer


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ({"age": None}, [[-(1.5**0.5), 0], [0, 0], [1.5**0.5, 0], [0, 1], [98 * 1.5**0.5, 0]]),
        ({"age": {"standardize": False}}, [[10, 0], [20, 0], [30, 0], [0, 1], [1000, 0]]),
        ({"age": {"kind": "buckets", "buckets": 2}}, [[1, 0], [0, 1], [0, 1], [0, 0], [0, 1]]),
        ({"age": {"boundaries": [30]}}, [[1, 0], [1, 0], [0, 1], [0, 0], [0, 1]]),
        ({"tags": {"separator": ";"}}, [[1, 1], [0, 2], [0, 0], [1, 0], [1, 0]]),
        ({"t": {"column": "Tags", "categories": ["a"]}}, [[0], [0], [0], [1], [0]]),
        ({"site": {"kind": "integer", "buckets": 2}}, [[0, 1], [0, 1], [1, 0], [0, 0], [0, 1]]),
    ],
)
def test_kinds_take_their_scales_and_vocabularies_from_the_training_rows(entries, expected):
    np.testing.assert_allclose(features(entries)[0], expected, rtol=1e-6)


@pytest.mark.parametrize(("combiner", "divisor"), [("sum", 1), ("sqrtn", 2**0.5), ("mean", 2)])
def test_an_embedding_joins_a_cell_s_rows(combiner, divisor):
    found, layer = features({"tags": {"separator": ";", "embedding": 3, "combiner": combiner}})
    a, b = layer.embeddings["tags"].table.numpy()
    np.testing.assert_allclose(found, [(a + b) / divisor, 2 * b / divisor, 0 * a, a, a], atol=1e-6)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"tags": "number"}, "t.csv, column tags: should hold numbers, but line 2 has 'a; b'"),
        ({"tags": {"kind": "integer", "buckets": 3}}, "whole numbers, but line 2 has 'a; b'"),
        ({"tags": "hashed"}, r"data.columns.tags.kind is 'hashed'. .*'hash'"),
        ({"tags": "hash"}, "data.columns.tags.buckets is not set"),
        ({"tags": {"embeding": 3}}, "Did you mean embedding"),
        ({"tags": {"combiner": "sum"}}, "embedding is not"),
        ({"tags": {"kind": "hash", "buckets": 5000}}, "too many for a one-hot vector"),
        ({"age": {"kind": "number", "embedding": 3}}, "the kind number has no use for it"),
        ({"age": {"boundaries": [3, 2]}}, "should be increasing"),
    ],
)
def test_mistakes_get_one_message(entries, message):
    with pytest.raises(UserError, match=message):
        features(entries)


def test_close_boundaries_stay_apart_and_a_served_id_may_be_missing():
    columns = {"time": [str(1_700_000_000 + n) for n in range(4)], "site": ["1"] * 4}
    entries = {"time": {"buckets": 4}, "site": {"kind": "integer", "buckets": 2}}
    encoder = ColumnEncoder(fitted_columns(Cells.of("", range(4), columns), entries, TRAIN), "x")
    raw = {"time": tf.constant(np.float64(columns["time"])), "site": tf.constant(["NA"] * 4)}
    np.testing.assert_array_equal(encoder(raw)["x"], np.eye(4, 6))


def test_columns_that_were_stored_without_a_kind_are_read(tmp_path):
    columns = [
        {"name": "tags", "categories": ["", "a"], "mean": 0.0, "std": 1.0, "has_gaps": False},
        {"name": "age", "categories": None, "mean": 20.0, "std": 10.0, "has_gaps": False},
    ]
    run = RunDirectory(cases.copy_of_runs(tmp_path / "runs") / "table")
    run.write_data({"sizes": {}, "batch": {}, "assets": {"columns": columns}})
    batch = batch_of(ColumnEncoder.stored(run.data()["assets"], "x"))
    assert batch["x"].tolist() == [[0, 0, -1], [0, 0, 0], [1, 0, 1], [0, 1, 0], [0, 0, 98]]
    run.write_data({"sizes": {}, "batch": {}, "assets": {"columns": ["own", {"name": "own"}]}})
    assert run.data()["assets"] == {"columns": ["own", {"name": "own"}]}


@pytest.mark.full
def test_a_keras_model_learns_from_embedded_columns_alone_and_serves_them(train, tmp_path):
    users = np.random.default_rng(0).integers(20, size=400)
    rows = [f"u{user}|all,{'odd' if user % 2 else 'even'}" for user in users]
    (path := tmp_path / "users.csv").write_text("\n".join(["User name,target", *rows]))
    run = train(
        *("model=keras", "data=table", f"data.root={path}", "trainer.steps=60"),
        "data.columns.user_name={kind:hash,buckets:5000,embedding:8,separator:'|'}",
        *("optimizer.learning_rate=0.03", "schedule=constant"),
    )
    assert run.state["metrics"]["test/accuracy"] == 1
    (tmp_path / "new.csv").write_text("user name\nall| u3\nu4|all\n")
    model = normscope.load(run.path)
    found = model.predict(tmp_path / "new.csv")
    assert [p.fields["class"] for p in found] == ["odd", "even"]
    serve = harness.exported(model, tmp_path)
    logits = serve(user_name=tf.constant(["all| u3", "u4|all"]))["logits"]
    np.testing.assert_allclose(logits, [p.values["logits"] for p in found], atol=1e-5)


def test_two_spellings_of_a_category_are_one():
    cells = Cells.of("t.csv", range(4), {"c": ["caf\u00e9", "cafe\u0301", "3.0", "3"]})
    columns = fitted_columns(cells, {"c": "category"}, np.arange(4))
    encoded = batch_of(ColumnEncoder(columns, "x"), cells)["x"]
    assert encoded.tolist() == [[0, 1], [0, 1], [1, 0], [1, 0]]


@pytest.mark.parametrize(("last", "rows"), [(",6,9", 3), (",6,8", 4)])
def test_a_row_that_sums_up_several_columns_needs_no_name(tmp_path, last, rows):
    (tmp_path / "t.csv").write_text(f"firm,x,y\na,1,2\nb,2,3\nc,3,4\n{last}\n")
    assert len(Cells.read(tmp_path / "t.csv", ["y"]).lines) == rows
    assert len(Cells.read(tmp_path / "t.csv", ["y"], plain=True).lines) == 4


def test_sums_by_chance_are_no_row_of_totals(tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n1,0\n0,1\n-1,1\n1,-1\n1,1\n")
    assert len(Cells.read(tmp_path / "t.csv", ["y"]).lines) == 5


def test_plain_columns_are_numbers_with_a_decimal_point_or_else_categories():
    cells = Cells.of("t.csv", range(3), {"dose": ["0", "1", "2.125"], "c": ["Yes", "yes", "NA"]})
    dose, c = fitted_columns(cells, {"dose": "number", "c": None}, np.arange(3), plain=True)
    assert (dose.mean, c.categories) == (pytest.approx(3.125 / 3), ["NA", "Yes", "yes"])


def test_a_number_that_stands_for_a_gap_is_one_in_any_spelling_and_in_an_export():
    cells = Cells.of("t.csv", range(4), {"c": ["1", "3", "-999.0", "-999"]})
    encoder = ColumnEncoder(fitted_columns(cells, {"c": {"missing": [-999]}}, TRAIN), "x")
    expected = [[-1, 0], [1, 0], [0, 1], [0, 1]]
    assert batch_of(encoder, cells)["x"].tolist() == expected
    assert encoder({"c": tf.constant([1.0, 3, -999, -999])})["x"].numpy().tolist() == expected


@pytest.mark.parametrize(("last", "rows"), [("Total,3.5", 2), ("Total,4", 3), ("c,3.5", 3)])
def test_a_row_of_totals_is_left_out_and_a_firm_of_that_name_is_not(tmp_path, last, rows, caplog):
    (tmp_path / "t.csv").write_text(f"firm,y\na,1.5\nb,2\n{last}\n")
    assert len(Cells.read(tmp_path / "t.csv", ["y"]).lines) == rows
    assert ("1 row of totals" in caplog.text) == (rows == 2)
