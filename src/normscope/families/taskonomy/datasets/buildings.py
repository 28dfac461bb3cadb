"""Taskonomy's buildings, in any of its three layouts on disk."""

import logging
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from normscope.data import accounting
from normscope.data.fingerprints import content_digest
from normscope.data.folders import contents, subfolders
from normscope.data.holdout import split_by_group
from normscope.data.tables import read_table
from normscope.data.text import read_json
from normscope.errors import UserError, some_of
from normscope.families.taskonomy.datasets.view_files import (
    VIEWS_OF_A_POINT,
    ByRow,
    Listing,
    list_views,
)
from normscope.families.taskonomy.geometry import Cameras, rotation
from normscope.families.taskonomy.source import TaskData
from normscope.families.taskonomy.tasks import TASKS
from normscope.families.taskonomy.views import Sightings, Views
from normscope.interface import Array

log = logging.getLogger(__name__)

_NAMES_OF_2018 = {
    "depth_zbuffer": "depth",
    "depth_euclidean": "mist",
    "edge_texture": "edge2d",
    "edge_occlusion": "edge",
    "principal_curvature": "curvature",
    "reshading": "reshade",
    "keypoints2d": "keypoint_2d",
    "keypoints3d": "keypoint",
    "segment_unsup2d": "segment2d",
    "segment_unsup25d": "segment25d",
    "segment_semantic": "segmentsemantic",
    "point_info": "points",
    "class_object": "softmax_1000",
    "class_scene": "places",
}
_MAY_BE_MISSING = ("class_object", "class_scene")
_SPLIT_COLUMNS = {"train": "train", "val": "validation", "test": "test"}


def load(
    *,
    root: str,
    task: str,
    split_file: str | None,
    validation_fraction: float,
    test_fraction: float,
    **options: Any,
) -> TaskData:
    folder = Path(root)
    if not folder.is_dir():
        raise UserError(f"data.root is the file {root}, but should be Taskonomy's folder.")
    accounting.look_through(folder)
    assigned = _read_splits(folder, split_file)
    views = Buildings(folder, assigned, (validation_fraction, test_fraction))
    return TaskData(views, task, TASKS[task], **options)


