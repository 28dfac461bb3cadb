"""Pairs of images of one class. Validation and test classes are unseen in training."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from normscope.data import accounting
from normscope.data.cache import digest
from normscope.data.fingerprints import warn_of_shared_images
from normscope.data.images import ImageStore
from normscope.data.pictures import captioned, enlarged
from normscope.families.siamese.augmentation import TURNS, jittered, turned
from normscope.families.siamese.class_splits import EpisodeOptions, class_splits, family_of
from normscope.families.siamese.folders import Classes, ClassFolders, Episode
from normscope.families.taskonomy.metrics import roc_auc
from normscope.interface import (
    Array,
    Arrays,
    Columns,
    ColumnScorer,
    DataSource,
    FrozenEncoder,
    Sample,
    Scorer,
    Split,
)


class PairData(DataSource):
    """A batch has `images` [batch, 2, ...] and `identities` [batch, 2].

    Validation and test are episodes laid end to end; see `OneShotScorer`.
    """

    def __init__(self, folders: ClassFolders, options: EpisodeOptions, family_run: int) -> None:
        self._options = options
        official = folders.official_episodes()
        if options.skip_bad_images:  # Before any episode is drawn.
            self.skipped_files = folders.leave_out_bad_images(options.image_size, options.bit_depth)
        classes = class_splits(
            folders, options.split, task="pairs", classes=2, images=2, with_test=not official
        )
        trained = classes.pop("train")
        self._episodes = {s: _draw_episodes(c, s, options) for s, c in classes.items() if c}
        if official:
            self._episodes["test"] = official
        scored = [path for split in self._episodes.values() for e in split for p in e for path in p]
        self._paths = list(dict.fromkeys([*(p for c in trained.values() for p in c), *scored]))
        self._class_names = {p: name for own in classes.values() for name in own for p in own[name]}
        undrawn = sorted(self._class_names.keys() - scored)
        accounting.leave_out("files", "of held-out classes that no episode drew", undrawn)
        self._images = ImageStore(
            self._paths, options.image_size, bit_depth=options.bit_depth, cached=options.cache
        )
        self.bit_depth = self._images.bit_depth
        tested = [path for episode in self._episodes.get("test", ()) for p in episode for path in p]
        warn_of_shared_images((path for paths in trained.values() for path in paths), tested)
        rows = {path: row for row, path in enumerate(self._paths)}
        self._pairs = {
            split: np.array([[rows[a], rows[b]] for episode in drawn for a, b in episode])
            for split, drawn in self._episodes.items()
        }
        self._take, self._key = self._images.take, "images"
        counts = [len(paths) for paths in trained.values()]
        self._trained_images = sum(counts)
        turns = TURNS if options.turned_classes else 1
        training = {"train": _TrainingPairs(self, trained, turns, family_run)} if counts else {}
        self.splits = training | {
            split: _FixedPairs(self, pairs) for split, pairs in self._pairs.items()
        }
        members = {split: pairs.tolist() for split, pairs in self._pairs.items()}
        self.fingerprint = digest(self._images.fingerprint, counts, members)
        # Official runs do not name their classes, so there each pair is an identity of its own.
        folder_names = [str(path.parent) for path in self._paths]
        _, self._classes = np.unique(folder_names, return_inverse=True)
        if official:
            for number, pair in enumerate(self._pairs["test"]):
                self._classes[pair] = len(self._paths) + number

    def scorer(self, split: str) -> Scorer:
        return OneShotScorer(
            [len(episode) for episode in self._episodes[split]], partial(self._class_of, split)
        )

    def sizes(self) -> dict[str, Any]:
        return {"target": {"kind": "identities", "shape": []}}

    def precompute(self, encoder: FrozenEncoder) -> None:
        if not (self._options.jitter or self._options.turned_classes or self._options.flip):
            self._take, self._key = self._images.encoded(encoder).take, "features"

    def samples(
        self, split: str, indices: Array, outputs: Arrays, end_points: Arrays
    ) -> list[Sample]:
        """Each first image, its partner, and the nearest of the other samples' second images."""
        pairs, samples = self._pairs[split][indices], []
        first, second = np.moveaxis(outputs["embeddings"], 1, 0)
        distances = np.linalg.norm(first[:, None] - second, axis=-1)
        others = np.where(self._classes[pairs[:, :1]] == self._classes[pairs[:, 1]], 2, distances)
        for position, rival in enumerate(others.argmin(axis=-1)):
            rows = np.array([*pairs[position], pairs[rival, 1]])
            same, other = float(distances[position, position]), float(distances[position, rival])
            lines = [f"image | same class, at {same:.2f} | nearest other sample, at {other:.2f}"]
            picture = captioned(
                [enlarged(image) for image in self._images.take(rows)], lines, other < same
            )
            name = Path(*self._paths[rows[0]].parts[-3:]).as_posix()
            samples.append(
                Sample(picture, {"image": name, "same": same, "other": other}, other < same)
            )
        return samples

    def example_names(self, split: str, indices: Array) -> list[str]:
        """A pair goes by its first image."""
        pairs = self._pairs.get(split)
        rows = indices % self._trained_images if pairs is None else pairs[indices, 0]
        return [str(self._paths[row]) for row in rows]

    def _class_of(self, split: str, index: int) -> str:
        """Of a pair. Official runs name no classes, so there it is the pair's second image."""
        row = self._pairs[split][index, 1]
        path = self._paths[row]
        if self._classes[row] >= len(self._paths):
            return Path(*path.parts[-3:]).as_posix()
        return self._class_names[path]

    def load(self, pairs: Array, seeds: Array | None, turns: Array | None = None) -> Arrays:
        images, identities = self._take(pairs), self._classes[pairs].astype(np.int32)
        if turns is not None and self._options.turned_classes:
            images = np.array([turned(*example) for example in zip(images, turns, strict=True)])
            identities = identities * TURNS + turns[:, None].astype(np.int32)
        if seeds is not None and (self._options.jitter or self._options.flip):
            images = jittered(images, seeds, self._options.jitter, flip=self._options.flip)
        return {self._key: images, "identities": identities}


