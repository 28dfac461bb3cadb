"""Tables as people publish them: what each column is taken for, and what a refusal advises."""

import csv
import json
import re
import shlex
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pytest
import tensorflow as tf

import harness
import normscope
from normscope import UserError
from normscope.config.components import build
from normscope.data.accounting import taking_account
from normscope.families.columns.cells import Cells
from normscope.families.columns.dates import read_dates
from normscope.families.columns.encoded_rows import encoded_rows
from normscope.families.columns.encoding import ColumnEncoder
from normscope.families.columns.fitting import fitted_columns
from normscope.families.columns.kinds import kind_of
from normscope.families.columns.notation import Notation
from normscope.families.columns.settings import Entry
from normscope.families.columns.values import read_values
from normscope.families.generic.rows import digest_of
from normscope.families.generic.table import TableData

ROWS = 120
RANDOM = np.random.default_rng(0)
AMOUNTS = RANDOM.permutation(np.arange(500, 500 + 37 * ROWS, 37)).tolist()
DAYS = [date(2020, 1, 1) + timedelta(int(n)) for n in RANDOM.permutation(6 * ROWS)[:ROWS]]
WORDS = ["good", "bad", "food", "slow", "warm", "cheap", "loud", "fine"]
SENTENCES = [" ".join(RANDOM.choice(WORDS, 6)) for _ in range(ROWS)]
USUAL = {"x": RANDOM.normal(size=ROWS).round(4).tolist(), "target": ["p", "q"] * (ROWS // 2)}


def repeated(*cells):
    return [cells[row % len(cells)] for row in range(ROWS)]


def cells_of(**columns):
    return Cells.of("t.csv", range(2, 2 + len(next(iter(columns.values())))), columns)


def write(path, columns, header=True, delimiter=","):
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = [list(columns)] * header + list(zip(*columns.values(), strict=True))
        csv.writer(file, delimiter=delimiter).writerows(rows)
    return path


def opened(path, *overrides):
    config = harness.compose("model=keras", "data=table", f"data.root={path}", *overrides)
    with taking_account() as account:
        data = build("data", config.data)
        data.add_to_account()
    return data, account


@pytest.mark.parametrize(
    ("kind", "cells"),
    [
        ("number", repeated("0", "1")),
        ("number", repeated("1", "NA")),
        ("number", repeated("CHF 120", "CHF 95")),
        ("number", [f"{n}kg" for n in AMOUNTS]),
        ("boolean", repeated("True", "FALSE", "true", "")),
        ("boolean", repeated("Y", "n", "yes")),
        ("boolean", repeated("WAHR", "FALSCH")),
        ("date", list(map(str, DAYS))),
        ("date", [f"{n % 24}:{n % 60:02d}" for n in AMOUNTS]),
        ("date", [f"{n % 50}:{n % 60:02d}" for n in AMOUNTS]),
        ("date", [f"{day:%Y%m%d}T000000" for day in DAYS]),
        ("category", repeated("T", "F", "N")),
        ("category", repeated("10³", "10⁴")),
        ("category", repeated("1Fam", "2fmCon", "Duplex")),
        ("category", repeated("1Story", "2Story")),
        ("category", repeated("< 100 DM", "100 - 500 DM", "> 1000 DM")),
        ("category", repeated("<=50K", ">50K")),
        ("category", repeated("0", "1", "2", "3+")),
        ("category", repeated(*(f"A{n}" for n in range(30)))),
        ("category", repeated("1.2.10", "1.3.11", "2.1.12")),
        ("category", repeated(*(f"20{n}-{n + 1}" for n in range(10, 20)))),
        ("category", repeated("Upper West Side South", "Lower East Side North")),
        ("text", SENTENCES),
        ("text", SENTENCES[:55] * 3),
        ("category", [sentence * 20 for sentence in SENTENCES[:5]] * 20),
        ("text", ["".join(RANDOM.choice(list("好坏菜慢热贵吵"), 8)) for _ in range(ROWS)]),
        ("identifier", [f"{n:x}@example.org" for n in AMOUNTS]),
        ("constant", repeated("0.1", "0.10")),
        ("constant", repeated("red")),
        ("constant", repeated("", "NA")),
    ],
)
def test_a_kind_follows_from_all_cells(kind, cells):
    table = cells_of(c=cells)
    assert kind_of(table, Entry.of(table, "c", None)) == kind


@pytest.mark.parametrize(
    ("cells", "beside", "expected"),
    [
        (["1.250", "2.375"], "7", [1.25, 2.375]),
        (["1.250", "980"], "20,5", [1250, 980]),
        (["1,250", "980"], "20.5", [1250, 980]),
        (["1,250", "2,375"], "20,5", [1.25, 2.375]),
        (["1.250", "1.000.000"], "7", [1250, 1e6]),
        (["1.250", "0.125"], "20,5", [1.25, 0.125]),
        (["1.234,5", "-7"], "7", [1234.5, -7]),
        (["1\u202f234,5", "\u22127"], "7", [1234.5, -7]),
        (["CHF 1'200.50", "CHF -3"], "7", [1200.5, -3]),
        (["$1,234.50", "($20)", "-$1", "0"], "7", [1234.5, -20, -1, 0]),
        (["12,34,567", "5-"], "7", [1234567, -5]),
        (["15 %", "2,5%", "n/a"], "7", [15, 2.5, np.nan]),
        (["1e3 m²", "\uff12 m²"], "7", [1000, 2]),
        (["1.125", "5"], "20.5", [1.125, 5]),
        (["1.250", "980"], "20.5", None),
        (["1,250", "2,375"], "7", None),
        (["1,250", "2.375"], "7", None),
        (["5K", "6K", "300"], "7", None),
        (["$5", "€6"], "7", None),
        (["1", "inf"], "7", None),
    ],
)
def test_numbers_are_read_rightly_or_refused(cells, beside, expected):
    table = cells_of(c=cells, other=[beside] * len(cells))
    if expected is None:
        with pytest.raises(UserError, match="column c"):
            read_values(table, "c", "number", Notation())
    else:
        np.testing.assert_equal(read_values(table, "c", "number", Notation()).values, expected)


@pytest.mark.parametrize(
    ("trained", "later", "expected"),
    [
        (["1.250", "1.000.000"], "2.500", 2500),
        (["1.25", "980"], "2.500", 2.5),
        (["1250", "980"], "2.500", None),
        (["70 kg", "80 kg"], "75", 75),
        (["70 kg", "80 kg"], "150 lb", None),
        (["15%", "20%"], "0.15", None),
    ],
)
def test_a_later_table_is_read_as_the_training_table_was(trained, later, expected):
    (column,) = fitted_columns(cells_of(c=trained), {"c": "number"}, np.arange(2))
    if expected is None:
        with pytest.raises(UserError, match=re.escape(later)):
            read_values(cells_of(c=[later]), "c", "number", column.notation)
    else:
        assert read_values(cells_of(c=[later]), "c", "number", column.notation).values == expected


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%d %H:%M", "%d.%m.%Y %H:%M:%S", "%m/%d/%y %I:%M %p"),
        *("%d/%m/%Y %H:%M", "%B %d, %Y %H:%M", "%a, %d %b %Y %H:%M:%S GMT"),
    ],
)
def test_dates_are_read_in_their_usual_forms(form):
    moments = [datetime(2020, 1, 1, tzinfo=UTC) + timedelta(minutes=311 * n) for n in AMOUNTS]
    reading = read_dates(cells_of(c=[m.strftime(form) for m in moments])["c"], Notation())
    assert reading.is_clean
    assert reading.values.tolist() == [moment.timestamp() for moment in moments]


