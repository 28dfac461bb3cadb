"""How one column becomes numbers: the user's settings, completed from the training rows."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Literal
from unicodedata import normalize

import numpy as np
from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError

from normscope.errors import UserError, some_of, suggest
from normscope.families.columns.cells import Cells, holds_numbers, is_missing
from normscope.interface import Array

log = logging.getLogger(__name__)

Kind = Literal["number", "buckets", "category", "hash", "integer"]
Combiner = Literal["mean", "sum", "sqrtn"]

_MOST_GUESSED_CATEGORIES, _WIDEST_ONE_HOT, _QUANTILES = 200, 1000, 10
WHOLE_NUMBER = re.compile(r"-?[0-9]{1,18}([.]0*)?")  # pandas writes 3.0 in a column with gaps.
ZERO_DECIMALS = re.compile(r"^(-?[0-9]+)[.]0+$")  # As a category, 3.0 is 3.
_OF_IDS = {"separator", "embedding", "combiner"}
_KEYS_OF_KIND = {
    "number": {"standardize"},
    "buckets": {"boundaries", "buckets", "embedding"},
    "category": {"categories", *_OF_IDS},
    "hash": {"buckets", *_OF_IDS},
    "integer": {"buckets", *_OF_IDS},
}


class _Settings(BaseModel):
    """An entry of `data.columns`. docs/columns.md describes the keys."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)

    kind: Kind | None = None
    column: str | None = None
    standardize: bool = True
    boundaries: list[float] | None = None
    buckets: PositiveInt | None = None
    categories: list[str] | None = None
    separator: str | None = None
    embedding: PositiveInt | None = None
    combiner: Combiner = "mean"


@dataclass
class Column:
    """What a run stores. `name` is the entry's, and `source` the column that it reads."""

    name: str
    source: str
    kind: Kind
    mean: float = 0.0
    std: float = 1.0
    fill: float = 0.0  # What a missing number becomes.
    has_gaps: bool = False  # Then a number gets a second input, which is 1 where it is missing.
    boundaries: list[float] = field(default_factory=list)
    categories: list[str] = field(default_factory=list)
    ids: int = 0  # How many there are, for every kind but a number.
    separator: str | None = None
    embedding: int | None = None
    combiner: Combiner = "mean"

    def in_own_units(self) -> "Column":
        return replace(self, mean=0.0, std=1.0, fill=self.mean or self.fill)

    def raw(self, cells: Cells) -> Array:
        """What an exported model is given: texts, or numbers with NaN where one is missing."""
        if self.kind in ("number", "buckets"):
            return cells.numbers(self.source)
        texts = cells.columns[self.source]
        if self.kind == "integer":
            texts = np.array(["" if is_missing(text) else text for text in texts], object)
            for line, text in zip(cells.lines, texts, strict=True):
                if text and not all(map(WHOLE_NUMBER.fullmatch, self.parts(text))):
                    raise UserError(
                        f"{cells.where(self.source)}: should hold whole numbers, but line {line} "
                        f"has {text!r}. For any text, set data.columns.{self.name}.kind=hash."
                    )
        if self.kind == "category":
            unknown = {part for text in set(texts) for part in self.parts(text)}
            unknown -= {*self.categories, ""}
            if unknown:
                shown = some_of(map(repr, sorted(unknown)), 3)
                where = cells.where(self.source)
                log.info("%s: %s becomes all zeros, since training did not have it.", where, shown)
        return texts

    def parts(self, text: str) -> list[str]:
        parts = [text]
        if self.separator is not None:
            parts = [part.strip() for part in text.split(self.separator) if part.strip()]
        return [ZERO_DECIMALS.sub(r"\1", part) for part in parts]


def fitted_columns(cells: Cells, entries: Mapping[str, Any], train: Array) -> list[Column]:
    """An entry is a kind, a dict of settings, or None. `train` has the training rows' places."""
    columns = []
    for name, entry in entries.items():
        key = f"data.columns.{name}"
        settings = _checked(key, entry)
        columns.append(_fitted(name, source_of(cells, name, entry), settings, cells, train))
        if columns[-1].ids > _WIDEST_ONE_HOT and not settings.embedding:
            raise UserError(
                f"{key} has {columns[-1].ids:,} ids, too many for a one-hot vector. Give it a "
                f"width, such as {key}.embedding=16."
            )
    for what, names in (
        ("Numbers", [column.name for column in columns if column.kind == "number"]),
        ("Categories", [column.name for column in columns if column.kind == "category"]),
        ("Gaps are filled with the mean, and flagged", [c.name for c in columns if c.has_gaps]),
    ):
        if names:
            log.info("%s: %s.", what, some_of(names, 20))
    return columns


def source_of(cells: Cells, name: str, entry: Any) -> str:
    return cells.named("data.columns", _checked(f"data.columns.{name}", entry).column or name)


