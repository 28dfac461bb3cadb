"""Booleans and dates from texts, inside an exported model. What is neither is an error."""

from collections.abc import Callable

import tensorflow as tf

from normscope.families.columns.column import DAY, Column
from normscope.families.columns.numbers import BOOLEANS
from normscope.families.columns.texts import GAPS
from normscope.interface import Tensor

# Its groups are the year, the month, the day, the hour, the minute, the second, and the offset's
# sign, hours and minutes.
_ISO_8601 = (
    r"^(?:(\d{4})-(0[1-9]|1[0-2])(?:-(0[1-9]|[12]\d|3[01]))?)?[T ]?"
    r"(?:(\d{1,4}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?(?:Z|UTC|([-+])(\d\d):?(\d\d)?)?)?$"
)


def booleans_in(column: Column, texts: Tensor) -> Tensor:
    is_word = tf.strings.lower(texts, encoding="utf-8")[:, None] == tf.constant(list(BOOLEANS))
    values = tf.reduce_sum(tf.cast(is_word, tf.float64) * list(BOOLEANS.values()), axis=1)
    return _checked(column, texts, values, tf.reduce_any(is_word, axis=1), "true or false")


def seconds_in(column: Column, texts: Tensor) -> Tensor:
    is_date = tf.strings.regex_full_match(texts, _ISO_8601) & (texts != "")
    dates = tf.where(is_date, texts, "")

    def group(number: int, default: str, dtype: tf.DType = tf.int64) -> Tensor:
        digits = tf.strings.regex_replace(dates, _ISO_8601, rf"\{number}")
        return tf.strings.to_number(tf.where(digits == "", default, digits), dtype)

    # Counted from March, so that a leap day is the last of its year.
    months = 12 * group(1, "1970") + group(2, "1") - 3
    year, month = months // 12, months % 12
    days = 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5
    days += group(3, "1") - 719_469
    is_west = tf.strings.regex_replace(dates, _ISO_8601, r"\7") == "-"
    offset = 60 * group(8, "0") + group(9, "0")
    minutes = 60 * group(4, "0") + group(5, "0") - tf.where(is_west, -offset, offset)
    seconds = tf.cast(DAY * days + 60 * minutes, tf.float64) + group(6, "0", tf.float64)
    return _checked(
        column, texts, seconds, is_date, "a date such as 2024-03-31 or 2024-03-31 17:45"
    )


READERS: dict[str, Callable[[Column, Tensor], Tensor]] = {
    "boolean": booleans_in,
    "date": seconds_in,
}


def _checked(column: Column, texts: Tensor, values: Tensor, is_read: Tensor, wanted: str) -> Tensor:
    """With NaN for a gap."""
    gaps = [gap.lower() for gap in (*GAPS, "none", *column.notation.text_gaps)]
    is_gap = tf.reduce_any(tf.strings.lower(texts, "utf-8")[:, None] == tf.constant(gaps), axis=1)
    is_stray = ~(is_read | is_gap) & (column.notation.missing != "any")
    message = [f"{column.name} should be {wanted}, but has", tf.boolean_mask(texts, is_stray)]
    with tf.control_dependencies([tf.debugging.Assert(~tf.reduce_any(is_stray), message)]):
        return tf.where(is_read & ~is_gap, values, tf.constant(float("nan"), tf.float64))