class OneShotScorer(ColumnScorer):
    """N-way one-shot accuracy and ROC AUC, over episodes of these `lengths`, with a pair per class.

    Each first image is given to the nearest second image of its episode. A tie is shared, so that
    collapsed embeddings score no more than chance. `class_of` names a pair's class.
    """

    def __init__(self, lengths: Sequence[int], class_of: Callable[[int], str]) -> None:
        self._ends, self._class_of = np.cumsum(lengths)[:-1], class_of
        self._embeddings: list[Array] = []

    def update(self, indices: Array, batch: Arrays, outputs: Arrays) -> None:
        self._embeddings.append(outputs["embeddings"])

    def metrics(self) -> dict[str, float]:
        episodes = self._distances()
        scores = np.concatenate([-distances.ravel() for distances in episodes])
        same = np.concatenate([np.eye(len(own), dtype=bool).ravel() for own in episodes])
        return {
            "one_shot_accuracy": float(np.concatenate(list(map(_credits, episodes))).mean()),
            "roc_auc": roc_auc(scores, same),
            "ways": float(np.mean(list(map(len, episodes)))),
        }

    def example_columns(self) -> Columns:
        """Distances are no probabilities, so there is no such column."""
        columns: dict[str, list[Any]] = defaultdict(list)
        for number, distances in enumerate(self._distances()):
            first, ways = len(columns["target"]), len(distances)
            names = [self._class_of(first + place) for place in range(ways)]
            columns["target"] += names
            columns["prediction"] += [names[place] for place in distances.argmin(axis=-1)]
            columns["one_shot_accuracy"] += _credits(distances).tolist()
            columns["group"] += [f"episode {number}"] * ways
        return {**columns}

    def _distances(self) -> list[Array]:
        """For each episode, [first images, second images]."""
        episodes = np.split(np.concatenate(self._embeddings), self._ends)
        return [np.linalg.norm(e[:, None, 0] - e[:, 1], axis=-1) for e in episodes if len(e)]


def _credits(distances: Array) -> Array:
    nearest = distances == distances.min(axis=-1, keepdims=True)
    return np.asarray(nearest.diagonal() / np.maximum(nearest.sum(axis=-1), 1))


class _TrainingPairs(Split):
    """Each training image in each of its `turns`, with another of its class.

    The images are the data's first rows, class by class.
    """

    def __init__(self, data: PairData, classes: Classes, turns: int, family_run: int) -> None:
        counts = [len(paths) for paths in classes.values()]
        self._data, self._counts, self._family_run = data, np.repeat(counts, counts), family_run
        self._starts = np.repeat(np.cumsum(counts) - counts, counts)
        families = np.unique(list(map(family_of, classes)), return_inverse=True)[1].repeat(counts)
        self._families = np.concatenate([families * turns + turn for turn in range(turns)])

    def __len__(self) -> int:
        return len(self._families)

    def shuffled(self, generator: np.random.Generator) -> Array:
        """In runs from one family, whose classes are the hardest to tell apart."""
        order = generator.permutation(len(self))
        order = order[np.argsort(self._families[order], kind="stable")]
        runs = np.arange(len(self)) // self._family_run
        return order[np.argsort(generator.permutation(runs[-1] + 1)[runs], kind="stable")]

    def load(self, indices: Array, seeds: Array | None) -> Arrays:
        turns, rows = np.divmod(indices, len(self._counts))
        starts, counts = self._starts[rows], self._counts[rows]
        steps = 1 + (rows if seeds is None else seeds) % (counts - 1)
        partners = starts + (rows - starts + steps) % counts
        return self._data.load(np.stack([rows, partners], axis=1), seeds, turns)


class _FixedPairs(Split):
    def __init__(self, data: PairData, pairs: Array) -> None:
        self._data, self._pairs = data, pairs

    def __len__(self) -> int:
        return len(self._pairs)

    def load(self, indices: Array, seeds: Array | None) -> Arrays:
        return self._data.load(self._pairs[indices], None)


def _draw_episodes(classes: Classes, split: str, options: EpisodeOptions) -> list[Episode]:
    """Within one family where any is large enough, which is harder. The run's seed has no say."""
    families, ways = defaultdict(list), options.ways
    for name in classes:
        families[family_of(name)].append(name)
    pools = [names for names in families.values() if len(names) >= ways] or [list(classes)]
    generator, episodes = np.random.default_rng(len(split)), []
    for number in range(options.episodes):
        pool, episode = pools[number % len(pools)], []
        for name in generator.choice(pool, min(ways, len(pool)), replace=False):
            first, second = generator.choice(len(classes[name]), 2, replace=False)
            episode.append((classes[name][first], classes[name][second]))
        episodes.append(episode)
    return episodes
