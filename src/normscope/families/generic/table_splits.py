"""Dividing a table's rows, and the fingerprint by which a run knows its table again."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

import numpy as np
import pyarrow.compute as pc

from normscope.data import accounting
from normscope.data.example_keys import ExampleKeys, common_by_chance, first_of_each
from normscope.data.holdout import split_named
from normscope.data.split_record import earlier_columns, recorded
from normscope.data.splitter import SplitOptions, Splits
from normscope.errors import UserError
from normscope.families.columns.cell_keys import cell_keys, joint_keys
from normscope.families.columns.cells import Cells
from normscope.families.columns.settings import list_override
from normscope.families.columns.texts import Texts
from normscope.families.generic.rows import Examples, classes_of, digest_of, split_examples
from normscope.families.generic.table_uses import ColumnUses
from normscope.interface import Array


def given_splits(uses: ColumnUses) -> dict[str, Array]:
    cells = uses.cells
    if "split" not in cells.labels or "split" in uses.target_names:
        return {"train": np.arange(len(cells.lines))}
    texts = cells["split"]
    names = np.array([split_named(text) or "" for text in texts.distinct.tolist()])
    if "" in names and "split" in uses.ignore:
        return {"train": np.arange(len(cells.lines))}
    if "" in names:
        row = np.argmax(names[texts.codes] == "")
        raise UserError(
            f"{cells.path}, line {cells.lines[row]}: split is {texts[row]!r}, but should be "
            "train, validation or test. If the column means something else, set "
            f"{list_override('data.ignore', [*uses.ignore, 'split'])}."
        )
    return {n: np.flatnonzero((names == n)[texts.codes]) for n in dict.fromkeys(names.tolist())}


def divided(
    uses: ColumnUses, given: Mapping[str, Array], task: str | None, options: SplitOptions
) -> Splits:
    readable, earlier = uses.cells.columns.keys(), earlier_columns()
    inputs = sorted({entry.source for entry in uses.inputs} & readable)
    classes = classes_of([np.hstack(list(uses.targets.values()))], task)
    keys = _keys(uses, inputs, classes)
    splits = split_examples(keys, given, options)
    # The rows that an earlier run was trained on are known by the inputs that it had.
    if earlier.get("inputs", inputs) != inputs and readable >= {*earlier["inputs"]}:
        inputs = earlier["inputs"]
        keys = _keys(uses, inputs, classes)
    splits = recorded(keys, splits, columns={"inputs": inputs, "group": uses.roles.group})
    accounting.use("rows", sum(map(len, splits.values())))
    return splits


def _keys(uses: ColumnUses, inputs: Sequence[str], classes: Array | None) -> ExampleKeys:
    cells, roles = uses.cells, uses.roles
    content, targets = joint_keys(cells, inputs), joint_keys(cells, uses.target_names)
    # Ignored columns count too, so that leaving out an input moves no row to another split.
    others = cells.columns.keys() - {*uses.target_names, *roles.counters, "split", *inputs}
    whole_rows = content + joint_keys(cells, others)
    return ExampleKeys(
        "rows",
        lambda place: f"{cells.path}, line {cells.lines[place]}",
        content,
        drawn_by=first_of_each(content, whole_rows) if others else content,
        classes=classes,
        targets=targets,
        is_common=common_by_chance(content, targets, (cell_keys(cells, n) for n in inputs)),
        **roles.split_keys(cells, content),
    )


def fingerprint_of_values(cells: Cells, examples: Mapping[str, Examples]) -> str:
    """It stays when the table is saved in another way."""
    places = (part.inputs[""] for part in examples.values())
    return digest_of(chain(places, (cell_keys(cells, name) for name in cells.columns)))


def fingerprint_of_texts(cells: Cells, examples: Mapping[str, Examples]) -> str:
    """For `data.plain_columns`, under which a cell's spelling counts.

    It is `digest_of` the rows' digest and the columns as arrays, without holding those.
    """
    of_rows = [
        array
        for part in examples.values()
        for array in (part.inputs[""], np.hstack([*part.targets.values()]))
    ]
    digest = hashlib.sha256(b"(1,)" + np.array([digest_of(of_rows)]).tobytes())
    for texts in cells.columns.values():
        digest.update(str((len(texts),)).encode())
        for part in _padded(texts):
            digest.update(part)
    return digest.hexdigest()[:32]


def _padded(texts: Texts) -> Iterator[bytes]:
    """The bytes of a NumPy array of the texts, which could be far too large to hold."""
    width = max(pc.max(pc.utf8_length(texts.cells)).as_py(), 1)
    step = 2**20 // width + 1
    for start in range(0, len(texts), step):
        yield np.array(texts.cells.slice(start, step).to_pylist(), f"U{width}").tobytes()
