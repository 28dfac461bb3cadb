"""`data=image_folder`: classes for classification, or identities for pairs."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from normscope.data.holdout import held_out
from normscope.errors import UserError, some_of
from normscope.families.siamese.folders import ClassFolders
from normscope.families.siamese.pairs import PairData
from normscope.families.taskonomy.source import TaskData
from normscope.families.taskonomy.tasks import CLASSIFICATION, IMAGE_TASKS
from normscope.families.taskonomy.views import Views
from normscope.interface import DataSource


class _Pairs(NamedTuple):
    gives: tuple[str, ...] = ("images", "identities")
    loss: str = "in_batch"


PAIR_KEYS = ("ways", "episodes", "jitter", "turned_classes", "family_run")
_VIEW_TASKS = {"classification": CLASSIFICATION, **IMAGE_TASKS}
TASKS = {"pairs": _Pairs(), **_VIEW_TASKS}


def load(
    *, root: str, task: str, validation_fraction: float, test_fraction: float, **options: Any
) -> DataSource:
    folders, fractions = ClassFolders.find(Path(root)), (validation_fraction, test_fraction)
    for_pairs = {key: options.pop(key) for key in PAIR_KEYS}
    if task != "pairs":
        if for_pairs["jitter"] or for_pairs["turned_classes"]:
            raise UserError(f"data.jitter and data.turned_classes are for pairs, not for {task}.")
        views = ClassViews(folders, *fractions, cache=options["cache"])
        if task == "classification":
            views.require_known_classes()
        return TaskData(views, task, _VIEW_TASKS[task], **options)
    if options["representations"] or options["train_split"] != "train":
        raise UserError("data.task=pairs takes neither data.representations nor data.train_split.")
    shared = {key: options[key] for key in ("image_size", "cache", "flip")}
    shared["skip_bad_images"] = options.get("skip_bad_images", False)
    return PairData(folders, fractions=fractions, **for_pairs, **shared)


class ClassViews(Views):
    """Splits without a folder of their own take a share of each class's training images."""

    def __init__(self, folders: ClassFolders, validation: float, test: float, *, cache: bool):
        super().__init__(cache=cache)
        found = [
            (name, path, split)
            for split in ("train", "validation", "test")
            for name, paths in folders.classes(split).items()
            for path in paths
        ]
        self._paths = [path for _, path, _ in found]
        self.names = [f"{name}/{path.name}" for name, path, _ in found]
        numbers = {name: n for n, name in enumerate(dict.fromkeys(name for name, _, _ in found))}
        self.class_names, self._trained = list(numbers), len(folders.classes("train"))
        self.labels = np.array([numbers[name] for name, _, _ in found])
        splits = np.array([split for _, _, split in found], object)
        for split, fraction in (("test", test), ("validation", validation)):
            if split in folders.splits:
                continue
            for label in range(self._trained):
                rows = np.flatnonzero((self.labels == label) & (splits == "train"))
                chosen = held_out((self.names[row] for row in rows), fraction, split)
                splits[[row for row in rows if self.names[row] in chosen]] = split
        self.splits = {split: np.flatnonzero(splits == split) for split in dict.fromkeys(splits)}

    def files(self, domain: str) -> list[Path]:
        return self._paths

    def require_known_classes(self) -> None:
        unknown = self.class_names[self._trained :]
        if unknown:
            raise UserError(
                f"data.task is classification, but the training split has no images of "
                f"{some_of(unknown)}. For classes unseen in training, use model=siamese."
            )
