"""`data.task=episodes`: each task is to tell a few classes apart, from a few images of each."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from normscope.data.cache import digest
from normscope.data.fingerprints import warn_of_shared_images
from normscope.data.images import ImageStore
from normscope.data.pictures import captioned, enlarged
from normscope.errors import UserError
from normscope.families.meta.drawn import DrawnSplit
from normscope.families.meta.scoring import FewShotScorer, task_scores
from normscope.families.siamese.augmentation import TURNS, jittered, turned
from normscope.families.siamese.class_splits import EpisodeOptions, class_splits
from normscope.families.siamese.folders import ClassFolders
from normscope.interface import Array, Arrays, DataSource, Sample, Scorer

_SHOWN_CLASSES = 10


class EpisodeData(DataSource):
    """Validation and test classes are unseen in training. A task numbers its classes at random.

    A batch has `support_inputs` [tasks, ways * shots, height, width, 3] with `support_targets`,
    and as many `query_inputs` with `label`.
    """

    def __init__(self, folders: ClassFolders, options: EpisodeOptions, shots: int) -> None:
        self._options, self._ways, self._shots = options, options.ways, shots
        if options.skip_bad_images:
            self.skipped_files = folders.leave_out_bad_images(options.image_size, options.bit_depth)
        found = class_splits(
            folders, options.split, task="episodes", classes=options.ways, images=2 * shots
        )
        paths = {split: [p for c in each.values() for p in c] for split, each in found.items()}
        warn_of_shared_images(paths["train"], paths["test"])
        listed = [path for of_split in paths.values() for path in of_split]
        self._images = ImageStore(
            listed, options.image_size, bit_depth=options.bit_depth, cached=options.cache
        )
        self.bit_depth = self._images.bit_depth
        row_of = {path: row for row, path in enumerate(listed)}
        members = {
            split: [[row_of[path] for path in of_class] for of_class in classes.values()]
            for split, classes in found.items()
            if classes
        }
        self.splits = {
            split: DrawnSplit(
                split, options.episodes, partial(self._episode, classes, split == "train")
            )
            for split, classes in members.items()
        }
        self.fingerprint = digest(self._images.fingerprint, members)

    def scorer(self, split: str) -> Scorer:
        return FewShotScorer("accuracy")

    def sizes(self) -> dict[str, Any]:
        return {"target": {"kind": "label", "shape": [self._ways * self._shots, self._ways]}}

    def assets(self) -> dict[str, Any]:
        return {"ways": self._ways}

    def adopt(self, assets: Mapping[str, Any]) -> None:
        if self._ways != assets.get("ways", self._ways):
            raise UserError(
                f"data.ways is {self._ways}, but the model has an output for each of "
                f"{assets['ways']} classes."
            )

    def samples(
        self, split: str, indices: Array, outputs: Arrays, end_points: Arrays
    ) -> list[Sample]:
        """A column for each class: a support image, a query, and the class that it was given."""
        batch, samples = self.splits[split].load(indices, None), []
        scores, shown = task_scores(batch, outputs), range(min(self._ways, _SHOWN_CLASSES))
        for row, index in enumerate(indices.tolist()):
            support = batch["support_inputs"][row, :: self._shots]  # Listed class by class.
            queries = [np.argmax(batch["label"][row] == label) for label in shown]
            given = outputs["prediction"][row, queries].argmax(axis=-1)
            strips = (support[shown], batch["query_inputs"][row, queries], support[given])
            picture = enlarged(np.vstack([np.hstack(list(strip)) for strip in strips]))
            before, after = scores[row, [0, -1]].tolist()
            lines = [
                "rows: support | query | what it is taken for",
                f"accuracy {after:.2f}, before adapting {before:.2f}",
            ]
            fields = {"task": index, "accuracy_before": before, "accuracy": after}
            samples.append(Sample(captioned([picture], lines, after < 1), fields, after < 1))
        return samples

    def example_names(self, split: str, indices: Array) -> list[str]:
        return [f"task {index} of {split}" for index in indices.tolist()]

    def _episode(
        self, classes: Sequence[Sequence[int]], augmented: bool, generator: np.random.Generator
    ) -> Arrays:
        options, ways, shots = self._options, self._ways, self._shots
        chosen = generator.choice(len(classes), ways, replace=False)
        rows = np.array([generator.permutation(classes[n])[: 2 * shots] for n in chosen])
        images = self._images.take(rows)  # [ways, 2 * shots, height, width, 3]
        if augmented and options.turned_classes:
            images = np.array(list(map(turned, images, generator.integers(TURNS, size=ways))))
        if augmented and (options.jitter or options.flip):
            seeds = generator.integers(2**63, size=ways)
            images = jittered(images, seeds, options.jitter, flip=options.flip)
        labels = np.arange(ways, dtype=np.int32).repeat(shots)
        # In a fixed order, a query's place would give its class away.
        order = generator.permutation(len(labels))
        return {
            "support_inputs": np.concatenate(images[:, :shots]),
            "support_targets": labels,
            "query_inputs": np.concatenate(images[:, shots:])[order],
            "label": labels[order],
        }