def test_a_time_alone_is_no_date():
    (column,) = fitted_columns(cells_of(c=list(map(str, DAYS))), {"c": "date"}, np.arange(ROWS))
    with pytest.raises(UserError, match="should hold dates, but line 2 has '17:45'"):
        read_values(cells_of(c=["17:45"]), "c", "date", column.notation)


def test_a_target_with_one_value_is_refused(tmp_path):
    assert "same value" in refusal(write(tmp_path / "t.csv", USUAL | {"target": repeated("p")}))


def test_a_year_of_two_digits_may_be_that_of_a_birth():
    found = read_dates(cells_of(c=["15/03/55", "15/03/25"])["c"], Notation()).values
    assert found.tolist() == [
        datetime(year, 3, 15, tzinfo=UTC).timestamp() for year in (1955, 2025)
    ]


def test_a_date_gives_its_trend_and_cycles_and_an_export_reads_it_alike():
    texts = ["1968-02-29 06:00", "2021-03-01", "2100-12-31T23:59:59.5-03:30", "2021-03-01 04:00Z"]
    moments = map(datetime.fromisoformat, texts)
    seconds = np.array([m.replace(tzinfo=m.tzinfo or UTC).timestamp() for m in moments])
    table = cells_of(c=[*texts, "NA"])
    encoder = ColumnEncoder(fitted_columns(table, {"c": "date"}, np.arange(4)), "x")
    angles = 2 * np.pi * seconds[:, None] / 86_400 / [1, 7, 365.2425]
    cycles = np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(4, 6)
    expected = np.r_[np.c_[(seconds - seconds.mean()) / seconds.std(), cycles], np.zeros((1, 7))]
    np.testing.assert_allclose(encoded_rows(encoder, table)["x"][:], expected, atol=1e-6)
    served = encoder({"c": tf.constant([*texts, "NA"])})["x"]
    np.testing.assert_allclose(served, expected, atol=1e-6)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)c should be a date.*1/2/2020"):
        encoder({"c": tf.constant(["1/2/2020"])})


