"""`trainer.leave_out`: finding training examples by their names."""

import re
from collections.abc import Sequence

import numpy as np

from normscope.errors import UserError, some_of
from normscope.interface import DataSource

_END_OF_A_WORD = re.compile(r"[,:]? |$")


def left_out_rows(data: DataSource, entries: Sequence[str]) -> list[int]:
    """Indices in the training split. An entry is a whole name, or its first words."""
    if not entries:
        return []
    if data.stream or data.splits["train"].is_drawn:
        raise UserError(
            "trainer.leave_out is set, but this data streams or draws its training examples, so "
            "they have no names."
        )
    names = data.example_names("train", np.arange(len(data.splits["train"])))
    wanted, found, rows = set(entries), set(), []
    for row, name in enumerate(names):
        if own := wanted & {name[: end.start()] for end in _END_OF_A_WORD.finditer(name)}:
            found |= own
            rows.append(row)
    if unknown := [entry for entry in entries if entry not in found]:
        raise UserError(
            f"trainer.leave_out has {some_of(map(repr, unknown))}, but no training example has "
            f"such a name. The first is {names[0]!r}. Held-out examples cannot be left out."
        )
    if len(rows) == len(names):
        raise UserError(f"trainer.leave_out matches all {len(names):,} training examples.")
    return rows
