"""From a data set's views and a task to splits of batches."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np

from normscope.data import accounting
from normscope.data.cache import cached_value, digest
from normscope.data.fingerprints import is_file, sample_rows, warn_of_shared_images
from normscope.data.formats import IMAGE_SUFFIXES
from normscope.data.images import (
    OTHER_ASPECT,
    ImageStore,
    have_one_aspect,
    image_size_of,
    size_on_disk,
)
from normscope.data.split_record import recorded
from normscope.errors import UserError, some_of
from normscope.families.taskonomy.colours import bin_frequencies, by_frequency
from normscope.families.taskonomy.geometry import Scale
from normscope.families.taskonomy.inputs import Examples
from normscope.families.taskonomy.pictures import draw, in_words
from normscope.families.taskonomy.scoring import TaskScorer
from normscope.families.taskonomy.stand_ins import StandIns
from normscope.families.taskonomy.targets import TargetRequest
from normscope.families.taskonomy.tasks import ViewTask
from normscope.families.taskonomy.views import Views
from normscope.interface import Array, Arrays, DataSource, FrozenEncoder, Sample, Scorer, Split

log = logging.getLogger(__name__)

T = TypeVar("T")

_FITTED_ON = 1024  # Training examples, evenly spread.
MOST_VIEWS_READ_AT_ONCE = 100_000


def reads_lazily(setting: bool | None, views: int) -> bool:
    return views > MOST_VIEWS_READ_AT_ONCE if setting is None else setting


class TaskData(DataSource):
    """A batch has the target under its kind, and one of these inputs:

    `image`, or `images` [batch, count, ...]; the same through a frozen backbone, as `features`;
    or through the encoders of the runs in `representations`, as `representation`.
    """

    splits: dict[str, "_Examples"]

    def __init__(
        self,
        views: Views,
        name: str,
        task: ViewTask,
        *,
        image_size: Sequence[int],
        cache: bool,
        flip: bool,
        standardize: Literal["fitted", "published"],
        representations: Sequence[str],
        train_split: Literal["train", "validation"],
        skip_bad_images: bool = False,
        lazy: bool | None = False,
        bit_depth: int | None = None,
    ) -> None:
        self.views, self.task, self._name = views, task, name
        self._size, self._flip = image_size_of(image_size), flip
        self._runs = [Path(run) for run in representations]
        self._check_options()
        stored = (self._size[0] * task.sees.zoom, self._size[1] * task.sees.zoom)
        views.is_cached, views.skips_bad_files = cache, skip_bad_images
        views.is_lazy = reads_lazily(lazy, len(views.names))
        if views.keys:
            kept = recorded(views.keys, views.splits, trained_split=train_split)
            views.splits = {name: kept[name] for name in (*views.splits, *kept) if name in kept}
        images = views.files("rgb")
        if views.is_lazy:
            log.info("Files are read when a batch needs them, and only a sample is checked now.")
            views.account_for("rgb")
        self._images = ImageStore(
            images,
            stored,
            cached=cache,
            skip_bad=skip_bad_images,
            lazy=views.is_lazy,
            bit_depth=bit_depth,
        )
        self.bit_depth = self._images.bit_depth
        self._answers = task.target.open(views, self._size)
        self._settle_splits([*self._images.skipped.items(), *views.skipped])
        self._encoder_keys: list[str] = []
        self._encoded: dict[str, Callable[[Array], Array]] = {}
        self._examples = {s: task.sees.examples(views, rows) for s, rows in views.splits.items()}
        self._remark_on_targets()
        only_scored = list(views.splits) == ["test"]
        needed = "test" if only_scored else train_split
        if needed not in self._examples or not len(self._examples[needed].anchors):
            raise UserError(f"data.task={name} needs {task.sees.needs} in the {needed} split.")
        self._scale = task.target.scale
        if self._scale and standardize == "fitted" and not only_scored:
            self._scale = self._fitted_scale(len(self._scale.mean))
        self._prior: list[float] = []  # Colorization's share of each bin in the training targets.
        if task.target.kind == "colours":
            self._prior = bin_frequencies(self._some_targets(needed))
        if needed == "validation":
            self._examples["train"] = self._examples.pop("validation")
        self.splits = {s: _Examples(self, e) for s, e in self._examples.items() if len(e.anchors)}
        members = {split: examples.anchors.tolist() for split, examples in self._examples.items()}
        labels = None if views.labels is None else views.labels.tolist()
        self.fingerprint = digest(self._images.fingerprint, views.digests, members, labels)

    def scorer(self, split: str) -> Scorer:
        return TaskScorer(self, self._examples[split].anchors)

    def sizes(self) -> dict[str, Any]:
        target = {"kind": self.task.gives[-1], "shape": [*self._answers.shape]}
        sizes = {"target": target | self._scale_as_lists(), "task_loss": self.task.loss}
        if self.views.labels is None or "train" not in self._examples:
            return sizes
        labels = self.views.labels[self._examples["train"].anchors]
        counts = np.bincount(labels, minlength=len(self.views.class_names))
        return sizes | {"class_counts": counts.tolist()}

    def assets(self) -> dict[str, Any]:
        classes = list(self.views.class_names)
        fitted = self._scale_as_lists() | ({"prior": self._prior} if self._prior else {})
        return {"task": self._name, "classes": classes, "encoders": self._encoder_keys, **fitted}

    def adopt(self, assets: Mapping[str, Any]) -> None:
        if not assets:  # An imported run, which the original's constants were used for.
            self._scale = self.task.target.scale
            return
        if assets.get("task") != self._name:
            learnt = f"data.task={assets['task']}" if "task" in assets else "another kind of data"
            raise UserError(f"data.task is {self._name}, but the run was trained on {learnt}.")
        if assets.get("encoders", []) != self._encoder_keys:
            raise UserError(
                f"data.representations ({some_of(map(str, self._runs)) or 'empty'}) has other "
                "encoders than the run was trained on. Has a source been trained further?"
            )
        self._prior = assets.get("prior", [])
        if self._scale:
            self._scale = Scale(tuple(assets["mean"]), tuple(assets["std"]))
        if self.views.labels is not None:
            self.views.number_classes_as(assets["classes"])
            self._answers = self.task.target.open(self.views, self._size)

    def use_earlier_runs(self, encoder_of: Callable[[Path], FrozenEncoder]) -> None:
        if not self._runs:
            return
        encoders = [encoder_of(run) for run in self._runs]
        takers = [self._features_by(encoder) for encoder in encoders]
        first = next(iter(self.views.splits.values()))[:1]
        shapes = [take(first).shape[1:3] for take in takers]
        if len(set(shapes)) > 1:
            grids = (f"{run} {list(s)}" for run, s in zip(self._runs, shapes, strict=True))
            raise UserError(
                f"data.representations should share one grid, but has: {', '.join(grids)}."
            )
        self._encoded = {
            "representation": lambda rows: np.concatenate([take(rows) for take in takers], axis=-1)
        }
        self._encoder_keys = [encoder.key for encoder in encoders]

    def precompute(self, encoder: FrozenEncoder) -> None:
        if self._flip or self.task.sees.alter:
            log.info("The frozen backbone runs at every step, because the images are altered.")
        elif self.views.is_lazy:
            log.info("The frozen backbone runs at every step. data.lazy=false would cache it.")
        else:
            self._encoded = {"features": self._images.encoded(encoder).take}

    def samples(
        self, split: str, indices: Array, outputs: Arrays, end_points: Arrays
    ) -> list[Sample]:
        examples = self._examples[split]
        (asked, truth, images), _ = self._read(
            lambda asked: (asked, self._truth(asked), self._seen(asked)), examples, indices, None
        )
        prediction = self.restored(outputs["prediction"])
        measured = self.task.metric.measure(truth, prediction)
        samples = []
        for position, row in enumerate(asked.rows[:, 0]):
            fields = {"view": self.views.names[row]} | {
                name: float(values[position]) for name, values in measured.items() if name[0] != "_"
            }
            own = {key: values[position] for key, values in truth.items()}
            samples.append(
                draw(images[position], own, prediction[position], fields, self.task, self.views)
            )
        return samples

    def example_names(self, split: str, indices: Array) -> list[str]:
        """One of several views goes by its first. A generated view has only a file in the cache."""
        names = self.views.names if self.is_generated else self.views.files("rgb")
        return [str(names[row]) for row in self._examples[split].anchors[indices]]

    def example_answers(self, batch: Arrays, outputs: Arrays) -> list[dict[str, str]]:
        if outputs["prediction"].ndim > 2:
            return []
        found = {"target": batch[self.task.target.kind], "prediction": outputs["prediction"]}
        return [
            {k: in_words(self.restored(v[row]), self.task, self.views) for k, v in found.items()}
            for row in range(len(outputs["prediction"]))
        ]

    def load(self, examples: Examples, indices: Array, seeds: Array | None) -> tuple[Arrays, Array]:
        """With the indices that were loaded, which differ where a bad file needed a stand-in."""
        return self._read(partial(self._batch, seeds=seeds), examples, indices, seeds)

    def restored(self, standardized: Array) -> Array:
        return self._scale.undone(standardized) if self._scale else standardized

    def _read(
        self,
        read: Callable[[TargetRequest], T],
        examples: Examples,
        indices: Array,
        seeds: Array | None,
    ) -> tuple[T, Array]:
        def request(chosen: Array) -> TargetRequest:
            # Evaluation draws from each example's index, so that every pass sees the same.
            own_seeds = chosen if seeds is None else seeds
            pairs = zip(examples.anchors[chosen].tolist(), own_seeds.tolist(), strict=True)
            rows = np.array([examples.group(anchor, seed) for anchor, seed in pairs])
            return TargetRequest(rows, own_seeds, lambda: self._images.take(rows[:, 0]))

        if not self.views.is_lazy:
            return read(request(indices)), indices
        return self._stand_ins.load(read, request, indices, len(examples.anchors))

    def _batch(self, asked: TargetRequest, seeds: Array | None) -> Arrays:
        batch, kind = self._truth(asked), self.task.target.kind
        if self._scale:
            batch[kind] = self._scale.applied(batch[kind])
        batch = {k: v.astype(np.float32) if v.dtype == float else v for k, v in batch.items()}
        alone = self.task.sees.count == 1
        inputs = {key: take(asked.rows) for key, take in self._encoded.items()}
        inputs = inputs or {"image" if alone else "images": self._seen(asked)}
        batch |= {key: value[:, 0] if alone else value for key, value in inputs.items()}
        if self._flip and seeds is not None:
            for values in (values for values in batch.values() if values.ndim > 2):
                values[seeds % 2 == 1] = values[seeds % 2 == 1, :, ::-1]
        return batch

    def _features_by(self, encoder: FrozenEncoder) -> Callable[[Array], Array]:
        def encode(rows: Array) -> Array:
            features = encoder.encode(self._images.take(rows.ravel()))
            return features.reshape(*rows.shape, *features.shape[1:])

        return encode if self.views.is_lazy else self._images.encoded(encoder).take

    def _settle_splits(self, skipped: Sequence[tuple[int, Path]]) -> None:
        views, files = self.views, self.views.files("rgb")
        self.skipped_files = list(dict.fromkeys(path for _, path in skipped))
        self._stand_ins = StandIns(allowed=views.skips_bad_files)
        self.skipped_later = self._stand_ins.skipped
        bad = [row for row, _ in skipped]
        if bad:
            own = (views.files(domain)[row] for domain in ("rgb", *views.digests) for row in bad)
            names = (views.names[row] for row in bad)
            accounting.leave_out(
                "views", "with a missing or damaged file", names, filter(is_file, own)
            )
        views.splits = {name: rows[~np.isin(rows, bad)] for name, rows in views.splits.items()}
        accounting.use("views", sum(map(len, views.splits.values())))
        train, test = ([files[row] for row in self._checked_rows(s)] for s in ("train", "test"))
        warn_of_shared_images(train, test)

    def _checked_rows(self, split: str) -> list[int]:
        views = self.views
        rows = views.splits.get(split, np.zeros(0, int))
        if views.is_lazy:
            rows = rows[np.isin(rows, sample_rows(len(views.names)))]
        return rows.tolist()

    def _remark_on_targets(self) -> None:
        views = self.views
        for split, examples in self._examples.items():
            idle = views.splits[split][~np.isin(views.splits[split], examples.anchors)].tolist()
            text = f"that start no example, since the task needs {self.task.sees.needs}"
            accounting.remark("views", text, (views.names[row] for row in idle))
        for domain, content in views.digests.items():
            key = digest(self._images.fingerprint, content)
            rows = cached_value("aspects", key, partial(self._of_another_aspect, domain))
            accounting.remark("targets", OTHER_ASPECT, (views.files(domain)[row] for row in rows))

    def _of_another_aspect(self, domain: str) -> list[int]:
        images, targets = self.views.files("rgb"), self.views.files(domain)
        return [
            row
            for split in self.views.splits
            for row in self._checked_rows(split)
            if targets[row].suffix.lower() in IMAGE_SUFFIXES
            and not have_one_aspect(size_on_disk(images[row]), size_on_disk(targets[row]))
        ]

    def _seen(self, asked: TargetRequest) -> Array:
        """[batch, count, height, width, 3]"""
        alter = self.task.sees.alter
        if alter is None:
            return self._images.take(asked.rows)
        pairs = zip(asked.images(), asked.seeds.tolist(), strict=True)
        altered = np.array([alter(image, seed, self._size) for image, seed in pairs])
        return altered.reshape(len(altered), self.task.sees.count, *self._size, 3)

    def _truth(self, asked: TargetRequest) -> Arrays:
        truth = self._answers.load(asked)
        return truth | by_frequency(truth, np.array(self._prior)) if self._prior else truth

    def _some_targets(self, split: str) -> Arrays:
        examples = self._examples[split]
        count = min(len(examples.anchors), _FITTED_ON)
        indices = np.arange(count) * len(examples.anchors) // count
        return self._read(self._answers.load, examples, indices, None)[0]

    def _scale_as_lists(self) -> dict[str, Any]:
        return {key: list(v) for key, v in self._scale._asdict().items()} if self._scale else {}

    def _fitted_scale(self, channels: int) -> Scale:
        truth = self._some_targets("train")
        values = truth[self.task.target.kind].reshape(-1, channels)
        if "mask" in truth:
            values = values[truth["mask"].ravel() != 0]
        if not len(values):
            raise UserError("The training split's depth images have no valid pixel.")
        mean, std = values.mean(axis=0, dtype=float), values.std(axis=0, dtype=float)
        # A value that never varies, such as the roll of level cameras, is left at its own size.
        return Scale(tuple(mean.tolist()), tuple(np.where(std > 1e-4, std, 1).tolist()))

    def _check_options(self) -> None:
        if self._flip and not self.task.target.mirrors:
            raise UserError(f"data.flip is true, but would falsify data.task={self._name}.")
        if self._runs and (self._flip or self.task.sees.alter):
            cause = "data.flip" if self._flip else f"data.task={self._name}"
            raise UserError(f"data.representations are of plain images, but {cause} alters them.")


class _Examples(Split):
    def __init__(self, data: TaskData, examples: Examples) -> None:
        self._data, self._examples = data, examples
        self.unread: set[int] = set()

    def __len__(self) -> int:
        return len(self._examples.anchors)

    def load(self, indices: Array, seeds: Array | None) -> Arrays:
        batch, loaded = self._data.load(self._examples, indices, seeds)
        if seeds is None:
            self.unread.update(indices[loaded != indices].tolist())
        return batch