def test_a_sentence_gives_the_words_that_training_had():
    table = cells_of(c=["Don't go, DON'T!", "go\u00a0café 好吃", "NA", "go home"])
    (column,) = fitted_columns(table, {"c": "text"}, np.arange(3))
    assert column.categories == ["café", "dont", "go", "吃", "好"]
    expected = [[0, 1, 1, 0, 0], [1, 0, 1, 1, 1], [0] * 5, [0, 0, 1, 0, 0]]
    assert encoded_rows(ColumnEncoder([column], "x"), table)["x"][:].tolist() == expected


def test_the_account_lists_each_column_and_the_rows_without_a_target(tmp_path):
    columns = USUAL | {"Id": range(ROWS), "rate": repeated(0.1), "Note": SENTENCES}
    columns |= {"flag": repeated("yes", "no"), "skip": AMOUNTS, "late": [0] * (ROWS - 1) + [1]}
    columns |= {"split": ["train"] * (ROWS - 9) + ["test"] * 9}
    columns["target"] = ["NA", "", *repeated("None", "some")[2:]]
    data, account = opened(write(tmp_path / "t.csv", columns), "data.ignore=[skip]")
    assert account.columns == [
        ("x", "number", "input"),
        ("target", "category", "target"),
        ("Id", "identifier", "left out"),
        ("rate", "constant", "left out"),
        ("Note", "text", "input, 8 words"),
        ("flag", "boolean", "input"),
        ("skip", "", "ignored"),
        ("late", "number", "left out, constant in training"),
        ("split", "", "the split"),
    ]
    assert data.targets[""].classes == ["None", "some"]
    assert [(own["count"], own["reason"]) for own in account.as_json()["left_out"]] == [
        (2, "without a value for target")
    ]
    kept = opened(tmp_path / "t.csv", "data.columns.target.missing=[]")[0]
    assert kept.targets[""].classes == ["NA", "None", "some"]


@pytest.mark.parametrize("exact", ["false", "true"])
def test_spellings_of_a_category_or_a_class_are_one_unless_they_are_short_codes(tmp_path, exact):
    cells = repeated("right", "right", "RIGHT", "right.", "\uff52ight", "CO", "Co")
    data, account = opened(
        write(tmp_path / "t.csv", USUAL | {"c": cells, "target": cells}),
        *(f"data.columns.{name}.exact={exact}" for name in ("c", "target")),
        *("data.test_fraction=0", "data.validation_fraction=0"),
    )
    expected = cells if exact == "true" else repeated(*["right"] * 5, "CO", "Co")
    batch = data.splits["train"].load(np.arange(ROWS), None)
    categories = data.assets()["columns"][1]["categories"]
    assert [categories[row.tolist().index(1)] for row in batch["input"][:, 1:]] == expected
    assert [data.targets[""].classes[label] for label in batch["label"]] == expected
    assert ("'RIGHT' for 'right'" in " ".join(account.choices)) == (exact == "false")


