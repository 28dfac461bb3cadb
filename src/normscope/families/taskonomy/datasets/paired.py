"""A folder of images beside a folder of dense targets with the same names."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from normscope.data import accounting
from normscope.data.example_keys import ExampleKeys, rows_of
from normscope.data.folders import as_folder, contents, image_files, subfolders
from normscope.data.holdout import split_by_group, split_named
from normscope.data.image_keys import groups_in_names, image_keys
from normscope.data.splitter import SplitOptions, divide
from normscope.data.text import read_text
from normscope.errors import UserError, some_of
from normscope.families.taskonomy.source import TaskData, reads_lazily
from normscope.families.taskonomy.tasks import PAIRED_TASKS
from normscope.families.taskonomy.views import Encoding, Views
from normscope.interface import Split

_PROBED_IMAGES = 128
_FOLDER_WORDS = {
    "images": "image|rgb|colou?r|photo",
    "rgb2depth": "depth",
    "rgb2sfnorm": "normal",
    "segmentsemantic": "label|seg|mask|annotation",
}


def load(
    *,
    root: str,
    task: str,
    images: str | None,
    targets: str | None,
    units_per_metre: float | None,
    num_classes: int | None,
    ignored_labels: Sequence[int],
    group: str | None = None,
    **options: Any,
) -> TaskData:
    if task == "rgb2depth" and units_per_metre is None:
        raise UserError(
            "data.units_per_metre is not set. It must be the value that stands for one metre in "
            "the depth images, such as 1000 for millimetres."
        )
    if task == "segmentsemantic" and num_classes is None:
        raise UserError("data.num_classes is not set. It must be the largest label plus one.")
    folder = as_folder(Path(root))
    target_folder = _folder(folder, "targets", targets, _FOLDER_WORDS[task])
    image_folder = _folder(folder, "images", images, _FOLDER_WORDS["images"], target_folder)
    weights = (1.0,) * (num_classes or 0)
    encoding = Encoding(units_per_metre or 1.0, True, 0, tuple(ignored_labels), weights)
    views = PairedFolders(image_folder, target_folder, encoding, options.get("lazy"))
    views.skips_bad_files = options.get("skip_bad_images", False)
    views.divide(read_name_lists(folder), SplitOptions.taken_from(options), group)
    data = TaskData(views, task, PAIRED_TASKS[task], **options)
    if task == "segmentsemantic":
        _require_two_classes(next(iter(data.splits.values())), target_folder, ignored_labels)
    return data


def _require_two_classes(split: Split, folder: Path, ignored: Sequence[int]) -> None:
    batch = split.load(np.arange(0, len(split), len(split) // _PROBED_IMAGES + 1), None)
    found = np.unique(batch["label_map"][batch["mask"] != 0])
    if len(found) < 2:
        raise UserError(
            f"The images in {folder} have only the labels {found.tolist()}, besides "
            f"data.ignored_labels={list(ignored)}. Save black and white masks as 0 and 1."
        )


class PairedFolders(Views):
    depth_marks_valid_pixels = False

    def __init__(self, images: Path, targets: Path, encoding: Encoding, lazy: bool | None) -> None:
        super().__init__()
        self.encoding, self._folders = encoding, (images, targets)
        self._images, self._targets = _by_name(images), _by_name(targets)
        self.is_lazy = reads_lazily(lazy, len(self._images))

    def divide(self, assigned: dict[str, str], options: SplitOptions, group: str | None) -> None:
        """Only the images that `assigned` names take part, unless it is empty."""
        listed, assigned = assigned, {}
        for entry, split in listed.items():
            other = assigned.setdefault(self._name_of(entry), split)
            if other != split:
                raise UserError(f"{entry} is listed for both {other} and {split}.")
        if "train" not in assigned.values():
            assigned = dict.fromkeys(self._images, "train") | assigned
        self.names = [name for name in self._images if name in assigned]
        unlisted = [name for name in self._images if name not in assigned]
        both = (found.get(name) for name in unlisted for found in (self._images, self._targets))
        accounting.leave_out("views", "that no split's list names", unlisted, filter(None, both))
        spare = [path for name, path in self._targets.items() if name not in self._images]
        accounting.leave_out("files", "of targets without an image", spare)
        missing = [name for name in self.names if name not in self._targets]
        if missing and (not self.skips_bad_files or missing == self.names):
            raise UserError(
                f"{self._folders[1]} has no target for {len(missing)} of {len(self.names)} images: "
                f"{some_of(missing)}. A target has its image's name, with any extension."
            )
        content = image_keys(self.files("rgb"), lazy=self.is_lazy)
        groups = groups_in_names(self.names, group, options)
        self.keys = ExampleKeys("views", self.names.__getitem__, content, "image", **groups)
        if options.plain_split:
            self.splits = split_by_group(self.names, *options.fractions, assigned)
        else:
            self.splits = divide(self.keys, rows_of([assigned[n] for n in self.names]), options)

    def files(self, domain: str) -> list[Path]:
        found = self._images if domain == "rgb" else self._targets
        return [found.get(name) or self._folders[1] / name for name in self.names]

    def account_for(self, domain: str) -> list[int]:
        found = self._images if domain == "rgb" else self._targets
        accounting.use_files(found[name] for name in self.names if name in found)
        return [row for row, name in enumerate(self.names) if name not in found]

    def _name_of(self, entry: str) -> str:
        last = re.split(r"[/\\]", entry)[-1]
        for name in (last, Path(last).stem):
            if name in self._images:
                return name
        raise UserError(f"A split's list names {entry!r}, which is not in {self._folders[0]}.")


def read_name_lists(root: Path) -> dict[str, str]:
    """Each entry's split, from train.txt, val.txt and test.txt where they exist."""
    assigned: dict[str, str] = {}
    for path in sorted(root.glob("*.[tT][xX][tT]")):
        split = split_named(path.stem)
        if split:
            for number, line in enumerate(read_text(path).split("\n"), start=1):
                entry = unicodedata.normalize("NFC", line.strip().strip('"'))
                if entry and entry[0] != "#" and assigned.setdefault(entry, split) != split:
                    raise UserError(f"{path}, line {number}: {entry} is also in {assigned[entry]}.")
            if split not in assigned.values():
                raise UserError(f"{path} is empty, but should list images. Fill it or remove it.")
    return assigned


def _folder(root: Path, key: str, given: str | None, words: str, taken: Path | None = None) -> Path:
    if given:
        if not (root / given).is_dir():
            raise UserError(f"data.{key} is {given}, but {root} has: {contents(root)}.")
        return root / given
    found = [f for f in subfolders(root) if re.search(words, f.name, re.I) and f != taken]
    if len(found) != 1:
        raise UserError(f"Set data.{key} to the folder of {key}. {root} has: {contents(root)}.")
    return found[0]


def _by_name(folder: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in image_files(folder):
        first = found.setdefault(unicodedata.normalize("NFC", path.stem), path)
        if first != path:
            raise UserError(f"{folder} has both {first.name} and {path.name}. Keep one.")
    if not found:
        raise UserError(f"{folder} should hold images, but has: {contents(folder)}.")
    return found
