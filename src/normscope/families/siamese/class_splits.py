"""Dividing a folder's classes, for tasks that are scored on classes unseen in training."""

from dataclasses import dataclass

from normscope.data import accounting
from normscope.data.holdout import held_out
from normscope.errors import UserError, some_of
from normscope.families.siamese.folders import Classes, ClassFolders

_FEWEST_FAMILIES = 10


@dataclass(frozen=True)
class EpisodeOptions:
    """What pairs and few-shot episodes share of `data`. image_folder.yaml explains the keys."""

    image_size: tuple[int, int]
    fractions: tuple[float, float]  # Of the classes, for validation and for test.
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
    validation: float,
    test: float,
    *,
    task: str,
    classes: int,
    images: int,
    with_test: bool = True,
) -> dict[str, Classes]:
    """A split that is not empty has at least that many `classes`, each of that many `images`."""
    names = ["train", "validation", "test"] if with_test else ["train", "validation"]
    splits = {split: _large_enough(folders.classes(split), images) for split in names}
    train = splits["train"]
    for split in names[1:]:
        seen = [name for name in splits[split] if name in train]
        if seen:
            raise UserError(
                f"data.task={task} scores unseen classes, but {some_of(seen)} are in both train "
                f"and {split}. Point data.root at a folder without splits."
            )
    # Whole families are held out where there are enough, as Omniglot's own split does.
    group = family_of if len(set(map(family_of, train))) >= _FEWEST_FAMILIES else str
    for split, fraction in (("test", test), ("validation", validation)):
        if split in splits and split not in folders.splits:
            least = classes / max(len(train), classes) if group is str and fraction else 0
            chosen = held_out(map(group, train), max(fraction, least), split)
            splits[split] = {n: train.pop(n) for n in list(train) if group(n) in chosen}
    for split, found in splits.items():
        if len(found) < classes and (found or (split == "train" and test < 1)):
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


def _large_enough(classes: Classes, images: int) -> Classes:
    small = [name for name, paths in classes.items() if len(paths) < images]
    files = [path for name in small for path in classes[name]]
    accounting.leave_out("classes", f"with fewer than {images} images", small, files)
    return {name: paths for name, paths in classes.items() if len(paths) >= images}