class Buildings(Views):
    """`assigned` gives each building's split. Without it, `fractions` of them are held out."""

    def __init__(
        self, root: Path, assigned: Mapping[str, str] | None, fractions: tuple[float, float]
    ) -> None:
        super().__init__()
        self._root = root
        self._is_omnidata = (root / "rgb" / "taskonomy").is_dir()
        self._is_one_building = (root / "rgb").is_dir() and not self._is_omnidata
        images = {b: list_views(self._folder(b, "rgb")) for b in self._buildings(assigned)}
        images = {building: found for building, found in images.items() if len(found.keys)}
        if not images:
            raise UserError(
                f"data.root ({root}) should hold point_*_view_* images in rgb/, in "
                f"<building>/rgb/ or in rgb/taskonomy/<building>/, but has: {contents(root)}."
            )
        self._listings = {"rgb": images}  # By domain, then by building.
        self._building_names = list(images)
        counts = [len(found.keys) for found in images.values()]
        self._building_of = np.repeat(np.arange(len(images)), counts)
        keys = np.concatenate([found.keys for found in images.values()])
        self._point_of, self._view_of = np.divmod(keys, VIEWS_OF_A_POINT)
        self.names = ByRow(len(keys), lambda row: f"{self._building(row)}/{self._stem(row)}")
        groups = [self._building_names[number] for number in self._building_of.tolist()]
        has_too_few = len(set(groups)) < 1 + np.count_nonzero(fractions)
        self._is_split_by_point = assigned is None and fractions[1] < 1 and has_too_few
        if self._is_split_by_point:
            log.warning(
                "%s has too few buildings to hold any out, so it is split by point. Its test "
                "figures then say nothing about unseen rooms.",
                root,
            )
            groups = [f"{building}/{point}" for building, point in self._points_by_row()]
        self.splits = split_by_group(groups, *fractions, assigned)
        self._found: dict[str, Sequence[Path]] = {}
        self._missing: dict[str, list[int]] = {}  # By domain, the views without a file.

    def group_of(self, row: int) -> str:
        point = f"/point_{self._point_of[row]}" if self._is_split_by_point else ""
        return self._building(row) + point

    def files(self, domain: str) -> Sequence[Path]:
        if domain not in self._found:
            folders = [self._folder(building, domain) for building in self._building_names]
            names = np.concatenate([found.names for found in self._listing(domain).values()])

            def path(row: int) -> Path:
                name = os.fsdecode(names[row]) or self._stem(row)
                return folders[self._building_of[row]] / name

            paths = ByRow(len(names), path)
            self._missing[domain] = np.flatnonzero(names == b"").tolist()
            self._check_missing(domain, paths, self._missing[domain])
            self._found[domain] = paths if self.is_lazy else list(paths)
        return self._found[domain]

    def account_for(self, domain: str) -> list[int]:
        for building, found in self._listing(domain).items():
            accounting.use_folder(
                self._folder(building, domain), int(np.count_nonzero(found.names)), found.others
            )
        return [] if domain in _MAY_BE_MISSING else self._missing[domain]

    def points(self) -> tuple[Array, Array]:
        if not self.is_lazy:
            return super().points()
        changes = (np.diff(self._building_of) != 0) | (np.diff(self._point_of) != 0)
        return self._building_of, np.concatenate([[0], np.cumsum(changes)])

    def cameras(self, *, with_bounds: bool) -> Callable[[Array], Cameras]:
        if not self.is_lazy:
            return super().cameras(with_bounds=with_bounds)

        def read(path: Path) -> Array:
            position, angles, bounds, _ = _read_point_info(path)
            if with_bounds and np.isnan(bounds).any():
                raise ValueError("lacks bounding_box_ranges, which the room's layout needs")
            return np.column_stack([position, angles, bounds])

        stored = self.rows("point_info", read, "cameras", with_bounds)

        def take(rows: Array) -> Cameras:
            numbers = stored.take(rows)  # [..., 3, 4]
            return Cameras(numbers[..., 0], rotation(numbers[..., 1]), numbers[..., 2:])

        return take

    @cached_property
    def sightings(self) -> Sightings:
        paths = list(self.files("point_info"))
        self.digests["point_info"] = content_digest(paths)
        positions, angles, bounds, others = zip(*map(_read_point_info, paths), strict=True)
        own = self._points_by_row()
        numbers = {key: n for n, key in enumerate(dict.fromkeys(own))}
        seen = [
            [numbers.setdefault((building, p), len(numbers)) for p in dict.fromkeys([point, *rest])]
            for (building, point), rest in zip(own, others, strict=True)
        ]
        return Sightings(
            Cameras(np.array(positions), rotation(np.array(angles)), np.array(bounds)),
            self._building_of,
            np.array([points[0] for points in seen]),
            seen,
        )

    def _check_missing(self, domain: str, paths: Sequence[Path], rows: list[int]) -> None:
        is_optional = domain in _MAY_BE_MISSING or (self.skips_bad_files and domain != "point_info")
        names = (self.names[row] for row in rows)
        if rows and (not is_optional or len(rows) == len(paths)):
            raise UserError(
                f"data.task needs {domain} files, as in {paths[rows[0]].parent}, and {len(rows)} "
                f"of {len(paths)} views have none: {some_of(names)}."
            )
        if domain in _MAY_BE_MISSING:
            accounting.remark("views", f"without a {domain} file, and so a weight", names)

    def _building(self, row: int) -> str:
        return self._building_names[self._building_of[row]]

    def _stem(self, row: int) -> str:
        return f"point_{self._point_of[row]}_view_{self._view_of[row]}"

    def _points_by_row(self) -> list[tuple[str, int]]:
        return [(self._building(row), point) for row, point in enumerate(self._point_of.tolist())]

    def _buildings(self, assigned: Mapping[str, str] | None) -> list[str]:
        if self._is_one_building:
            # The folder's own name must not decide the split, which would change with a move.
            found = [self._root.name if assigned else "building"]
        elif self._is_omnidata:
            found = [folder.name for folder in subfolders(self._root / "rgb" / "taskonomy")]
        else:
            found = [f.name for f in subfolders(self._root) if (f / "rgb").is_dir()]
        if assigned is None or not found:
            return found
        if not set(found) & set(assigned):
            raise UserError(
                f"The split file lists {some_of(assigned)}, but data.root has {some_of(found)}."
            )
        unlisted = [building for building in found if building not in assigned]
        accounting.leave_out("buildings", "that the split file gives no split", unlisted)
        return [building for building in found if building in assigned]

    def _folder(self, building: str, domain: str) -> Path:
        if self._is_omnidata:
            return self._root / domain / "taskonomy" / building
        home = self._root if self._is_one_building else self._root / building
        old = home / _NAMES_OF_2018.get(domain, domain)
        return old if old.is_dir() and not (home / domain).is_dir() else home / domain

    def _listing(self, domain: str) -> dict[str, Listing]:
        """By building: the domain's file of each view that has an image."""
        if domain not in self._listings:
            self._listings[domain] = {
                building: list_views(self._folder(building, domain)).only(images.keys)
                for building, images in self._listings["rgb"].items()
            }
        return self._listings[domain]


def _read_splits(root: Path, split_file: str | None) -> dict[str, str] | None:
    paths = [Path(split_file)] if split_file else sorted(root.glob("train_val_test_*.csv"))
    if len(paths) > 1:
        raise UserError(
            f"data.root has {some_of(p.name for p in paths)}. Set data.split_file to one."
        )
    if not paths:
        return None
    assigned: dict[str, str] = {}
    for line, cells in read_table(paths[0], ["id", *_SPLIT_COLUMNS]):
        marks = [
            re.sub(r"([.,]0+)?([eE]\+?0+)?$", "", cells[column], count=1)
            for column in _SPLIT_COLUMNS
        ]
        if set(marks) - {"0", "1"} or marks.count("1") > 1:
            raise UserError(
                f"{paths[0]}, line {line}: train, val and test are {', '.join(marks)}, but should "
                "be 0, or 1 in one of them."
            )
        if "1" in marks:
            split = list(_SPLIT_COLUMNS.values())[marks.index("1")]
            if assigned.setdefault(cells["id"], split) != split:
                raise UserError(f"{paths[0]}, line {line}: {cells['id']} is in two splits.")
    return assigned


def _read_point_info(path: Path) -> tuple[Array, Array, Array, list[int]]:
    info = read_json(path)
    try:
        pose = np.array([info["camera_location"], info["camera_rotation_final"]], float)
        ranges = info.get("bounding_box_ranges")
        bounds = np.array([ranges[axis] for axis in "xyz"] if ranges else [np.nan] * 6, float)
        others = [int(point) for point in info.get("nonfixated_points_in_view") or ()]
        if pose.shape != (2, 3) or not np.isfinite(pose).all():
            raise ValueError("not three finite numbers each")
        return pose[0], pose[1], bounds.reshape(3, 2), others
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UserError(
            f"{path} should be an object with camera_location and camera_rotation_final: {reason}."
        ) from None
