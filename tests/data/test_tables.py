import csv
import json
import re
from datetime import date, datetime, timedelta

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from normscope import UserError
from normscope.data.csv_output import csv_text
from normscope.data.tables import read_columns, read_table

pytestmark = pytest.mark.plain

CLEAN = 'image,question,answer\na.png,"Café, or tea?",None\nb.png,How many?,007\n'
CELLS = [
    {"image": "a.png", "question": "Café, or tea?", "answer": "None"},
    {"image": "b.png", "question": "How many?", "answer": "007"},
]


def read(tmp_path, content, name="table.csv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [row.cells for row in read_table(tmp_path / name, ("image", "question", "answer"))]


def columns_in(path, *required, header=None):
    table = read_columns(path, required, header=header, by_value=True)
    return table.lines.tolist(), {name: cells.to_pylist() for name, cells in table.columns.items()}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("many?", "many?\0"),
        CLEAN.replace("\n", "\n\n,,\n"),
        "My questions, spring\n\n" + CLEAN,
        CLEAN.replace("image,question,answer", " Image , QUESTION,Answer,,"),
        CLEAN.replace('",None', '" , None '),
        CLEAN.replace("b.png", "image,question,answer\nb.png"),
        "sep=;\nanswer;notes;image;question\nNone;x;a.png;Café, or tea?\n007;;b.png;How many?",
        "image\tquestion\tanswer\na.png\tCafé, or tea?\tNone\nb.png\tHow many?\t007\n",
        "\n".join(map(json.dumps, CELLS)),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(content, tmp_path):
    assert read(tmp_path, content) == CELLS


def test_quotes_that_do_not_enclose_the_cell_are_text(tmp_path):
    (row,) = read(tmp_path, 'image,question,answer\n"a,1.png" ,"Stop, now" means what?,5" disk\n')
    assert list(row.values()) == ["a,1.png", '"Stop, now" means what?', '5" disk']


def test_rows_keep_their_lines_below_a_title_and_a_cell_of_several_lines(tmp_path):
    (tmp_path / "t.csv").write_text('Title\n\nx;y;\n1;"two\nlines"\n;\n3\n4;5;;\n')
    assert columns_in(tmp_path / "t.csv", "y") == (
        [4, 7, 8],
        {"x": ["1", "3", "4"], "y": ["two\nlines", "", "5"]},
    )


def test_a_json_key_may_be_in_only_some_rows(tmp_path):
    (tmp_path / "t.jsonl").write_text('{"x": 1}\n{"y": 2, "x": 3}\n{"z": true}')
    _, columns = columns_in(tmp_path / "t.jsonl", "x")
    assert columns == {"x": ["1", "3", ""], "y": ["", "2", ""], "z": ["", "", "true"]}


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (
            ['{"x": 1, "on": "2024-03-31"}', '{"x": 2.5, "on": null}'],
            {"x": ["1.0", "2.5"], "on": ["2024-03-31", ""]},
        ),
        (['{"x": 1}', '{"x": "NA"}'], {"x": ["1", "NA"]}),
        (['{"x": 1}', '{"X": 2}'], {"x": ["1", "2"]}),
        (['{"x": 1}', '{"x": 12345678901234567890123}'], {"x": ["1", "12345678901234567890123"]}),
        (['{"x": true}', "", '{"x": false}'], {"x": ["true", "false"]}),
    ],
)
def test_json_lines_keep_their_values_order_and_lines(tmp_path, lines, expected):
    (tmp_path / "t.jsonl").write_text("\n".join(lines))
    numbers, found = columns_in(tmp_path / "t.jsonl")
    assert (numbers, list(found.items())) == ([1, len(lines)], list(expected.items()))


