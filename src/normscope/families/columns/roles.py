"""The columns that say how a table is split: its group, its order in time, and its counters."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from normscope.data import accounting
from normscope.data.example_keys import mixed, text_keys
from normscope.errors import UserError, some_of
from normscope.families.columns.cells import Cells, holds_numbers, is_missing
from normscope.families.columns.column import WHOLE_NUMBER
from normscope.families.columns.dates import is_in_order, readings_as_dates
from normscope.interface import Array

AUTO = "auto"

_INDIVIDUAL = re.compile(
    r"(patient|subject|participant|person|user|customer|client|student|speaker|author|writer"
    r"|household|donor|animal|mouse|specimen|session|device|group)"
    r"_?(u?id|no|nr|num|number|name|code|key)?\.?"
)
_IDENTIFIER = re.compile(r"(^|[_.])(id|uid|uuid|guid|identifier)($|[_.])|id$")
_WORD_THAT_ENDS_IN_ID = re.compile(r"(ai|umi|aci|ali|lui|qui|oli|bri|gri|_bi|^bi|ipi|ovi|roi)d$")
_TIME = re.compile(r"(^|_)(date|datetime|timestamp)($|_)")
_CODE = re.compile(r"[^\W\d]+[-_ ]?\d+")  # As in P017.
_FEWEST_INDIVIDUALS, _FEWEST_NAMED, _FEWEST_UNNAMED = 3, 10, 20  # Different values.
_MOST_ROWS_OF_A_NAME = 10  # On average. A text with more is a category.


@dataclass(frozen=True)
class Roles:
    group: str | None = None
    order_by: str | None = None
    times: Array | None = None
    counters: tuple[str, ...] = ()  # They have another value in each row.
    # What tells a model only which row, whose or when it is, and so is no input. With the reason.
    not_inputs: dict[str, str] = field(default_factory=dict)

    def split_keys(self, cells: Cells, content: Array) -> dict[str, Any]:
        """For `ExampleKeys`. A row without a group is a group of its own, with its copies."""
        if self.group is None:
            return {"times": self.times}
        texts = cells.columns[self.group]
        groups = np.where([is_missing(t) for t in texts], content, cell_keys(cells, self.group))
        return {"times": self.times, "groups": groups, "group_name": self.group}


def roles_of(
    cells: Cells,
    group: str | None,
    order_by: str | None,
    *,
    targets: Collection[str] = (),
    inputs: Collection[str] = (),
) -> Roles:
    """`group` and `order_by` are the settings. `inputs` are those that the user has asked for."""
    others = [name for name in cells.columns if name not in (*targets, "split")]
    free = [name for name in others if name not in inputs]
    distinct = np.unique(joint_keys(cells, cells.columns), return_index=True)[1]  # Rows.
    counters = tuple(name for name in free if _is_a_counter(name, cells.columns[name][distinct]))
    identifier = _repeating_identifier(cells, [n for n in free if n not in counters], distinct)
    dates, times = _ordered_dates(cells, others)

    if group == AUTO:
        group = identifier
    elif group is not None:
        group = cells.named("data.group", group)
    if group:
        count = len(np.unique(cell_keys(cells, group)))
        accounting.say(
            f"Split by {group}: the rows of each of its {count:,} values stay together. "
            "data.group=null splits by row."
        )
    if order_by == AUTO:
        order_by = dates
    elif order_by is not None:
        order_by = cells.named("data.order_by", order_by)
        times = _times_in(cells, order_by)
    if order_by and times is not None:
        times = _with_gaps_first(cells, order_by, times)
        accounting.say(
            f"Split in time, by {order_by}: the latest rows are held out. data.order_by=null "
            "splits at random."
        )

    not_inputs = dict.fromkeys(counters, "numbers the rows")
    not_inputs |= {name: "is an identifier" for name in (identifier, group) if name}
    for name in filter(None, (dates, order_by)):
        if not _as_plain_numbers(cells.columns[name]):
            not_inputs[name] = "holds dates"
    return Roles(group, order_by, times if order_by else None, counters, not_inputs)


def without_choices(group: str | None, order_by: str | None) -> tuple[None, None]:
    """The settings under `data.plain_split`, which knows neither groups nor time."""
    for key, value in (("group", group), ("order_by", order_by)):
        if value not in (None, AUTO):
            raise UserError(f"data.{key} needs data.plain_split=false.")
    return None, None


def cell_keys(cells: Cells, name: str) -> Array:
    """A number's key follows from its value, however it was written."""

    def plain(text: str) -> str:
        if WHOLE_NUMBER.fullmatch(text):
            return str(int(text.partition(".")[0]))
        try:
            number = float(text.replace(",", "."))
        except ValueError:
            return "" if is_missing(text) else text
        return "" if np.isnan(number) else f"{number:.17g}"

    if name not in cells.keys:
        places: dict[str, int] = {}
        place_of = [places.setdefault(text, len(places)) for text in cells.columns[name].tolist()]
        cells.keys[name] = mixed(text_keys(map(plain, places)), name)[place_of]
    return cells.keys[name]


