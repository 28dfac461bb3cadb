"""Text files in each encoding that is promised, down to a few bytes."""

import gzip
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from normscope import UserError
from normscope.data.text import read_text

pytestmark = pytest.mark.plain

LAYOUTS = ["{}", "{}\n", "name;x\n{};1,5\n", "{},y\n1,2\n", '{{"a": "{}"}}', "1,2\n" * 900 + "{}"]
WESTERN = ["café", "Müller", "São Paulo", "£5", "€ 12", "“ok”", "ÅÄÖ" * 9, "12°C", "¿Qué?", "œuf"]
OTHERS = ["猫", "Привет", "这是什么", "🙂🙂", "Łódź", "Ãœ"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_short_files_and_text_that_looks_like_no_language_read_as_written(encoding, tmp_path):
    words = WESTERN if encoding == "cp1252" else WESTERN + OTHERS
    for text in (layout.format(word) for layout in LAYOUTS for word in words):
        (tmp_path / "a.txt").write_text(text, encoding)
        assert read_text(tmp_path / "a.txt") == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_table_needs_no_byte_order_mark(encoding, tmp_path):
    for text in (layout.format(word) for layout in LAYOUTS[2:] for word in WESTERN + OTHERS):
        (tmp_path / "a.txt").write_text(text, encoding)
        assert read_text(tmp_path / "a.txt") == text


@given(
    st.text(st.characters(exclude_categories=["Cs", "Cc"], exclude_characters="\ufeff")),
    st.sampled_from([("", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")]),
)
def test_any_unicode_text_reads_as_written(tmp_path_factory, text, saved_as):
    (mark, encoding), path = saved_as, tmp_path_factory.getbasetemp() / "any.txt"
    path.write_text(mark + text, encoding)
    assert read_text(path) == text


def test_only_a_file_that_is_not_unicode_draws_a_warning(tmp_path, caplog):
    for encoding in ("utf-8", "utf-16", "cp1251"):
        (tmp_path / encoding).write_text("Привет", encoding)
        read_text(tmp_path / encoding)
    (warning,) = caplog.messages
    assert "cp1251 is not UTF-8, so it is read as Western Windows text" in warning


@pytest.mark.parametrize(
    "content",
    [
        "a,b\n1,2".encode("utf-16")[:-1],
        "これはテストです。".encode("shift_jis"),
        gzip.compress(b"a,b\n1,2"),
        b"PK\x03\x04" + random.Random(0).randbytes(1000),
    ],
    ids=range(4),
)
def test_what_is_not_such_text_gets_the_one_message(content, tmp_path):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(UserError, match=r"a\.csv should be text in UTF-8"):
        read_text(tmp_path / "a.csv")
