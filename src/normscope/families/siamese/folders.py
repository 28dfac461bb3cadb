"""A folder or zip with a subfolder of images per class."""

from dataclasses import dataclass, field
from pathlib import Path

from normscope.data import accounting
from normscope.data.bit_depth import FULL_DEPTH
from normscope.data.folders import as_folder, contents, entries, image_files, subfolders, walk
from normscope.data.holdout import split_named
from normscope.data.images import ImageStore
from normscope.data.text import read_text
from normscope.errors import UserError

# The evaluation alphabets contain the official runs' characters, so they are never trained on.
_OMNIGLOT_SPLITS = {"images_background": "train", "images_evaluation": "test"}

Classes = dict[str, list[Path]]
Episode = list[tuple[Path, Path]]
"""For each of some classes, an image to recognise and the one example given of its class."""


@dataclass(frozen=True)
class ClassFolders:
    """A class's name is its folder's path below the split. Only `train` is always there."""

    splits: dict[str, Path]
    runs: Path | None = None  # Omniglot's `all_runs`.
    _read: dict[str, Classes] = field(default_factory=dict)
    needs_classes: bool = True  # Without, images may also lie directly in a split's folder.

    @classmethod
    def find(cls, root: Path, *, needs_classes: bool = True) -> "ClassFolders":
        folder = as_folder(root)
        # An unpacked folder wins over the zip that lies beside it.
        zips = {p.stem.lower(): p for p in entries(folder) if p.suffix.lower() == ".zip"}
        named = zips | {path.name.lower(): path for path in subfolders(folder)}
        splits: dict[str, Path] = {}
        for name, path in named.items():
            split = _OMNIGLOT_SPLITS.get(name) or split_named(name)
            # A folder of images is a class, even if it is called `train`.
            is_split = split and (path.is_file() or subfolders(path) or not needs_classes)
            if split and is_split and splits.setdefault(split, path) != path:
                raise UserError(
                    f"{splits[split]} and {path.name} both look like the {split} split."
                )
        if "train" not in splits:
            return cls({"train": folder}, needs_classes=needs_classes)
        runs = named.get("all_runs")
        for path in (p for p in subfolders(folder) if p not in (runs, *splits.values())):
            files = [file for file in walk(path) if not file.is_dir()]
            accounting.leave_out("folders", "beside the splits", [path], files)
        return cls(splits, runs, needs_classes=needs_classes)

    @property
    def is_omniglot(self) -> bool:
        return self.splits["train"].stem.lower() in _OMNIGLOT_SPLITS

    def classes(self, split: str) -> Classes:
        if split not in self.splits:
            return {}
        if split not in self._read:
            top = self.splits[split]
            if top.is_file() or (top / top.name).is_dir():
                top = as_folder(top)
            images = {folder: image_files(folder) for folder in walk(top) if folder.is_dir()}
            found = {f.relative_to(top).as_posix(): paths for f, paths in images.items() if paths}
            loose, leaves = image_files(top), [f for f in images if not subfolders(f)]
            empty = [f.relative_to(top).as_posix() for f in leaves if not images[f]]
            accounting.leave_out("classes", "without an image that is read", empty)
            if not self.needs_classes:
                found |= {".": loose} if loose else {}
                if not found:
                    raise UserError(f"{top} should hold images, but has: {contents(top)}.")
            elif len(found) < (2 if split == "train" else 1):
                raise UserError(
                    f"{self.splits[split]} should hold a subfolder of images for each of two or "
                    f"more classes, but has: {contents(top)}."
                )
            else:
                accounting.leave_out("files", "outside the classes' folders", loose)
            self._read[split] = found
        return self._read[split]

    def leave_out_bad_images(self, size: tuple[int, int], bit_depth: int | None) -> list[Path]:
        """Takes them out of their classes, and returns them."""
        classes = [paths for split in self.splits for paths in self.classes(split).values()]
        listed = [path for paths in classes for path in paths]
        store = ImageStore(
            listed, size, bit_depth=bit_depth or FULL_DEPTH, cached=False, skip_bad=True
        )
        bad = set(store.skipped.values())
        for paths in classes:
            paths[:] = [path for path in paths if path not in bad]
        return sorted(bad)

    def official_episodes(self) -> list[Episode]:
        if self.runs is None:
            return []
        top = as_folder(self.runs)
        lists = sorted(top.glob("run*/class_labels.txt"))
        if not lists:
            raise UserError(
                f"{self.runs} should hold run*/class_labels.txt, but has: {contents(top)}."
            )
        return [read_run(path, top) for path in lists]


def read_run(path: Path, top: Path) -> Episode:
    episode = []
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        names = line.replace("\\", "/").split()
        if names:
            if len(names) != 2:
                raise UserError(
                    f"{path}, line {number}: {line.strip()!r} should be a test image and its "
                    "training image."
                )
            episode.append((top / names[0], top / names[1]))
    if len(episode) < 2:
        raise UserError(
            f"{path} lists {len(episode)} pairs of images, but should list two or more."
        )
    return episode
