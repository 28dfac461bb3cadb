"""A column's name, whatever its case and spacing in the file."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache

from normscope.errors import UserError

OtherNames = Mapping[str, Sequence[str]]  # For a column that is not there, in order of preference.
Namer = Callable[[Iterable[str]], list[str]]  # From labels to the columns' names.


class MissingColumnError(UserError):
    pass


@lru_cache(1024)
def column_name(label: str) -> str:
    return re.sub(r"[\s_-]+", "_", label.strip().strip("\"'#").strip().lower())


def names_of(labels: Iterable[str], other_names: OtherNames) -> list[str]:
    names = [column_name(label) for label in labels]
    for name, others in other_names.items():
        found = next((other for other in (name, *others) if other in names), name)
        names = [name if each == found else each for each in names]
    return names