def test_json_numbers_keep_their_spelling(tmp_path):
    (row,) = read(tmp_path, '{"image": 7, "question": "q", "answer": 1.50}', "table.jsonl")
    assert (row["image"], row["answer"]) == ("7", "1.50")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "needs a header"),
        ("image,query,answer\n", "has no column question. Choose from: image, query, answer"),
        ("image,question,answer\n", "has no rows"),
        (CLEAN + "c.png,Tea, or not?,no\n", "line 4: has 4 cells, but the header names 3"),
        (CLEAN + "c.png,Why?,\n", "line 4: answer is empty"),
        (CLEAN + 'c.png,"Why?,no\nd.png,How?,so\n', "line 4: a double quote opens a cell"),
        ("image,question,answer,Answer\na,b,c,d", "two columns called answer"),
        ('{"image": "a", "question": "b", "answer": ["c", "d"]}', "line 1: answer is a list"),
        ('\n{"image": "a",', "line 2: should be one whole JSON object"),
        (CLEAN + 'c.png,"Why?,no\nd.png,"How" so,so\n', "line 4: a double quote opens a cell"),
    ],
)
def test_an_ambiguous_file_gets_a_message_with_the_line_and_cause(content, message, tmp_path):
    with pytest.raises(UserError, match=re.escape(message)):
        read(tmp_path, content)


letters = st.characters(exclude_categories=["Cs", "Cc"], exclude_characters="\ufeff")
cell = st.text(letters | st.sampled_from(',;\t"\n'), min_size=1).map(str.strip).filter(bool)


