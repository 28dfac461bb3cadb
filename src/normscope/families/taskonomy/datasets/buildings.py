"""Taskonomy's buildings, in any of its three layouts on disk."""

import logging
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from normscope.data import accounting
from normscope.data.fingerprints import content_digest
from normscope.data.folders import contents, entries, subfolders
from normscope.data.holdout import split_by_group
from normscope.data.tables import read_table
from normscope.data.text import read_json
from normscope.errors import UserError, some_of
from normscope.families.taskonomy.geometry import Cameras, rotation
from normscope.families.taskonomy.source import TaskData
from normscope.families.taskonomy.tasks import TASKS
from normscope.families.taskonomy.views import Sightings, Views
from normscope.interface import Array

log = logging.getLogger(__name__)

_VIEW = re.compile(r"point_(\d+)_view_(\d+)(?:_domain_\w+)?\.(?:png|jpe?g|json|npy)", re.I)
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
    views = Buildings(
        folder, assigned, (validation_fraction, test_fraction), cache=options["cache"]
    )
    return TaskData(views, task, TASKS[task], **options)


class Buildings(Views):
    """`assigned` gives each building's split. Without it, `fractions` of them are held out."""

    def __init__(
        self,
        root: Path,
        assigned: Mapping[str, str] | None,
        fractions: tuple[float, float] = (0, 0),
        *,
        cache: bool,
    ) -> None:
        super().__init__(cache=cache)
        self._root = root
        self._is_omnidata = (root / "rgb" / "taskonomy").is_dir()
        self._is_one_building = (root / "rgb").is_dir() and not self._is_omnidata
        buildings = self._buildings(assigned)
        self._keys = [(b, *view) for b in buildings for view in self._listing(b, "rgb")]
        if not self._keys:
            raise UserError(
                f"data.root ({root}) should hold point_*_view_* images in rgb/, in "
                f"<building>/rgb/ or in rgb/taskonomy/<building>/, but has: {contents(root)}."
            )
        self.names = [f"{b}/point_{point}_view_{view}" for b, point, view in self._keys]
        groups = [key[0] for key in self._keys]
        if (
            assigned is None
            and fractions[1] < 1
            and len(set(groups)) < 1 + np.count_nonzero(fractions)
        ):
            log.warning(
                "%s has too few buildings to hold any out, so it is split by point. Its test "
                "figures then say nothing about unseen rooms.",
                root,
            )
            groups = [f"{building}/{point}" for building, point, _ in self._keys]
        self.splits = split_by_group(groups, *fractions, assigned)
        self._found: dict[str, list[Path]] = {}

    def files(self, domain: str) -> list[Path]:
        if domain not in self._found:
            listed = {b: self._listing(b, domain) for b in {key[0] for key in self._keys}}
            found = [listed[building].get((point, view)) for building, point, view in self._keys]
            missing = [index for index, path in enumerate(found) if path is None]
            is_optional = domain in _MAY_BE_MISSING or (
                self.skips_bad_files and domain != "point_info"
            )
            if missing and (not is_optional or len(missing) == len(found)):
                folder = self._folder(self._keys[missing[0]][0], domain)
                raise UserError(
                    f"data.task needs {domain} files, as in {folder}, and {len(missing)} of "
                    f"{len(found)} views have none: {some_of(self.names[i] for i in missing)}."
                )
            if domain in _MAY_BE_MISSING:
                unlabelled = (self.names[index] for index in missing)
                accounting.remark("views", f"without a {domain} file, and so a weight", unlabelled)
            self._found[domain] = [
                path or self._folder(building, domain) / f"point_{point}_view_{view}"
                for path, (building, point, view) in zip(found, self._keys, strict=True)
            ]
        return self._found[domain]

    def sightings(self) -> Sightings:
        return self._sightings

    @cached_property
    def _sightings(self) -> Sightings:
        paths = self.files("point_info")
        self.digests["point_info"] = content_digest(paths)
        positions, angles, bounds, others = zip(*map(_read_point_info, paths), strict=True)
        numbers = {key: n for n, key in enumerate(dict.fromkeys(key[:2] for key in self._keys))}
        seen = [
            [numbers.setdefault((building, p), len(numbers)) for p in dict.fromkeys([point, *rest])]
            for (building, point, _), rest in zip(self._keys, others, strict=True)
        ]
        return Sightings(
            Cameras(np.array(positions), rotation(np.array(angles)), np.array(bounds)),
            np.unique([key[0] for key in self._keys], return_inverse=True)[1],
            np.array([points[0] for points in seen]),
            seen,
        )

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

    def _listing(self, building: str, domain: str) -> dict[tuple[int, int], Path]:
        folder = self._folder(building, domain)
        paths = entries(folder) if folder.is_dir() else []
        matches = ((_VIEW.fullmatch(path.name), path) for path in paths)
        return {(int(match[1]), int(match[2])): path for match, path in matches if match}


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
