"""A folder or zip with a subfolder of images per class."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from normscope.data.folders import as_folder, contents, entries, image_files, subfolders
from normscope.data.text import read_text
from normscope.errors import UserError

# Omniglot's evaluation alphabets are its test split. They contain the official runs' characters.
_SPLIT_FOLDERS = {
    "train": "train",
    "training": "train",
    "images_background": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
    "images_evaluation": "test",
}

Classes = dict[str, list[Path]]
Episode = list[tuple[Path, Path]]
"""For each of some classes, an image to recognise and the one example given of its class."""


@dataclass(frozen=True)
class ClassFolders:
    """A class's name is its folder's path below the split. Only `train` is always there."""

    splits: dict[str, Path]
    runs: Path | None = None  # Omniglot's `all_runs`.
    _read: dict[str, Classes] = field(default_factory=dict)

    @classmethod
    def find(cls, root: Path) -> "ClassFolders":
        folder = as_folder(root)
        # An unpacked folder wins over the zip that lies beside it.
        zips = {p.stem.lower(): p for p in entries(folder) if p.suffix.lower() == ".zip"}
        named = zips | {path.name.lower(): path for path in subfolders(folder)}
        splits = {_SPLIT_FOLDERS[name]: p for name, p in named.items() if name in _SPLIT_FOLDERS}
        return cls(splits, named.get("all_runs")) if "train" in splits else cls({"train": folder})

    def classes(self, split: str) -> Classes:
        if split not in self.splits:
            return {}
        if split not in self._read:
            top = as_folder(self.splits[split])
            found = {f.relative_to(top).as_posix(): paths for f, paths in _with_images(top)}
            if len(found) < (2 if split == "train" else 1):
                raise UserError(
                    f"{self.splits[split]} should hold a subfolder of images for each of two or "
                    f"more classes, but has: {contents(top)}."
                )
            self._read[split] = found
        return self._read[split]

    def official_episodes(self) -> list[Episode]:
        if self.runs is None:
            return []
        top = as_folder(self.runs)
        if not (lists := sorted(top.glob("run*/class_labels.txt"))):
            raise UserError(
                f"{self.runs} should hold run*/class_labels.txt, but has: {contents(top)}."
            )
        return [read_run(path, top) for path in lists]


def read_run(path: Path, top: Path) -> Episode:
    episode = []
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if names := line.replace("\\", "/").split():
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


def _with_images(top: Path) -> Iterator[tuple[Path, list[Path]]]:
    for folder in subfolders(top):
        if paths := image_files(folder):
            yield folder, paths
        yield from _with_images(folder)
