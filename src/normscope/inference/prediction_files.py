"""Writing predictions into a folder, one at a time."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from normscope.data.accounting import Account
from normscope.data.csv_output import csv_of_predictions
from normscope.errors import UserError
from normscope.files import new_folder_at, write_json
from normscope.inference.stored import ORIGIN_FILE
from normscope.interface import Array, Arrays
from normscope.serving.outputs import large_as_files
from normscope.serving.predictor import Example, Fields, Prediction, Predictor


def write_predictions(
    path: Path,
    predictor: Predictor,
    predictions: Iterable[Prediction],
    account: Account,
    origin: dict[str, int | str],
) -> list[Fields]:
    """Returns the rows of predictions.csv."""
    rows: list[Fields] = []
    examples: list[Example] = []
    kept: list[Arrays] = []
    names: dict[str, int] = {}
    with new_folder_at(path) as folder:
        for prediction in predictions:
            example, values = prediction.example, prediction.values
            name, files = _unique(example.name, names), predictor.files(example, values)
            files |= large_as_files(prediction.over_draws)
            for ending, content in files.items():
                (folder / f"{name}{_safe(ending)}").write_bytes(content)
            rows.append(prediction.fields | ({"files": name} if files else {}))
            for key, features in prediction.end_points.items():
                file = folder.joinpath("end_points", *map(_safe, f"{key}.npy".split("/")))
                _append_row(file, features, len(rows))
            examples.append(example)
            kept.append({key: values[key].copy() for key in predictor.kept_values})
        for name, content in predictor.closing_files(examples, kept).items():
            (folder / _safe(name)).write_bytes(content)
        columns = list(dict.fromkeys(column for row in rows for column in row))
        cells = ([row.get(column, "") for column in columns] for row in rows)
        (folder / "predictions.csv").write_bytes(csv_of_predictions([columns, *cells]))
        write_json(folder / ORIGIN_FILE, origin)
        if not account.is_clean:
            write_json(folder / "data.json", {"account": account.as_json()})
    return rows


def _unique(wanted: str, counts: dict[str, int]) -> str:
    """Distinct even on a disk that ignores letter case. `counts` notes the names so far."""
    name = stem = _safe(wanted).encode(errors="replace")[:150].decode(errors="ignore")
    while name.casefold() in counts:
        counts[stem.casefold()] += 1
        name = f"{stem}-{counts[stem.casefold()]}"
    counts[name.casefold()] = 1
    return name


def _append_row(path: Path, row: Array, count: int) -> None:
    """To an .npy file, which then has `count` rows. NumPy leaves its header room to grow."""
    header = {"descr": row.dtype.str, "fortran_order": False, "shape": (count, *row.shape)}
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("r+b" if count > 1 else "wb") as file:
        if count > 1:
            np.lib.format.read_magic(file)
            shape = np.lib.format.read_array_header_1_0(file)[0][1:]
            if shape != row.shape:
                raise UserError(
                    f"The end point {path.stem} has shape {list(row.shape)} in row {count - 1}, "
                    f"but {list(shape)} before, and one array cannot hold both. Choose one whose "
                    "shape is fixed, or take it from predict() in Python."
                )
            file.seek(0)
        np.lib.format.write_array_header_1_0(file, header)
        file.seek(0, os.SEEK_END)
        file.write(row.tobytes())


def _safe(name: str) -> str:
    return re.sub(r'[\x00-\x1f/\\:*?"<>|]|^\.\.$', "_", name)
