"""Reading predictions/examples.csv, which has a row for each test example."""

import io
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from normscope.data.column_names import column_name
from normscope.data.csv_output import as_given
from normscope.data.delimited import delimited_columns
from normscope.data.example_columns import RESERVED
from normscope.data.text import read_json, read_text
from normscope.errors import UserError
from normscope.interface import Array
from normscope.runs import migrate
from normscope.runs.directory import RunDirectory

_NAME_COLUMNS = ("example", *migrate.EARLIER_EXAMPLE_NAMES)
_GROUPED_OR_DECIMAL = r"^-?[1-9]\d{0,2},\d{3}$"


class Cells(Mapping[str, list[str]]):
    """Texts by the header. They are kept in Arrow, in a tenth of the memory of Python's."""

    def __init__(self, arrays: dict[str, pa.Array]) -> None:
        self.arrays = arrays

    def __getitem__(self, column: str) -> list[str]:
        return list(self.arrays[column].to_pylist())

    def __contains__(self, column: object) -> bool:
        return column in self.arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self.arrays)

    def __len__(self) -> int:
        return len(self.arrays)


@dataclass(frozen=True)
class Predictions:
    path: Path
    columns: Cells
    lines: Array | None = None  # On which each row starts, for messages.
    fingerprint: str | None = None  # Of the run's data.
    # For the user's own model, by output: its `task`, `shape` and `classes`.
    targets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    _numbers: dict[str, Array] = field(default_factory=dict, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.columns.arrays[self.name_column])

    @property
    def name_column(self) -> str:
        return _name_column(self.columns)

    @property
    def names(self) -> list[str]:
        """What tells the examples apart, in every run on the same data."""
        return self.columns[self.name_column]

    @property
    def groups(self) -> pa.Array:
        """An example without a group is independent, and has its own name for one."""
        names = self.columns.arrays[self.name_column].cast(pa.string())
        groups = self.columns.arrays.get("group", names).cast(pa.string())
        return pc.if_else(pc.equal(groups, ""), names, groups)

    def categories(self, column: str) -> tuple[list[str], Array]:
        """The column's distinct texts, and each row's place among them."""
        encoded = self.columns.arrays[column].dictionary_encode()
        return encoded.dictionary.to_pylist(), encoded.indices.to_numpy().astype(int)

    def texts(self, column: str, rows: Array) -> list[str]:
        return list(self.columns.arrays[column].take(rows).to_pylist())

    def numbers(self, column: str) -> Array:
        """NaN for a blank. The array is shared, and so cannot be changed."""
        if column not in self._numbers:
            cells = self.columns.arrays[column]
            self._numbers[column] = self._parsed(column, cells, np.arange(len(cells)))
        return self._numbers[column]

    def numbers_or_blanks(self, column: str, rows: Array) -> list[float | None]:
        """None for a blank, which a loss of NaN is not."""
        pairs = zip(self.numbers(column)[rows].tolist(), self.texts(column, rows), strict=True)
        return [number if text else None for number, text in pairs]

    def vectors(self, column: str) -> Array:
        """[rows, values], of cells that list numbers with spaces between them."""
        lists = pc.split_pattern(self.columns.arrays[column], " ")
        lengths = pc.list_value_length(lists).to_numpy()
        values = self._parsed(column, lists.flatten(), pc.list_parent_indices(lists).to_numpy())
        vectors = np.full((len(lengths), lengths.max()), np.nan)
        vectors[np.arange(lengths.max()) < lengths[:, None]] = values
        return vectors

    def _parsed(self, column: str, cells: pa.Array, rows: Array) -> Array:
        """A spreadsheet may have saved decimal commas. Only 1,234 could also mean thousands."""
        with suppress(pa.ArrowInvalid):
            return _floats(cells)
        is_unclear = pc.match_substring_regex(cells, _GROUPED_OR_DECIMAL)
        if pc.any(pc.and_not(pc.match_substring(cells, ","), is_unclear)).as_py():
            cells = pc.replace_substring(cells, ",", ".")
        with suppress(pa.ArrowInvalid):
            return _floats(cells)
        row = next(row for n, row in enumerate(rows) if not _is_a_number(cells[n : n + 1]))
        place = self.path if self.lines is None else f"{self.path}, line {self.lines[row]}"
        raise UserError(
            f"{place}: {column} is {self.columns[column][row]!r}, but should be a plain number "
            "such as 1234.5."
        )


def read_predictions(run: RunDirectory) -> Predictions | None:
    """None for a run that was not tested. A damaged file raises a `UserError`."""
    path = _stored_file(run)
    if path is None:
        return None
    state, targets = run.state(), _targets(run)
    if path.suffix == ".json":
        lines, arrays = None, _vqa_columns(path)
    else:
        lines, arrays = _table_columns(path, _known_headings(state.get("metrics") or (), targets))
    predictions = Predictions(path, Cells(arrays), lines, state.get("fingerprint"), targets)
    if "loss" not in arrays:
        _add_scores(arrays, predictions.targets)
    return predictions


