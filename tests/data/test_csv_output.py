"""What a spreadsheet or a script finds in the CSV files that we write."""

import csv
import io

import numpy as np
import pytest

from normscope.data.csv_output import csv_of_predictions, csv_text

pytestmark = pytest.mark.plain


def cells_in(content):
    return list(csv.reader(io.StringIO(content.decode("utf-8-sig"), newline="")))


def test_numbers_have_the_digits_of_their_precision():
    row = [12_345_678, np.float32(1234567.9), np.float32(1e-7), 1234567.875, 0.1 + 0.2, -208500.0]
    assert csv_text([row]) == "12345678,1234567.9,1e-07,1234567.875,0.30000000000000004,-208500\n"
    assert csv_of_predictions([[float(np.float32(0.1)), 1 / 3]]) == b"0.1,0.3333333333333333\n"


def test_any_float32_reads_back():
    numbers = np.random.default_rng(0).integers(2**32, size=2000, dtype=np.uint32).view(np.float32)
    numbers = numbers[np.isfinite(numbers)]
    (cells,) = cells_in(csv_of_predictions([numbers.tolist()]))
    np.testing.assert_array_equal(np.array(cells, np.float32), numbers)


def test_no_text_is_a_formula_and_a_negative_number_stays_one():
    formulas = ["=1+1", "+A1", "-1+A1", "@SUM(A1)", " =1", "\n=1", "\t1", "-"]
    harmless = ["-1", "-2.5e-07", "a=b", "a\r=1+1", "Köln"]
    content = csv_text([formulas, harmless]).encode()
    assert cells_in(content) == [[f"'{text}" for text in formulas], harmless]
    assert content.startswith(b"\xef\xbb\xbf")