def _checked(key: str, entry: Any) -> _Settings:
    try:
        settings = _Settings.model_validate(entry if isinstance(entry, dict) else {"kind": entry})
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        if problem["type"] == "extra_forbidden":
            hint = suggest(name, _Settings.model_fields)
            raise UserError(f"{key}.{name} is not a setting. {hint}") from None
        raise UserError(f"{key}.{name} is {problem['input']!r}. {problem['msg']}.") from None
    if any(a >= b for a, b in pairwise(settings.boundaries or ())):
        raise UserError(f"{key}.boundaries is {settings.boundaries}, but should be increasing.")
    if settings.boundaries and settings.buckets:
        raise UserError(f"{key} has both boundaries and buckets. Choose one.")
    if settings.separator == "":
        raise UserError(f"{key}.separator is empty, but should be a sign such as ';'.")
    if "combiner" in settings.model_fields_set and not settings.embedding:
        raise UserError(f"{key}.combiner is set, but {key}.embedding is not.")
    return settings


def _fitted(name: str, source: str, settings: _Settings, cells: Cells, train: Array) -> Column:
    key, given = f"data.columns.{name}", settings.model_fields_set - {"kind", "column"}
    kind = settings.kind or _guessed_kind(given, cells.columns[source])
    idle = given - _KEYS_OF_KIND[kind]
    if idle:
        raise UserError(f"{key}.{min(idle)} is set, but the kind {kind} has no use for it.")
    column = Column(name, source, kind, **settings.model_dump(include=_OF_IDS))
    if kind in ("hash", "integer"):
        if not settings.buckets:
            raise UserError(f"{key}.buckets is not set. It must be the number of ids, such as 100.")
        column.ids = settings.buckets
    elif kind == "category":
        texts = cells.columns[source][train].tolist()
        found = sorted({part for text in texts for part in column.parts(text)})
        named = [ZERO_DECIMALS.sub(r"\1", normalize("NFC", c)) for c in settings.categories or ()]
        column.categories = list(dict.fromkeys(named or found)) or [""]
        column.ids = len(column.categories)
        is_guessed = not (settings.kind or given)
        if is_guessed and column.ids > min(_MOST_GUESSED_CATEGORIES, max(len(texts) / 2, 10)):
            raise UserError(
                f"{cells.where(source)}: has {column.ids:,} different texts, such as {texts[0]!r}, "
                f"which is too many for categories. Give it a width with {key}.embedding=16, or "
                f"leave it out, which under data=table is data.ignore=[{name}]."
            )
    else:
        _fit_numbers(column, settings, cells.numbers(source)[train])
    return column


def _guessed_kind(given: set[str], texts: Array) -> Kind:
    if "boundaries" in given or ("buckets" in given and holds_numbers(texts)):
        return "buckets"
    if "buckets" in given:
        return "hash"
    return "number" if holds_numbers(texts) and not given - {"standardize"} else "category"


def _fit_numbers(column: Column, settings: _Settings, values: Array) -> None:
    is_known = ~np.isnan(values)
    known = values[is_known] if is_known.any() else np.zeros(1)
    if column.kind == "buckets":
        shares = np.linspace(0, 1, (settings.buckets or _QUANTILES) + 1)[1:-1]
        column.boundaries = settings.boundaries or np.unique(np.quantile(known, shares)).tolist()
        column.ids = len(column.boundaries) + 1
        return
    column.has_gaps = not is_known.all()
    if settings.standardize:
        column.mean, column.std = float(known.mean()), float(known.std()) or 1.0


def layout_of(columns: Sequence[Column]) -> list[dict[str, Any]]:
    """The arguments of `FeatureColumns`: each column's width, and how it is embedded."""
    layout: list[dict[str, Any]] = []
    for column in columns:
        layout.append({"width": column.embedding or column.ids or 1 + column.has_gaps})
        if column.embedding:
            name = plain_name(column.name)
            layout[-1] |= {"name": name, "ids": column.ids, "combiner": column.combiner}
    return layout


def scales_of(columns: Sequence[Column]) -> list[list[float]]:
    """The means and the deviations by which each value of the joined vector was standardised."""
    pairs: list[tuple[float, float]] = []
    for column in columns:
        pairs += [(0, 1)] * column.ids or [(column.mean, column.std), (0, 1)][: 1 + column.has_gaps]
    return [list(part) for part in zip(*pairs, strict=True)]


def plain_name(name: str) -> str:
    """One that a layer and a SavedModel's input can have. Other signs become their code points."""
    plain = "".join(
        c if c.isascii() and (c.isalnum() or c == "_") else f"_{ord(c):x}_" for c in name
    )
    return plain if plain[0].isalpha() else f"column_{plain}"
