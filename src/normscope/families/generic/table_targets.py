"""A table's targets: numbers, or the names of classes."""

from collections.abc import Sequence

import numpy as np

from normscope.errors import UserError
from normscope.families.columns.cells import Cells
from normscope.families.columns.kinds import differs_by_row, kind_of, plain_kind
from normscope.families.columns.numbers import BOOLEANS
from normscope.families.columns.settings import Entry
from normscope.families.columns.spellings import folded_texts, usual_spellings
from normscope.families.columns.values import read_values
from normscope.interface import Array


def read_target(cells: Cells, entry: Entry, *, is_lone: bool) -> tuple[Array, Array, str]:
    """The values [rows, 1], whether each row has one, and the column's kind.

    Booleans are two classes, but 0 and 1 among several targets.
    """
    texts, settings, kind = cells[entry.source], entry.settings, kind_of(cells, entry)
    if settings.given - {"missing", "decimal", "exact"} or kind in ("buckets", "hash", "integer"):
        raise UserError(
            f"{entry.key} is about a target, and so can only set `missing`, `decimal`, `exact`, or "
            "one of the kinds number, boolean and category."
        )
    kind = plain_kind(texts) if kind == "constant" else kind
    if kind in ("number", "boolean"):
        values = read_values(cells, entry.source, kind, settings.notation, entry).values
        is_given = ~np.isnan(values)
        if kind == "boolean" and is_lone:  # Each class is named as its first row spells it.
            names = np.array([texts[np.argmax(values == flag)] for flag in (0, 1)])
            values = names[(values == 1).astype(int)]
        return values[:, None], is_given, kind
    if kind != "category" and differs_by_row(texts):
        raise UserError(
            f"{cells.where(entry.source)}: is the target, but has {len(texts.distinct):,} "
            f"different texts, such as {texts[0][:40]!r}. Choose another data.target, or take "
            f"each for a class with {entry.override({'kind': 'category'})}."
        )
    gaps, distinct = settings.notation.text_gaps, texts.distinct.tolist()
    counts = zip(distinct, np.bincount(texts.codes).tolist(), strict=True)
    usual = usual_spellings({text: count for text, count in counts if text not in gaps}, entry)
    names = np.array([usual.get(text, text) for text in distinct])[texts.codes]
    return names[:, None], ~texts.is_in(gaps), "category"


def spelled_as(classes: Sequence[str], values: Array) -> Array:
    """The `values`, in the spelling of a run's `classes` where they have another."""
    if not classes or (values.dtype.kind != "U" and not _are_booleans(classes)):
        return values
    found, places = np.unique(values, return_inverse=True)
    texts = list(map(str, found.tolist()))
    names: dict[str | float, str] = dict(zip(folded_texts(classes), classes, strict=True))
    keys: Sequence[str | float] = folded_texts(texts)
    if _are_booleans(classes):
        names = {BOOLEANS[name.lower()]: name for name in classes}
        keys = [BOOLEANS.get(text.lower(), text) for text in texts]
    pairs = zip(texts, keys, strict=True)
    return np.array([text if text in classes else names.get(key, text) for text, key in pairs])[
        places
    ]


def _are_booleans(classes: Sequence[str]) -> bool:
    return sorted(BOOLEANS.get(name.lower(), -1) for name in classes) == [0, 1]
