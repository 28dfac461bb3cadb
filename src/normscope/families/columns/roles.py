"""The columns that say how a table is split: its group, its order in time, and its counters."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from normscope.data import accounting
from normscope.data.example_keys import distinct, first_of_each
from normscope.errors import UserError, some_of
from normscope.families.columns.cell_keys import cell_keys, joint_keys
from normscope.families.columns.cells import Cells
from normscope.families.columns.dates import is_in_order, possible_readings
from normscope.families.columns.identifiers import (
    is_a_counter,
    is_named_as_an_identifier,
    repeating_identifier,
)
from normscope.families.columns.texts import Texts
from normscope.interface import Array

AUTO = "auto"

# Names under which plain numbers are times. The weaker ones also name cycles and durations.
_DATE = re.compile(r"(^|_)(date|datetime|timestamp)($|_)|date$")
_PERIOD = re.compile(r"day|week|month|period")
_CLOCK = re.compile(r"(^|_)(time|ts|year|created|created_at)$")
_EARLIEST_CLOCK = 1800  # As a year. Seconds since 1970 are larger still.


@dataclass(frozen=True)
class Roles:
    group: str | None = None
    order_by: str | None = None
    times: Array | None = None
    counters: tuple[str, ...] = ()  # They have another value in each row.
    identifiers: tuple[str, ...] = ()  # Those, and what else only tells whose row it is.

    def split_keys(self, cells: Cells, content: Array) -> dict[str, Any]:
        """For `ExampleKeys`. A row without a group is a group of its own, with its copies."""
        if self.group is None:
            return {"times": self.times}
        groups = np.where(cells[self.group].is_missing, content, cell_keys(cells, self.group))
        return {"times": self.times, "groups": groups, "group_name": self.group}

    def group_texts(self, cells: Cells) -> Array | None:
        """Each row's group, spelt as in the group's first row. It is "" for a row without one."""
        if self.group is None:
            return None
        texts = cells[self.group]
        codes = first_of_each(cell_keys(cells, self.group), texts.codes)
        return np.where(texts.is_missing, "", np.array(texts.distinct.tolist(), object)[codes])


def roles_of(
    cells: Cells,
    group: str | None,
    order_by: str | None,
    *,
    targets: Sequence[str] = (),
    inputs: Collection[str] = (),
    content: Array | None = None,
    usual_group: str | None = None,
    may_be_group: Callable[[str], bool] = lambda name: True,
    day_first: Mapping[str, bool | None] | None = None,
) -> Roles:
    """`group` and `order_by` are the settings. `inputs` are those that the user has asked for.

    `content` has the keys of inputs that are no cells. `usual_group` is the group if no identifier
    is found. `day_first` has that setting by column.
    """
    others = [name for name in cells.columns if name not in (*targets, "split")]
    day_first = day_first or {}
    dates, times = _ordered_dates(cells, others, day_first)
    whole_rows = joint_keys(cells, cells.columns) + (0 if content is None else content)
    once = np.sort(np.unique(whole_rows, return_index=True)[1])
    free = [name for name in others if name != dates]
    counters = tuple(n for n in free if n not in inputs and is_a_counter(cells, n, once))
    free = [name for name in free if name not in counters and may_be_group(name)]
    identifier = repeating_identifier(cells, free, once, targets)

    if group == AUTO and identifier in inputs:
        group = None
        accounting.say(
            f"{identifier} is an input, so its values are scored after they were trained on. "
            f"data.group={identifier} scores new ones."
        )
    elif group == AUTO:
        group = identifier or (usual_group if usual_group in cells.columns else None)
    elif group is not None:
        group = cells.named("data.group", group)
    if group:
        count = len(distinct(cell_keys(cells, group)))
        accounting.say(
            f"Split by {group}: the rows of each of its {count:,} values stay together. "
            "data.group=null splits by row."
        )
    if order_by == AUTO:
        order_by = dates
    elif order_by is not None:
        order_by = cells.named("data.order_by", order_by)
        times = _times_in(cells, order_by, day_first.get(order_by))
    if order_by and times is not None:
        times = _with_gaps_first(cells, order_by, times)
        accounting.say(
            f"Split in time, by {order_by}: the latest rows are held out. data.order_by=null "
            "splits at random."
        )

    # A number without such a name may well be a measurement. Among groups, it cannot leak.
    named = (
        name
        for name in filter(None, (identifier, group))
        if is_named_as_an_identifier(name) or cells[name].plain_numbers is None
    )
    identifiers = tuple(dict.fromkeys([*counters, *named]))
    return Roles(group, order_by, times if order_by else None, counters, identifiers)


def without_choices(group: str | None, order_by: str | None) -> tuple[None, None]:
    """The settings under `data.plain_split`, which knows neither groups nor time."""
    for key, value in (("group", group), ("order_by", order_by)):
        if value not in (None, AUTO):
            raise UserError(f"data.{key} needs data.plain_split=false.")
    return None, None


def _readings(texts: Texts, day_first: bool | None) -> list[Array]:
    """As dates. A few words, such as "unknown", stand for gaps."""
    readings = possible_readings(texts)
    chosen = [readings[day_first]] if day_first in readings else readings.values()
    return [times for times in chosen if np.isfinite(times[~texts.is_missing]).mean() > 0.5]


def _ordered_dates(
    cells: Cells, names: list[str], day_first: Mapping[str, bool | None]
) -> tuple[str | None, Array | None]:
    for name in names:
        texts = cells[name]
        ordered = list(filter(is_in_order, _readings(texts, day_first.get(name))))
        if ordered:
            return name, max(ordered, key=_steps_in_order)
        is_period, is_clock = _PERIOD.fullmatch(name), _CLOCK.search(name)
        numbers = texts.plain_numbers if _DATE.search(name) or is_period or is_clock else None
        if numbers is None or (is_clock and (numbers < _EARLIEST_CLOCK).any()):
            continue
        if is_in_order(numbers, 1.0) or (not is_period and is_in_order(numbers)):
            return name, numbers
    return None, None


def _times_in(cells: Cells, name: str, day_first: bool | None) -> Array:
    texts = cells[name]
    numbers = texts.plain_numbers
    readings = _readings(texts, day_first) if numbers is None else [numbers]
    if not readings:
        found = some_of(map(repr, texts.distinct.tolist()), 3)
        raise UserError(
            f"data.order_by is {name}, which has {found}, but should hold numbers, or dates such "
            "as 2024-03-31."
        )
    orders = {np.argsort(times, kind="stable").tobytes() for times in readings}
    if len(orders) > 1 and not any(map(is_in_order, readings)):
        raise UserError(
            f"{cells.where(name)}: {texts[0]} could have the day or the month first, and "
            "data.order_by needs to know. Save the dates as 2024-03-31."
        )
    return max(readings, key=_steps_in_order)


def _steps_in_order(times: Array) -> int:
    steps = np.diff(times)
    return int(max((steps > 0).sum(), (steps < 0).sum()))


def _with_gaps_first(cells: Cells, name: str, times: Array) -> Array:
    lines = (f"{cells.path}, line {line}" for line in cells.lines[np.isnan(times)])
    accounting.remark("rows", f"without a {name}, taken for the earliest", lines)
    return np.where(np.isnan(times), -np.inf, times)