def _stored_file(run: RunDirectory) -> Path | None:
    """An earlier kind of file may be left over from before a run was resumed."""
    folder = run.path / "predictions"
    if (folder / "examples.csv").is_file():
        return folder / "examples.csv"
    earlier = [folder / name for name in migrate.EARLIER_EXAMPLE_FILES if (folder / name).is_file()]
    return earlier[0] if earlier and run.state()["status"] == "finished" else None


def _known_headings(tags: Iterable[str], outputs: Iterable[str]) -> list[str]:
    """As the run wrote them."""
    scores = [tag.removeprefix("test/") for tag in tags if tag.startswith("test/")]
    of_outputs = [f"{output}/{role}" for output in outputs if output for role in RESERVED]
    return [*_NAME_COLUMNS, *RESERVED, *of_outputs, *scores]


def _respelled(headings: list[str], known: Collection[str]) -> list[str]:
    """`Abs Rel` is `abs_rel`, unless the file has that too. Unknown headings are kept."""
    plain = [column_name(heading) for heading in headings]
    types = [name for name in plain if name.endswith("_type")]
    spellings = {column_name(name): name for name in (*types, *known) if name not in headings}
    return [
        heading if heading in known or heading.endswith("_type") else spellings.get(name, heading)
        for heading, name in zip(headings, plain, strict=True)
    ]


def _table_columns(path: Path, known: Collection[str]) -> tuple[Array, dict[str, pa.Array]]:
    def named(labels: Iterable[str]) -> list[str]:
        return ["example" if column_name(label) in _NAME_COLUMNS else label for label in labels]

    file = io.BytesIO(read_text(path).encode())
    lines, found = delimited_columns(path, file, ["example"], named, True, False)
    if not len(lines):
        raise UserError(f"{path} has no rows, but should have one for each test example.")
    arrays: dict[str, pa.Array] = {}
    found = [column for column in found if column.label.strip()]
    headings = _respelled([as_given(column.label.strip()) for column in found], known)
    for column, heading in zip(found, headings, strict=True):
        if heading in arrays:
            raise UserError(f"{path} has two columns called {heading}. Keep one.")
        arrays[heading] = _without_apostrophes(column.texts)
    names = _name_column(arrays)
    if (row := pc.index(arrays[names], "").as_py()) >= 0:
        raise UserError(f"{path}, line {lines[row]}: {names} is empty, but every row needs one.")
    counts = pc.value_counts(arrays[names])
    if len(counts) < len(lines):
        name = counts.field("values").filter(pc.greater(counts.field("counts"), 1))[0].as_py()
        raise UserError(f"{path} has the {names} {name!r} in several rows. Keep one.")
    return lines, arrays


def _name_column(headings: Collection[str]) -> str:
    return "example" if "example" in headings else next(h for h in headings if h in _NAME_COLUMNS)


def _without_apostrophes(cells: pa.Array) -> pa.Array:
    if not pc.any(pc.starts_with(cells, "'")).as_py():
        return cells
    return pa.array([as_given(cell) for cell in cells.to_pylist()], cells.type)


def _vqa_columns(path: Path) -> dict[str, pa.Array]:
    try:
        columns = migrate.vqa_predictions(read_json(path))
    except (KeyError, TypeError):
        columns = {}
    if not any(columns.values()):
        raise UserError(f"{path} should list a question_id and an answer for each test example.")
    return {name: pa.array(cells, pa.string()) for name, cells in columns.items()}


def _targets(run: RunDirectory) -> dict[str, Mapping[str, Any]]:
    with suppress(UserError, KeyError, TypeError, AttributeError):
        described = (run.data() or {})["assets"]["target"]
        by_output = described.get("outputs", {"": described})
        return {name: own for name, own in by_output.items() if own.keys() >= {"task", "shape"}}
    return {}


def _add_scores(arrays: dict[str, pa.Array], targets: Mapping[str, Mapping[str, Any]]) -> None:
    """Those that an earlier version left out, and that follow from the other columns."""
    for score, last in migrate.final_task_score(arrays).items():
        arrays.setdefault(score, arrays[last])
    for output, target in targets.items():
        prefix = f"{output}/" if output else ""
        with suppress(KeyError, ValueError):  # Then the output is shown without scores.
            cells = (arrays[prefix + role].to_pylist() for role in ("target", "prediction"))
            for score, values in migrate.example_scores(target, *cells).items():
                arrays.setdefault(prefix + score, pa.array(values, pa.string()))


def _floats(cells: pa.Array) -> Array:
    filled = pc.if_else(pc.equal(cells, ""), "nan", cells)
    return np.asarray(filled.cast(pa.float64()))


def _is_a_number(cell: pa.Array) -> bool:
    with suppress(pa.ArrowInvalid):
        _floats(cell)
        return True
    return False
