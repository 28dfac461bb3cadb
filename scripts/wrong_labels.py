"""Plants wrong labels, trains with the defaults, and counts how many of those named are planted.

    python scripts/wrong_labels.py FOLDER [NAME ...] [--seeds 1 2] [--shares 0 0.01 0.05 0.1]

FOLDER holds tables/, omniglot/ and orl_faces/. A planted class is any other, and a planted amount
is another row's. Validation gets its share too, as it would in practice.
"""

import argparse
import contextlib
import csv
import io
import logging
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
from PIL import Image

from normscope.commands import train
from normscope.interface import Array

Plant = Callable[..., Array]
Data = tuple[
    list[str], Sequence[str | None], Array
]  # Overrides, and each example's name and change.
_MOST_ROWS = 6000


def planted(values: Array, share: float, seed: int, *, are_amounts: bool = False) -> Array:
    random, values = np.random.default_rng(seed), np.array(values)
    pool = values.copy() if are_amounts else np.unique(values)
    for row in random.choice(len(values), round(share * len(values)), replace=False):
        values[row] = random.choice(pool[pool != values[row]])
    return values


def is_validation(count: int) -> Array:
    return np.random.default_rng(0).permutation(count) < count // 6


def table(file: str, target: str, *settings: str, source: Path, to: Path, plant: Plant) -> Data:
    text = (source / "tables" / file).read_text()
    header, *rows = csv.reader(io.StringIO(text), delimiter=";" if ";" in text[:80] else ",")
    rows, column = rows[:_MOST_ROWS], header.index(target)
    truth = np.array([row[column] for row in rows])
    given = plant(truth, are_amounts="data.task=regression" in settings)
    held = is_validation(len(rows))
    with (to / "t.csv").open("w", newline="") as out:
        csv.writer(out).writerow([*header, "split"])
        for row, value, is_held in zip(rows, given, held, strict=True):
            split = "validation" if is_held else "train"
            csv.writer(out).writerow([*row[:column], value, *row[column + 1 :], split])
    names = [None if is_held else f"line {n + 2} of t.csv" for n, is_held in enumerate(held)]
    data = ["model=keras", "data=table", f"data.root={to / 't.csv'}", f"data.target={target}"]
    return [*data, *settings], names, given != truth


@cache
def characters(source: Path) -> tuple[Array, Array]:
    """Omniglot's, each with the name of its alphabet."""
    with zipfile.ZipFile(source / "omniglot" / "images_background.zip") as archive:
        wanted = ("Braille", "Korean", "Latin", "Sanskrit")
        files = [n for n in archive.namelist() if n.endswith(".png") and n.split("/")[1] in wanted]
        images = [Image.open(archive.open(name)).convert("L").resize((24, 24)) for name in files]
    return 255 - np.array(images)[..., None], np.array([name.split("/")[1] for name in files])


def clusters(source: Path) -> tuple[Array, Array]:
    """Generated. The classes overlap, so that the best accuracy is about 0.95."""
    random = np.random.default_rng(0)
    y = random.integers(5, size=3000)
    return 3.1 * np.eye(5, 12)[y] + random.normal(size=(3000, 12)), y


def arrays(
    load: Callable[[Path], tuple[Array, Array]], *, source: Path, to: Path, plant: Plant
) -> Data:
    x, truth = load(source)
    y, held, path = plant(truth), is_validation(len(x)), to / "a.npz"
    np.savez(path, x_train=x[~held], y_train=y[~held], x_val=x[held], y_val=y[held])
    names = [f"row {row} of x_train in {path}" for row in range((~held).sum())]
    return ["model=keras", "data=arrays", f"data.root={path}"], names, (y != truth)[~held]


def faces(*, source: Path, to: Path, plant: Plant) -> Data:
    files = sorted((source / "orl_faces").glob("s*/*.pgm"))
    truth = np.array([file.parent.name for file in files])
    given, names = plant(truth), []
    for file, person in zip(files, given, strict=True):
        split = "validation" if file.stem in ("1", "2") else "train"
        copy = to / "faces" / split / person / f"{file.parent.name}_{file.name}"
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
        names.append(str(copy) if split == "train" else None)
    data = ["data=image_folder", f"data.root={to / 'faces'}", "data.task=classification"]
    return ["model=keras", *data, "data.image_size=24", "data.cache=false"], names, given != truth


DATA: dict[str, Callable[..., Data]] = {
    "penguins": partial(table, "penguins.csv", "species"),
    "adult": partial(table, "adult.csv", "income"),
    "wine": partial(table, "wine_red.csv", "quality", "data.task=classification"),
    "auto_mpg": partial(table, "auto_mpg.csv", "mpg", "data.task=regression"),
    "taxis": partial(table, "taxis.csv", "fare", "data.task=regression", "data.ignore=[total,tip]"),
    "clusters": partial(arrays, clusters),
    "omniglot": partial(arrays, characters),
    "faces": faces,
}
_SETTINGS = ("trainer.steps=600", "trainer.eval_every=100", "trainer.batch_size=32")
_QUICKER = ("logger=local", "logger.samples=0", "collections=none", "hardware.threads=1")


def counts(name: str, source: Path, share: float, seed: int) -> Array:
    """How many were planted in training, how many are named, and how many are both."""
    with tempfile.TemporaryDirectory() as folder:
        plant, run = partial(planted, share=share, seed=seed), Path(folder, "run")
        data, names, is_wrong = DATA[name](source=source, to=Path(folder), plant=plant)
        with contextlib.redirect_stdout(io.StringIO()):
            train.main([*data, *_SETTINGS, *_QUICKER, f"seed={seed}", f"hydra.run.dir={run}"])
        with (run / "highest_losses.csv").open(encoding="utf-8-sig", newline="") as file:
            rows = [row for row in csv.DictReader(file) if row["likely_wrong"] == "true"]
    named = {row["example"].partition(" (")[0] for row in rows}
    wrong = {name for name, changed in zip(names, is_wrong, strict=True) if name and changed}
    return np.array([len(wrong), len(named), len(wrong & named)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(DATA))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--shares", type=float, nargs="+", default=[0, 0.01, 0.05, 0.1])
    options = parser.parse_args()
    logging.disable(logging.INFO)
    print("| Data | " + " | ".join(f"{share:.0%} planted" for share in options.shares) + " |")
    for name in options.names:
        cells = []
        for share in options.shares:
            found = (counts(name, options.folder, share, seed) for seed in options.seeds)
            wrong, named, right = np.sum(list(found), axis=0)
            cells.append(f"{right} of {named} named, of {wrong}" if share else f"{named} named")
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
