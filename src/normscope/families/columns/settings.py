"""An entry of `data.columns`. docs/columns.md describes the keys."""

import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError

from normscope.errors import UserError, suggest
from normscope.families.columns.cells import Cells
from normscope.families.columns.column import Combiner, Kind, plain_name
from normscope.families.columns.notation import Notation

_OF_NUMBERS = {"decimal", "missing"}
_OF_IDS = {"separator", "embedding", "combiner"}
_KEYS_OF_KIND = {
    "number": {"standardize", *_OF_NUMBERS},
    "buckets": {"boundaries", "buckets", "embedding", *_OF_NUMBERS},
    "boolean": {"missing"},
    "date": {"day_first", "missing"},
    "category": {"categories", "missing", "exact", *_OF_IDS},
    "text": {"embedding", "combiner", "missing"},
    "hash": {"buckets", *_OF_IDS},
    "integer": {"buckets", *_OF_IDS},
}


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)

    kind: Kind | None = None
    column: str | None = None
    missing: list[str] | Literal["any"] | None = None
    decimal: Literal["point", "comma"] | None = None
    day_first: bool | None = None
    exact: bool = False
    standardize: bool = True
    boundaries: list[float] | None = None
    buckets: PositiveInt | None = None
    categories: list[str] | None = None
    separator: str | None = None
    embedding: PositiveInt | None = None
    combiner: Combiner = "mean"

    @property
    def given(self) -> set[str]:
        return self.model_fields_set - {"kind", "column"}

    @property
    def notation(self) -> Notation:
        notation = Notation(day_first=self.day_first, exact=self.exact, missing=self.missing)
        if self.decimal == "point":
            notation.marks = {".": "decimal", ",": "thousands"}
        elif self.decimal == "comma":
            notation.marks = {",": "decimal", ".": "thousands"}
        return notation


@dataclass(frozen=True)
class Entry:
    """A column that is to be read, with what the user has set for it."""

    name: str
    source: str  # The table's column.
    settings: Settings
    is_listed: bool = False  # Whether the user has asked for it, in whichever way.

    @classmethod
    def of(cls, cells: Cells, name: str, given: Any = None) -> "Entry":
        """`given` is a kind, a dict of settings, or None."""
        settings = _checked(f"data.columns.{name}", given)
        source = cells.named("data.columns", settings.column or name)
        return cls(str(name), source, settings, given is not None)

    @property
    def key(self) -> str:
        return f"data.columns.{self.name}"

    def require_use_of_keys(self, kind: str) -> None:
        if idle := self.settings.given - _KEYS_OF_KIND[kind]:
            raise UserError(
                f"{self.key}.{min(idle)} is set, but the kind {kind} has no use for it."
            )

    def override(self, changes: Mapping[str, Any]) -> str:
        """What to add to the command, as it is typed into a shell."""
        key, settings = self.key, self.settings
        if re.search(r"[.=@]", self.name):  # A key cannot have these signs.
            key = f"data.columns.{plain_name(self.name)}"
            changes = {"column": self.source, **changes}
        if settings.kind and settings.model_fields_set == {"kind"}:  # A dict would replace it.
            changes = {"kind": settings.kind, **changes}
        elif len(changes) == 1:
            ((name, value),) = changes.items()
            is_all = name == "kind" and not (settings.given or settings.column)
            return shlex.quote(f"{key}{'' if is_all else f'.{name}'}={_written(value)}")
        pairs = ",".join(f"{name}:{_written(value)}" for name, value in changes.items())
        return shlex.quote(f"{key}={{{pairs}}}")


def list_override(key: str, names: list[str]) -> str:
    return shlex.quote(f"{key}={_written(names)}")


def _written(value: Any) -> str:
    """In Hydra's grammar."""
    if isinstance(value, list):
        return f"[{','.join(map(_written, value))}]"
    is_a_word = isinstance(value, str) and re.fullmatch(r"[A-Za-z]\w*", value, re.ASCII)
    if is_a_word and value.lower() not in ("null", "true", "false", "inf", "nan"):
        return value
    return json.dumps(value, ensure_ascii=False)


def _checked(key: str, entry: Any) -> Settings:
    try:
        settings = Settings.model_validate(entry if isinstance(entry, dict) else {"kind": entry})
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        if problem["type"] == "extra_forbidden":
            hint = suggest(name, Settings.model_fields)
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
