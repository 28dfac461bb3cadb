"""`data=image_folder`: classes to classify, to pair or to learn from a few images."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from normscope.data import accounting
from normscope.data.example_keys import ExampleKeys, rows_of
from normscope.data.holdout import split_by_group
from normscope.data.image_keys import groups_in_names, image_keys
from normscope.data.images import image_size_of
from normscope.data.splitter import SplitOptions, divide
from normscope.errors import UserError, some_of
from normscope.families.meta.episodes import EpisodeData
from normscope.families.siamese.class_splits import EpisodeOptions
from normscope.families.siamese.folders import ClassFolders
from normscope.families.siamese.pairs import PairData
from normscope.families.taskonomy.source import TaskData
from normscope.families.taskonomy.tasks import CLASSIFICATION, IMAGE_TASKS
from normscope.families.taskonomy.views import Views
from normscope.interface import DataSource


class _UnseenClasses(NamedTuple):
    gives: tuple[str, ...]
    loss: str


PAIR_KEYS = ("ways", "episodes", "jitter", "turned_classes", "family_run")
_VIEW_TASKS = {"classification": CLASSIFICATION, **IMAGE_TASKS}
TASKS = {
    "pairs": _UnseenClasses(("images", "identities"), "in_batch"),
    **_VIEW_TASKS,
    "episodes": _UnseenClasses(
        ("support_inputs", "support_targets", "query_inputs", "label"), "few_shot"
    ),
}
_USUAL = {"pairs": {"ways": 20, "episodes": 50}, "episodes": {"ways": 5, "episodes": 600}}


def load(
    *,
    root: str,
    task: str,
    group: str | None = None,
    shots: int = 1,
    **options: Any,
) -> DataSource:
    folders = ClassFolders.find(Path(root), needs_classes=task != "colorization")
    split_options = SplitOptions.taken_from(options)
    for_pairs = {key: options.pop(key) for key in PAIR_KEYS}
    if shots != 1 and task != "episodes":
        raise UserError(f"data.shots is for data.task=episodes, not for {task}.")
    if task in _VIEW_TASKS:
        if for_pairs["jitter"] or for_pairs["turned_classes"]:
            raise UserError(
                f"data.jitter and data.turned_classes are for pairs and episodes, not for {task}."
            )
        views = ClassViews(folders, split_options, group)
        if task == "classification":
            views.require_known_classes()
        return TaskData(views, task, _VIEW_TASKS[task], **options)
    if options["representations"] or options["train_split"] != "train":
        raise UserError(
            f"data.task={task} takes neither data.representations nor data.train_split."
        )
    if group:
        raise UserError(f"data.group is set, but data.task={task} holds out whole classes.")
    family_run = for_pairs.pop("family_run")
    if family_run != 1 and task != "pairs":
        raise UserError("data.family_run is for data.task=pairs, not for episodes.")
    keys: dict[str, Any] = {key: options[key] for key in ("cache", "flip", "bit_depth")}
    keys["skip_bad_images"] = options.get("skip_bad_images", False)
    keys |= for_pairs | {key: for_pairs[key] or usual for key, usual in _USUAL[task].items()}
    shared = EpisodeOptions(image_size_of(options["image_size"]), split_options, **keys)
    if task == "pairs":
        return PairData(folders, shared, family_run)
    return EpisodeData(folders, shared, shots)


class ClassViews(Views):
    """Splits without a folder of their own take a share of each class's training images."""

    def __init__(self, folders: ClassFolders, options: SplitOptions, group: str | None) -> None:
        super().__init__()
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
        accounting.use("classes", len(numbers))
        self.labels = np.array([numbers[name] for name, _, _ in found])
        splits = np.array([split for _, _, split in found], object)
        self.keys = ExampleKeys(
            "images",
            lambda row: str(self._paths[row]),
            image_keys(self._paths),
            "pixels",
            classes=self.labels,
            **groups_in_names([path.name for path in self._paths], group, options),
        )
        if not options.plain_split:
            self.splits = divide(self.keys, rows_of(splits), options)
            return
        validation = 0 if "validation" in folders.splits else options.validation_fraction
        test = 0 if "test" in folders.splits else options.test_fraction
        for label in range(self._trained):
            rows = np.flatnonzero((self.labels == label) & (splits == "train"))
            names = [self.names[row] for row in rows]
            for split, chosen in split_by_group(names, validation, test).items():
                splits[rows[chosen]] = split
        self.splits = rows_of(splits)

    def files(self, domain: str) -> list[Path]:
        return self._paths

    def require_known_classes(self) -> None:
        unknown = self.class_names[self._trained :]
        if unknown:
            raise UserError(
                f"data.task is classification, but the training split has no images of "
                f"{some_of(unknown)}. For classes unseen in training, use model=siamese."
            )
