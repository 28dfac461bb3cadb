"""Public data sets from $NORMSCOPE_TEST_DATA, as inputs and targets in the order of their files.

Tables are in their own units, with categories one-hot after the numbers and without incomplete
rows. Amounts have the shape [examples, 1], and classes [examples]. Images are uint8, of the shape
[examples, height, width, channels].
"""

import os
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from corpus.splits import Array

Examples = tuple[Array, Array]


def penguins(target: str = "species") -> Examples:
    """333 birds with 4 measurements. They are sorted by the 3 species, and `sex` has 2 classes."""
    table = _table("penguins.csv").dropna()
    return _inputs(table, table.columns[2:6]), _classes(table[target])


def mpg() -> Examples:
    """392 cars with 7 numbers, and their miles per gallon."""
    table = _table("auto_mpg.csv", na_values="?").dropna()
    return _inputs(table, table.columns[1:8]), _amounts(table["mpg"])


def wine() -> Examples:
    """1,599 wines with 11 numbers, and their quality as an amount from 3 to 8."""
    table = _table("wine_red.csv", sep=";")
    return _inputs(table, table.columns[:11]), _amounts(table["quality"])


def adult() -> Examples:
    """30,162 people with 5 numbers and 4 categories. A quarter have class 1, a high income."""
    table = _table("adult.csv")
    numbers = ["age", "education_num", "capital_gain", "capital_loss", "hr_per_week"]
    categories = ["marital", "occupation", "relationship", "sex"]
    return _inputs(table, numbers, categories), _classes(table["income"])


def bikes() -> Examples:
    """17,379 successive hours with 7 numbers and the hour of the day, and the bikes rented."""
    table = _table("bike_hour.csv")
    numbers = ["yr", "season", "workingday", "weathersit", "temp", "hum", "windspeed"]
    return _inputs(table, numbers, ["hr"]), _amounts(table["cnt"])


def taxis() -> Examples:
    """6,433 rides with their distance, minutes, passengers and tolls, and the fare in dollars."""
    table = _table("taxis.csv", parse_dates=["pickup", "dropoff"])
    table["minutes"] = (table["dropoff"] - table["pickup"]).dt.total_seconds() / 60
    return _inputs(table, ["distance", "minutes", "passengers", "tolls"]), _amounts(table["fare"])


def ames() -> Examples:
    """1,460 houses with 8 numbers, and their price in dollars."""
    table = _table("ames_train.csv")
    sizes = ["GrLivArea", "TotalBsmtSF", "LotArea", "GarageCars", "FullBath"]
    numbers = ["OverallQual", "OverallCond", "YearBuilt", *sizes]
    return _inputs(table, numbers), _amounts(table["SalePrice"])


def reviews() -> Examples:
    """1,000 sentences about restaurants. Half have class 1, which is praise."""
    table = _table("reviews.tsv", sep="\t", quoting=3).dropna()
    return table["Review"].to_numpy(str), _classes(table["Liked"])


def questions(answers: int = 10) -> Examples:
    """DAQUAR's questions about rooms that have one of the most frequent `answers`."""
    lines = (_root() / "daquar/qa.894.raw.train.format_triple").read_text().splitlines()
    texts, given = pd.Series(lines[0::3]), pd.Series(lines[1::3])
    is_kept = given.isin(given.value_counts().index[:answers])
    return texts[is_kept].to_numpy(str), _classes(given[is_kept])


def airline() -> Array:
    """The passengers of 144 successive months, in thousands."""
    return _amounts(_table("airline_passengers.csv")["Passengers"])[:, 0]


def characters(count: int = 10, side: int = 20) -> Examples:
    """Omniglot's first characters, with 20 drawings each. Ink is bright, on black."""
    return _omniglot(count, side, depth=3)


def alphabets(count: int = 4, side: int = 20) -> Examples:
    """The same by alphabet, with about 500 drawings each."""
    return _omniglot(count, side, depth=2)


def faces(people: int = 40, side: int = 24) -> Examples:
    """10 grey portraits of each person."""
    paths = [_root() / f"orl_faces/s{n // 10 + 1}/{n % 10 + 1}.pgm" for n in range(10 * people)]
    return _images(paths, (side, side), "L"), np.arange(10 * people) // 10


def room_depths(height: int = 24, width: int = 32) -> Examples:
    """320 colour photos of NYU Depth v2, and each pixel's depth in metres, in one channel."""
    depths = _images(_rooms("nyu_depths"), (width, height), "L")
    return _images(_rooms("nyu_images"), (width, height), "RGB"), depths / np.float32(25.5)


def room_labels(height: int = 24, width: int = 32) -> Examples:
    """The same photos, and each pixel's class, of 40. The wall is 0, and the floor 1."""
    labels = _images(_rooms("nyu_labels40"), (width, height), "L", Image.Resampling.NEAREST)
    return _images(_rooms("nyu_images"), (width, height), "RGB"), labels[..., 0].astype("int64")


def _root() -> Path:
    if not os.environ.get("NORMSCOPE_TEST_DATA"):
        raise SystemExit("The corpus needs real data. Set NORMSCOPE_TEST_DATA to its folder.")
    return Path(os.environ["NORMSCOPE_TEST_DATA"])


def _table(name: str, **options: Any) -> Any:
    return pd.read_csv(_root() / "tables" / name, **options)


def _inputs(table: Any, numbers: Iterable[str], categories: Sequence[str] = ()) -> Array:
    one_hot = [pd.get_dummies(table[name]) for name in categories]
    return np.array(pd.concat([table[list(numbers)], *one_hot], axis=1), "float32")


def _amounts(column: Any) -> Array:
    return np.array(column, "float32")[:, None]


def _classes(column: Any) -> Array:
    return np.unique(np.asarray(column), return_inverse=True)[1]


def _rooms(folder: str) -> list[Path]:
    return sorted((_root() / "nyu_v2" / folder).iterdir(), key=lambda path: int(path.stem))


def _omniglot(count: int, side: int, depth: int) -> Examples:
    """A class is a folder at that `depth` in the zip."""
    with zipfile.ZipFile(_root() / "omniglot/images_background.zip") as archive:
        names = np.array(sorted(name for name in archive.namelist() if name.endswith(".png")))
        labels = _classes(["/".join(name.split("/")[:depth]) for name in names])
        files = map(archive.open, names[labels < count])
        return 255 - _images(files, (side, side), "L"), labels[labels < count]


def _images(
    files: Iterable[Any],
    size: tuple[int, int],
    mode: str,
    resampling: Image.Resampling = Image.Resampling.BOX,
) -> Array:
    pictures = (Image.open(file).convert(mode).resize(size, resampling) for file in files)
    return np.stack([np.atleast_3d(np.asarray(picture)) for picture in pictures])