def with_first(cell, cells):
    return [cell, *cells[1:]]


GROUPED = [f"{n:,}".replace(",", ".") for n in AMOUNTS]
FAULTS = {
    "Price (€)": GROUPED,
    "age.years": with_first("12 years", AMOUNTS),
    "both": with_first("-", GROUPED),
    "weight": [f"{n} {'kg' if n % 2 else 'lb'}" for n in AMOUNTS],
    "when": [f"{1 + n % 12}/{1 + n % 11}/{2000 + n % 9}" for n in AMOUNTS],
    "dose": with_first('"high"', AMOUNTS),
    "tags": [["a", "b"]] * ROWS,
    "target": with_first("unknown", [f"{n}.5" for n in AMOUNTS]),
}


def advice_in(message):
    """For each problem, the alternatives that it offers. Each is a list of overrides."""
    setting = r"(?:'data\.[^']*'|data\.[\w.]+=[\w\[\],]*[\w\]])"
    found = [re.findall(rf"{setting}(?: {setting})*", line) for line in message.splitlines()]
    return [list(map(shlex.split, own)) for own in found if own]


def refusal(path, *overrides):
    with pytest.raises(UserError) as raised:
        opened(path, *overrides)
    return str(raised.value)


@pytest.mark.parametrize("given", [[], ["data.columns.both=number", "data.ignore=[x]"]])
def test_one_message_has_all_problems_and_each_setting_in_it_works(tmp_path, given):
    columns = USUAL | FAULTS
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    (path := tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    advice = advice_in(refusal(path, *given))
    assert len(advice) == len(FAULTS)
    for choice in range(max(map(len, advice))):
        opened(path, *given, *(word for ways in advice for word in ways[choice % len(ways)]))


@pytest.mark.parametrize(
    ("columns", "header", "given"),
    [
        ({"a": AMOUNTS, "b": USUAL["x"]}, False, []),
        ({"town": repeated("a", "b"), "2019": AMOUNTS, "1": USUAL["x"]}, True, ["data.target=1"]),
        (USUAL | {"target": SENTENCES}, True, []),
        (USUAL | {"split": repeated("70/30", "80/20")}, True, []),
        (USUAL | {"sample_weight": with_first("", AMOUNTS)}, True, []),
        (USUAL | {"c": AMOUNTS}, True, ["data.columns.c=hash"]),
        (USUAL | {"c": repeated("1/2/20", "3/25/20")}, True, ["data.columns.c.day_first=true"]),
        (USUAL | {"c": repeated("1,500", "2.5")}, True, ["data.columns.c.decimal=comma"]),
        (USUAL | {"c": AMOUNTS}, True, ["data.columns.c={kind:hash,buckets:5000}"]),
        (USUAL | {"c": repeated("a", "b")}, True, ["data.columns.c={kind:integer,buckets:5}"]),
    ],
)
def test_the_settings_of_other_refusals_work(tmp_path, columns, header, given):
    path = write(tmp_path / "t.csv", columns, header)
    (ways,) = advice_in(refusal(path, *given))
    for way in ways:
        opened(path, *given, *way)


def test_the_advised_settings_read_what_they_say(tmp_path):
    columns = USUAL | {"price": with_first("-", GROUPED), "when": FAULTS["when"]}
    data, _ = opened(
        write(tmp_path / "t.csv", columns),
        *("data.columns.price={missing:[-],decimal:comma}", "data.columns.when.day_first=true"),
        *("data.test_fraction=0", "data.validation_fraction=0"),
    )
    _, price, when = data.assets()["columns"]
    moments = [datetime.strptime(f"{text} +0000", "%d/%m/%Y %z") for text in FAULTS["when"]]
    assert price["mean"] == pytest.approx(np.mean(AMOUNTS[1:]))
    assert when["mean"] == pytest.approx(np.mean([moment.timestamp() for moment in moments]))


def test_plain_columns_are_read_and_fingerprinted_as_format_1_did(tmp_path):
    columns = {"price": GROUPED, "flag": repeated("yes", "no"), "rate": repeated("0.5")}
    columns |= {"note": with_first("é" * 10_000, repeated("a")), "target": repeated("NA", "p", "q")}
    data = TableData(
        root=str(write(tmp_path / "t.csv", columns)),
        **{"target": ["target"], "ignore": ["note"], "categories": [], "task": None},
        **{"validation_fraction": 0, "test_fraction": 0, "plain_split": True},
        plain_columns=True,
    )
    price, flag, rate = data.assets()["columns"]
    assert price["mean"] == pytest.approx(np.mean(list(map(float, GROUPED))))
    assert (flag["categories"], rate["kind"]) == (["no", "yes"], "number")
    assert data.targets[""].classes == ["NA", "p", "q"]
    of_rows = digest_of([np.arange(ROWS), np.array(columns["target"])[:, None]])
    assert data.fingerprint == digest_of([np.array([of_rows]), *map(np.array, columns.values())])


@pytest.mark.full
def test_predict_and_the_export_agree_on_every_kind_of_column(train, tmp_path):
    columns = {
        "": [f"car {n}" for n in range(ROWS)],
        "junk": repeated("a"),
        "Id": [f"00{n}" for n in range(ROWS)],
        "stamp": [1_700_000_000.5 + n / 10 for n in AMOUNTS],
        "rate": repeated(0.1),
        "member": repeated("True", "False", "False", "", "True"),
        "day": list(map(str, DAYS)),
        "town": repeated("ash", "Bay", "NA", "ASH"),
        "note": SENTENCES,
        "target": repeated("Yes", "No"),
    }
    path = write(tmp_path / "t.csv", columns)
    run = train(
        "model=keras", "data=table", f"data.root={path}", "data.ignore=[junk]", "trainer.steps=4"
    )
    with (run.path / "predictions/examples.csv").open(encoding="utf-8-sig") as file:
        scored = list(csv.DictReader(file))
    assert [row["Id"] for row in scored] == [f"00{int(row['row']) - 2}" for row in scored] != []

    without_junk = {name: cells for name, cells in columns.items() if name != "junk"}
    model = normscope.load(run.path)
    found = model.predict(path)
    assert [prediction.fields["Id"] for prediction in found] == columns["Id"]
    assert [prediction.fields["row_name"] for prediction in found] == columns[""]
    logits = [prediction.values["logits"] for prediction in found]
    given = {name: tf.constant(columns[name]) for name in ("member", "day", "town", "note")}
    served = harness.exported(model, tmp_path)(
        stamp=tf.constant(np.array(columns["stamp"])), **given
    )
    np.testing.assert_allclose(served["logits"], logits, atol=1e-5)

    columns |= {
        "member": repeated(True, False, False, None, True),
        "town": repeated("Ash.", "bay", None, "ash"),
    }
    columns |= {"tags": [[1, 2]] * ROWS, "target": repeated(True, False)}
    columns["day"] = [day.strftime("%d.%m.%Y") for day in DAYS]
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    (other := tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    np.testing.assert_array_equal([p.values["logits"] for p in model.predict(other)], logits)
    assert "test/accuracy" in model.evaluate(
        f"data.root={write(tmp_path / 'less.csv', without_junk)}"
    )
    scores = model.evaluate(f"data.root={other}")
    assert scores["test/losses/total"] == pytest.approx(run.state["metrics"]["test/losses/total"])


@pytest.mark.full
def test_a_table_without_a_header_is_predicted_with_or_without_its_target(train, tmp_path):
    columns = {"y": USUAL["target"], "x": USUAL["x"], "z": AMOUNTS}
    path = write(tmp_path / "t.csv", columns, header=False)
    settings = ("data.header=false", "data.target=0", "data.columns.2=buckets", "trainer.steps=1")
    model = normscope.load(train("model=keras", "data=table", f"data.root={path}", *settings).path)
    inputs = write(tmp_path / "new.csv", {"x": USUAL["x"], "z": AMOUNTS}, header=False)
    whole, short = ([p.values["logits"] for p in model.predict(own)] for own in (path, inputs))
    np.testing.assert_array_equal(short, whole)
    with pytest.raises(UserError, match="has 4 columns, but should have the 3 of training"):
        model.predict(write(inputs, columns | {"more": AMOUNTS}, header=False))