def joint_keys(cells: Cells, names: Iterable[str]) -> Array:
    """Each row's key over some columns, in whichever order those are."""
    keys = np.zeros(len(cells.lines), np.uint64)
    for name in names:
        keys += cell_keys(cells, name)
    return keys


def _is_named_as_an_identifier(name: str) -> bool:
    is_an_id = _IDENTIFIER.search(name) and not _WORD_THAT_ENDS_IN_ID.search(name)
    return bool(is_an_id or _INDIVIDUAL.fullmatch(name))


def _is_a_counter(name: str, texts: Array) -> bool:
    """Another value in each row: under an identifier's name, or as whole numbers with few gaps."""
    if len(texts) < _FEWEST_NAMED or len(set(texts)) < len(texts):
        return False
    are_whole = all(map(WHOLE_NUMBER.fullmatch, texts))
    if _is_named_as_an_identifier(name):
        return are_whole or not _holds_fractions(texts)
    if not are_whole or len(texts) < _FEWEST_UNNAMED:
        return False
    return bool(np.ptp(texts.astype(float)) < 2 * len(texts))


def _repeating_identifier(cells: Cells, names: list[str], rows: Array) -> str | None:
    """Of several, an individual's comes first, and then the one with the largest groups."""
    found = []
    for name in names:
        texts = [text for text in cells.columns[name][rows] if not is_missing(text)]
        values = np.array(list(dict.fromkeys(texts)), object)
        if len(values) < len(texts) and _are_identifiers(name, values, len(texts)):
            found.append((not _INDIVIDUAL.fullmatch(name), len(values), name))
    return min(found)[2] if found else None


def _are_identifiers(name: str, values: Array, rows: int) -> bool:
    if _is_named_as_an_identifier(name):
        is_numbered = _INDIVIDUAL.fullmatch(name) and re.search(r"\d", values[0])
        fewest = _FEWEST_INDIVIDUALS if is_numbered else _FEWEST_NAMED
        return len(values) >= fewest and not _holds_fractions(values)
    if len(values) < _FEWEST_UNNAMED or holds_numbers(values) or readings_as_dates(values):
        return False
    are_names = 1.5 <= rows / len(values) <= _MOST_ROWS_OF_A_NAME
    return are_names or all(map(_CODE.fullmatch, values))


def _holds_fractions(texts: Array) -> bool:
    return any(re.fullmatch(r"[-+]?\d*[.,]\d*[1-9]\d*", text) for text in texts)


def _ordered_dates(cells: Cells, names: list[str]) -> tuple[str | None, Array | None]:
    for name in names:
        texts = cells.columns[name]
        readings = readings_as_dates(texts)
        if not readings and _TIME.search(name):
            readings = _as_plain_numbers(texts)
        ordered = [times for times in readings if is_in_order(times)]
        if ordered:
            return name, max(ordered, key=_steps_in_order)
    return None, None


def _times_in(cells: Cells, name: str) -> Array:
    texts = cells.columns[name]
    readings = readings_as_dates(texts) or _as_plain_numbers(texts)
    if not readings:
        raise UserError(
            f"data.order_by is {name}, which has {some_of(map(repr, dict.fromkeys(texts)), 3)}, "
            "but should hold numbers, or dates in one form such as 2024-03-31."
        )
    orders = {np.argsort(times, kind="stable").tobytes() for times in readings}
    if len(orders) > 1 and not any(map(is_in_order, readings)):
        raise UserError(
            f"{cells.where(name)}: {texts[0]} could have the day or the month first. Save the "
            "dates as 2024-03-31."
        )
    return max(readings, key=_steps_in_order)


def _steps_in_order(times: Array) -> int:
    steps = np.diff(times)
    return int(max((steps > 0).sum(), (steps < 0).sum()))


def _as_plain_numbers(texts: Array) -> list[Array]:
    try:
        return [np.array([np.nan if is_missing(t) else float(t.replace(",", ".")) for t in texts])]
    except ValueError:
        return []


def _with_gaps_first(cells: Cells, name: str, times: Array) -> Array:
    lines = (f"{cells.path}, line {line}" for line in cells.lines[np.isnan(times)])
    accounting.remark("rows", f"without a {name}, taken for the earliest", lines)
    return np.where(np.isnan(times), -np.inf, times)
