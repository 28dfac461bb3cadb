"""Reading a column as numbers, with its grouping, decimal mark and unit, or as booleans."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from normscope.families.columns.notation import Meaning, Notation, Reading
from normscope.families.columns.texts import Texts, once_per_column, with_plain_signs
from normscope.interface import Array

_NO_AND_YES = (
    *(("false", "true"), ("no", "yes"), ("0", "1"), ("0.0", "1.0"), ("off", "on")),
    *(("f", "t"), ("n", "y"), ("falsch", "wahr"), ("nein", "ja"), ("faux", "vrai")),
    *(("non", "oui"), ("falso", "verdadero"), ("no", "sí"), ("no", "si")),
)
BOOLEANS = {word: float(value) for pair in _NO_AND_YES for value, word in enumerate(pair)}

# Before a number, only a currency is a unit. Anything else makes a code or a band: A11, <=50K.
_CURRENCY = (
    r"[A-Z]{0,3}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|RMB|INR|AUD|CAD|NZD|HKD|SGD|SEK|NOK|DKK|PLN|CZK"
    r"|HUF|BRL|MXN|RUB|KRW|ZAR|TRY|DM|(?:Fr|kr|Rs|Rp)\.?"
)
_AMOUNT = (
    rf"^(?P<open>\(?)(?P<sign>[-+]?)(?P<before>(?:{_CURRENCY})?) ?(?P<inner>[-+]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' \x{2019}]*\d)?[.]?)(?P<power>(?:[eE][-+]?\d+)?)(?P<minus>-?) ?"
    r"(?P<after>(?:[\pL\p{Sc}%°‰][\pL\p{Sc}/°.]{0,11}[23]?)?)(?P<close>\)?)$"
)
_OTHER = {".": ",", ",": "."}

DecimalMark = Callable[[], str | None]  # That of the table's other columns, if they show one.


def read_booleans(texts: Texts, notation: Notation) -> Reading:
    words = texts.distinct.lower().cells
    places = pc.index_in(words, pa.array(list(BOOLEANS), words.type)).fill_null(-1).to_numpy()
    return Reading.of(texts, np.array([*BOOLEANS.values(), np.nan])[places][texts.codes], notation)


def holds_booleans(texts: Texts, notation: Notation) -> bool:
    """Both values, and nothing else. F and N in one column would be two categories."""
    if len(texts.distinct) > len(BOOLEANS):
        return False
    words, reading = texts.distinct.lower(), read_booleans(texts, notation)
    mixes_letters = words.is_in("tf").any() and words.is_in("yn").any()
    has_both = (reading.values == 0).any() and (reading.values == 1).any()
    return has_both and reading.is_clean and not mixes_letters


def read_numbers(texts: Texts, notation: Notation, others: DecimalMark = lambda: None) -> Reading:
    """A minus may also follow the number, or be brackets around it, as in accounts."""
    plain, mark = texts.plain_numbers, plain_decimal_mark(texts)
    if plain is not None and mark is not None and notation.unit != "%":
        marks: dict[str, Meaning] = {mark: "decimal"} if mark else {".": "unclear"}
        return Reading.of(texts, plain, replace(notation, marks=marks, unit=""))

    part = _parts_of_amounts(texts)
    digits, counts = Texts(part["digits"]), np.bincount(texts.codes)
    is_amount = ~digits.is_in([""]) & ~texts.distinct.is_in(notation.text_gaps)
    is_amount &= Texts(part["open"]).is_in([""]) == Texts(part["close"]).is_in([""])
    decimal, unclear = _decimal_mark(digits, counts * is_amount, notation, others)
    is_amount &= digits.matches(_with_decimal(decimal))
    bare = pc.replace_substring_regex(digits.cells, rf"[^\d{decimal}]", "")
    bare = _joined(pc.replace_substring(bare, ",", "."), part["power"])
    values = np.array(pc.if_else(is_amount, bare, None).cast(pa.float64()))
    signs = Texts(_joined(*(part[name] for name in ("open", "sign", "inner", "minus"))))
    values[signs.matches(".*[-(].*")] *= -1

    units = Texts(_joined(part["before"], part["after"]))
    unit, is_foreign = _unit(units, counts * is_amount, values, notation.unit)
    values[is_foreign | np.isinf(values)] = np.nan
    marks = {
        mark: "decimal" if mark == decimal else "thousands"
        for mark in _OTHER
        if (digits.matches(f".*[{mark}].*") & is_amount).any()
    }
    settled = replace(notation, marks=marks or {".": "unclear"}, unit=unit)
    reading = Reading.of(texts, values[texts.codes], settled)
    reading.unclear = None if unclear is None else texts.distinct[unclear]
    reading.units = len(np.unique(units.codes[is_amount]))
    return reading


@once_per_column
def plain_decimal_mark(texts: Texts) -> str | None:
    """Of plain numbers, if it cannot be a mark for thousands. It is "" if they have no mark."""
    if texts.plain_numbers is None:
        return None
    plain = Texts(with_plain_signs(texts.cells))
    marks = [mark for mark in _OTHER if pc.any(pc.match_substring(plain.cells, mark)).as_py()]
    if len(marks) != 1:
        return None if marks else ""
    thousands = rf"[-+]?[1-9]\d{{0,2}}[{marks[0]}]\d{{3}}|[^.,]*"
    is_unclear = plain.sample().matches(thousands).all() and plain.matches(thousands).all()
    return None if is_unclear else marks[0]


def may_hold_numbers(texts: Texts) -> bool:
    return texts.plain_numbers is not None or bool(
        Texts(with_plain_signs(texts.distinct.sample().cells)).matches(_AMOUNT).any()
    )


@once_per_column
def _parts_of_amounts(texts: Texts) -> dict[str, pa.Array]:
    """Of the different cells. They are empty for what is no amount."""
    found = pc.extract_regex(with_plain_signs(texts.distinct.cells), _AMOUNT)
    return {f.name: own.fill_null("") for f, own in zip(found.type, found.flatten(), strict=True)}


def _with_decimal(mark: str) -> str:
    """The pattern of digits with this decimal mark. India groups them in twos."""
    group = rf"[{_OTHER[mark]}' \x{{2019}}]"
    return rf"(?:[1-9]\d{{0,2}}(?:{group}\d{{2,3}})*{group}\d{{3}}|\d*)(?:[{mark}]\d*)?"


def _decimal_mark(
    digits: Texts, counts: Array, notation: Notation, others: DecimalMark
) -> tuple[str, int | None]:
    """The mark, and the place of a cell such as 1.250 if nothing settles what that means."""
    fits = {mark: digits.matches(_with_decimal(mark)) for mark in _OTHER}
    votes = {mark: counts[fits[mark] & ~fits[other]].sum() for mark, other in _OTHER.items()}
    is_either = fits["."] & fits[","] & (counts > 0)
    is_marked = is_either & digits.matches(".*[.,].*")
    if any(votes.values()) or not is_marked.any():
        return max(votes, key=votes.__getitem__), None
    first = int(is_marked.argmax())
    mark = "." if "." in digits[first] else ","
    if (is_marked & digits.matches(f".*[{_OTHER[mark]}].*")).any() and len(notation.marks) < 2:
        return ".", first
    meaning = notation.marks.get(mark)
    if meaning in ("decimal", "thousands"):
        return mark if meaning == "decimal" else _OTHER[mark], None
    usual = others()
    if usual == "," or (usual and mark == ","):
        return usual, None
    # With a point in every cell, these are measurements to three decimals.
    if mark == "." and not (is_either & ~is_marked & ~digits.is_in(["0"])).any():
        return ".", None if usual or meaning is None else first
    # A program that writes 5 for 5.000 would write 1.25 for 1.250.
    is_clear = usual == "." and not (is_marked & digits.matches(".*0")).any()
    return ".", None if is_clear else first


def _unit(units: Texts, counts: Array, values: Array, wanted: str | None) -> tuple[str, Array]:
    """The column's unit, and which cells have another. A zero needs none.

    A later table may leave the `wanted` unit out, unless it is %: 15% may have become 0.15.
    """
    usual = units.distinct[np.bincount(units.codes, counts * (values != 0)).argmax()]
    unit = usual if wanted is None or (not usual and wanted != "%") else wanted
    return unit, ~units.is_in([unit]) & (values != 0)


def _joined(*parts: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*parts, pa.scalar("", parts[0].type))
