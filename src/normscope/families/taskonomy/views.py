"""What the tasks need of a data set: its views, and each view's file in a domain."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np

from normscope.data.example_keys import ExampleKeys
from normscope.data.files_as_rows import FileRows
from normscope.data.fingerprints import content_digest, sampled_digest
from normscope.errors import UserError, some_of
from normscope.families.taskonomy.geometry import Cameras
from normscope.interface import Array

TASKONOMY_CLASSES = {
    "background": 0.5424,
    "bottle": 9.167,
    "chair": 7.331,
    "couch": 7.162,
    "potted plant": 8.723,
    "bed": 7.613,
    "dining table": 8.237,
    "toilet": 9.149,
    "tv": 8.822,
    "microwave": 9.086,
    "oven": 8.914,
    "toaster": 9.177,
    "sink": 9.035,
    "refrigerator": 8.604,
    "book": 9.170,
    "clock": 9.147,
    "vase": 9.137,
}
"""The semantic classes in label order, with their weights in the loss."""


@dataclass(frozen=True)
class Encoding:
    """What the numbers in a data set's depth and label images mean. The defaults: Taskonomy's."""

    units_per_metre: float = 512.0
    allows_8_bit_depth: bool = False
    first_label: int = 1  # The stored value of class 0.
    ignored_labels: tuple[int, ...] = (0,)
    class_weights: tuple[float, ...] = tuple(TASKONOMY_CLASSES.values())


@dataclass(frozen=True)
class Sightings:
    """By view. Points are numbered over the whole data set."""

    cameras: Cameras
    buildings: Array
    points: Array  # The one in the middle of the image.
    seen: Sequence[Sequence[int]]  # All that are in the image.


class Views(ABC):
    """Views are numbered, and `splits` lists each split's numbers."""

    names: Sequence[str]
    splits: Mapping[str, Array]
    keys: ExampleKeys | None = None  # For a run to record its splits by.
    encoding = Encoding()
    depth_marks_valid_pixels = True
    class_names: Sequence[str] = ()
    labels: Array | None = None  # By view, where whole images have classes.
    # `TaskData` sets these three from the config.
    is_cached = True
    skips_bad_files = False
    is_lazy = False  # Whether files are first read when a batch needs them.

    def __init__(self) -> None:
        self.digests: dict[str, str] = {}  # Of each domain that was read.
        self.skipped: list[tuple[int, Path]] = []  # Views, and their files that cannot be used.

    @abstractmethod
    def files(self, domain: str) -> Sequence[Path]:
        """One per view. Domains have the names of Taskonomy's folders."""

    @property
    def sightings(self) -> Sightings:
        raise UserError("data.task needs camera poses, and this data has none.")

    def group_of(self, row: int) -> str | None:
        """What a view shares with others, so that they are not independent, such as a building."""
        return self.keys.group_of(row) if self.keys and self.keys.group_of else None

    def points(self) -> tuple[Array, Array]:
        """Each view's building, and the point in its middle."""
        return self.sightings.buildings, self.sightings.points

    def cameras(self, *, with_bounds: bool) -> Callable[[Array], Cameras]:
        """By rows. `with_bounds`, each must know its room's bounds."""
        cameras = self.sightings.cameras
        rows = np.flatnonzero(np.isnan(cameras.bounds).any(axis=(1, 2))).tolist()
        if with_bounds and rows:
            listed = some_of(str(self.files("point_info")[row]) for row in rows)
            raise UserError(f"The room's layout needs bounding_box_ranges, which {listed} lacks.")
        return cameras.take

    def account_for(self, domain: str) -> list[int]:
        """For lazy reading: counts a domain's files as used, and gives the views without one."""
        raise NotImplementedError

    def number_classes_as(self, names: Sequence[str]) -> None:
        """Renumbers `labels` by the class names of an earlier run."""
        unknown = [name for name in self.class_names if name not in names]
        if unknown:
            raise UserError(f"The run knows the classes {some_of(names)}, not {some_of(unknown)}.")
        self.labels = np.array([list(names).index(name) for name in self.class_names])[self.labels]
        self.class_names = names

    def rows(self, domain: str, read: Callable[[Path], Array], *recipe: object) -> FileRows:
        """`recipe` holds, as JSON values, all that the result of `read` depends on."""
        paths = self.files(domain)
        if self.is_lazy:
            self.skipped += [(row, paths[row]) for row in self.account_for(domain)]
            self.digests[domain] = sampled_digest(paths)
            key = [self.digests[domain], *recipe]
        else:
            present = [path.is_file() for path in paths]
            self.digests[domain] = content_digest(list(compress(paths, present)))
            key = [self.digests[domain], all(present) or present, *recipe]
        rows = FileRows(
            paths,
            read,
            key,
            f"{domain} files",
            cached=self.is_cached,
            skip_bad=self.skips_bad_files,
            lazy=self.is_lazy,
        )
        self.skipped += rows.skipped.items()
        return rows