@given(st.lists(st.tuples(cell, cell, cell), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_whatever_the_csv_module_writes_reads_back(tmp_path_factory, rows, delimiter):
    path, columns = tmp_path_factory.mktemp("table") / "table.csv", ("image", "question", "answer")
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([columns, *rows])
    assert [tuple(row.cells.values()) for row in read_table(path, columns)] == rows


@pytest.mark.parametrize("indent", [None, 1])
def test_a_json_list_reads_like_json_lines(tmp_path, indent):
    assert read(tmp_path, json.dumps(CELLS, indent=indent), "table.json") == CELLS
    with pytest.raises(UserError, match="cut short"):
        read(tmp_path, json.dumps(CELLS, indent=indent)[:-30], "table.json")


def test_a_refusal_gives_the_line_and_the_columns_found(tmp_path):
    rows = [CELLS[0], {"picture": "b.png", "question": "Why?", "answer": "no"}]
    with pytest.raises(UserError, match="line 7: image is empty"):
        read(tmp_path, json.dumps(rows, indent=1), "table.json")
    with pytest.raises(UserError, match=r"no column image\. Choose from: picture, question"):
        read(tmp_path, json.dumps(rows[1:]), "table.json")


@pytest.mark.parametrize(
    ("text", "target", "lines"),
    [
        ("text\ty\nprice, y, quality\tno\n", "y", [2]),
        ('"weight\n(kg)",y\n1,2\n', "y", [3]),
        ("0,1,2\n7,8,9\n", "2", [2]),
        (",0,1\n0,8,9\n", "1", [2]),
        ("age,size,2020\n7,8,9\n", "2020", [2]),
    ],
)
def test_a_header_is_told_from_a_title_and_from_a_row(tmp_path, text, target, lines):
    (tmp_path / "t.csv").write_text(text)
    assert columns_in(tmp_path / "t.csv", target)[0] == lines


@pytest.mark.parametrize("target", ["2", "y"])
@pytest.mark.parametrize(("delimiter", "half"), [(",", "0.5"), (";", "0,5"), ("\t", "0,5")])
def test_a_row_is_not_taken_for_a_header(tmp_path, target, delimiter, half):
    rows = [[half, "7", "yes"], [half, "2", "no"], ["1", "3", "no"]]
    (path := tmp_path / "t.csv").write_text("\n".join(map(delimiter.join, rows)))
    with pytest.raises(UserError, match="no header: line 1"):
        columns_in(path, target)
    expected = dict(zip("012", map(list, zip(*rows, strict=True)), strict=True))
    assert columns_in(path, "2", header=False) == ([1, 2, 3], expected)


@pytest.mark.parametrize("target", ["unacc", "acc", "2"])
def test_a_row_of_categories_is_not_taken_for_a_header(tmp_path, target):
    (tmp_path / "t.csv").write_text(
        "low,big,unacc\nhigh,big,acc\nlow,small,unacc\nhigh,small,acc\n"
    )
    with pytest.raises(UserError, match="no header: line 1"):
        columns_in(tmp_path / "t.csv", target)


def test_quotes_in_unquoted_tsv_swallow_no_rows(tmp_path):
    texts = ['"Hi there', "ok", 'bye"', '"never closed', "fine"]
    (tmp_path / "t.tsv").write_text("y\ttext\n" + "".join(f"1\t{text}\n" for text in texts))
    assert columns_in(tmp_path / "t.tsv", "y")[1]["text"] == texts


def test_a_parquet_duration_is_a_number_of_seconds(tmp_path):
    parquet.write_table(pa.table({"x": [timedelta(1, 0.5)]}), tmp_path / "t.parquet")
    assert columns_in(tmp_path / "t.parquet")[1] == {"x": ["86400.5"]}


def test_a_list_in_a_cell_does_not_give_a_table_without_a_header_its_delimiter(tmp_path):
    (tmp_path / "t.csv").write_text("7,a|b;c,1\n8,d|e;f,0\n")
    assert columns_in(tmp_path / "t.csv", header=False)[1]["1"] == ["a|b;c", "d|e;f"]


def test_each_json_row_may_have_its_own_name_for_a_column(tmp_path):
    (tmp_path / "t.jsonl").write_text('{"image": "a"}\n{"file": "b"}\n{"file": "x", "Image": "c"}')
    rows = read_table(tmp_path / "t.jsonl", ["image"], (), {"image": ["file"]})
    assert [row.cells["image"] for row in rows] == ["a", "b", "c"]


def test_a_parquet_column_that_python_cannot_hold_stops_no_other(tmp_path):
    columns = {"x": [b"a"], "never": pa.array([2**62], pa.timestamp("ms", "UTC"))}
    parquet.write_table(pa.table(columns), path := tmp_path / "t.parquet")
    assert columns_in(path, "x")[1] == {"x": ["a"]}
    assert read_columns(path, ["x"], plain=True).columns["x"].to_pylist() == ["b'a'"]


def test_parquet_cells_are_spelled_as_python_spells_them(tmp_path):
    values = {
        "usual": [3.0, -0.0, 0.1, 1e-4, 123456789.25, None],
        "extreme": [1e-5, 1e10, 1e16, float("nan"), 2.5, None],
        "day": [*(date(2020, 1, n) for n in range(1, 6)), None],
        "fine": [*(datetime(2020, 1, 1, microsecond=n) for n in range(5)), None],
        "whole": [2**62, -1, 0, 1, 2, None],
        "when": [*(datetime(2020, 1, n, 12) for n in range(1, 6)), None],
    }
    parquet.write_table(pa.table(values), tmp_path / "t.parquet")
    expected = {name: [*map(str, own[:-1]), ""] for name, own in values.items()}
    assert columns_in(tmp_path / "t.parquet")[1] == expected


@pytest.mark.parametrize("name", ["t.jsonl", "t.parquet"])
def test_a_nested_column_is_refused_only_where_it_is_needed(tmp_path, name):
    rows = [{"x": n, "tags": ["a"] if n < 5000 else ["a", "b"]} for n in range(5001)]
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    parquet.write_table(pa.Table.from_pylist(rows), tmp_path / "t.parquet")
    assert columns_in(tmp_path / name, "x")[1] == {"x": list(map(str, range(5001)))}
    with pytest.raises(UserError, match="line 5001: tags is a list"):
        columns_in(tmp_path / name, "tags")


def test_rows_under_a_key_and_cells_as_hugging_face_writes_them(tmp_path):
    rows = [
        row | {"image": {"bytes": None, "path": row["image"]}, "answer": [row["answer"]]}
        for row in CELLS
    ]
    assert read(tmp_path, json.dumps({"data": rows}, indent=1), "table.json") == CELLS


def test_written_row_numbers_keep_every_digit():
    assert csv_text([[1_234_567, 1 / 3, True, "007"]]) == "1234567,0.3333333333333333,1,007\n"
