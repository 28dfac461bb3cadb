"""Dividing a folder's classes, for tasks that are scored on classes unseen in training."""

from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np

from normscope.data import accounting, holdout, splitter
from normscope.data.example_keys import ExampleKeys, rows_of, text_keys
from normscope.data.image_keys import image_keys
from normscope.data.split_record import recorded
from normscope.data.splitter import SplitOptions
from normscope.errors import UserError, some_of
from normscope.families.siamese.folders import Classes, ClassFolders

_FEWEST_FAMILIES = 10


@dataclass(frozen=True)
class EpisodeOptions:
    """What pairs and few-shot episodes share of `data`. image_folder.yaml explains the keys."""

    image_size: tuple[int, int]
    split: SplitOptions  # The fractions are of the classes.
    ways: int
    episodes: int
    jitter: float
    turned_classes: bool
    flip: bool
    cache: bool
    skip_bad_images: bool
    bit_depth: int | None

    def __post_init__(self) -> None:
        if self.turned_classes and (self.flip or self.image_size[0] != self.image_size[1]):
            raise UserError(
                "data.turned_classes needs a square data.image_size and data.flip=false."
            )


def family_of(name: str) -> str:
    """The folder above a class, such as its alphabet."""
    return name.rpartition("/")[0]


def class_splits(
    folders: ClassFolders,
    options: SplitOptions,
    *,
    task: str,
    classes: int,
    images: int,
    with_test: bool = True,
) -> dict[str, Classes]:
    """A split that is not empty has at least that many `classes`, each of that many `images`."""
    names = ["train", "validation", "test"] if with_test else ["train", "validation"]
    splits = {split: _large_enough(folders.classes(split), images) for split in names}
    for split in names[1:]:
        seen = [name for name in splits[split] if name in splits["train"]]
        if seen:
            raise UserError(
                f"data.task={task} scores unseen classes, but {some_of(seen)} are in both train "
                f"and {split}. Point data.root at a folder without splits."
            )
    if not (options.plain_split or folders.is_omniglot):
        distinct = _without_copies(splits)
        splits = {split: _large_enough(found, images) for split, found in distinct.items()}
    train = splits["train"]
    # Whole families are held out where there are enough, as Omniglot's own split does.
    group = family_of if len(set(map(family_of, train))) >= _FEWEST_FAMILIES else str
    missing = [split for split in names[:0:-1] if split not in folders.splits]
    fold = options.fold_among(missing)
    for split in missing:
        fraction, units = options.fraction_of(split), list(map(group, train))
        if fold:
            chosen = set(compress(units, splitter.held_out(text_keys(units), None, split, 0, fold)))
        else:  # By name, so an image that is added moves nothing.
            least = classes / max(len(train), classes) if group is str and fraction else 0
            chosen = holdout.held_out(units, max(fraction, least), split)
        splits[split] = {n: train.pop(n) for n in list(train) if group(n) in chosen}
        fold = None
    if not folders.is_omniglot:
        splits = {split: _large_enough(found, images) for split, found in _recorded(splits).items()}
    for split, found in splits.items():
        if len(found) < classes and (found or (split == "train" and options.test_fraction < 1)):
            fewer = ", lower data.ways" if classes > 2 else ""
            raise UserError(
                f"data.task={task} needs {classes} classes of {images} or more images in each "
                f"split, but {split} has {len(found)}. Add classes{fewer}, or set "
                "data.validation_fraction=0."
            )
    accounting.use("classes", sum(map(len, splits.values())))
    if not with_test:
        replaced = folders.classes("test")
        files = [path for paths in replaced.values() for path in paths]
        accounting.leave_out("classes", "whose test the official runs replace", replaced, files)
    return splits


def _without_copies(splits: dict[str, Classes]) -> dict[str, Classes]:
    """A copy would be recognised in its class, or from training. Test keeps its images first."""
    listed = _listed(dict(reversed(splits.items())))
    firsts = np.unique(image_keys([path for _, _, path in listed]), return_index=True)[1]
    copies = [listed[row][2] for row in np.setdiff1d(np.arange(len(listed)), firsts)]
    accounting.leave_out("files", "with the same pixels as another", copies)
    kept = {listed[row][2] for row in firsts}
    return {
        split: {name: [path for path in paths if path in kept] for name, paths in classes.items()}
        for split, classes in splits.items()
    }


def _recorded(splits: dict[str, Classes]) -> dict[str, Classes]:
    listed = _listed(splits)
    paths = [path for _, _, path in listed]
    keys = ExampleKeys("images", lambda row: str(paths[row]), image_keys(paths), "pixels")
    found: dict[str, Classes] = {split: {} for split in splits}
    for split, rows in recorded(keys, rows_of([split for split, _, _ in listed])).items():
        for _, name, path in (listed[row] for row in rows):
            found[split].setdefault(name, []).append(path)
    return found


def _listed(splits: dict[str, Classes]) -> list[tuple[str, str, Path]]:
    """Each image with its split and its class."""
    return [
        (split, name, path)
        for split, classes in splits.items()
        for name, paths in classes.items()
        for path in paths
    ]


def _large_enough(classes: Classes, images: int) -> Classes:
    small = [name for name, paths in classes.items() if len(paths) < images]
    files = [path for name in small for path in classes[name]]
    accounting.leave_out("classes", f"with fewer than {images} images", small, files)
    return {name: paths for name, paths in classes.items() if len(paths) >= images}
