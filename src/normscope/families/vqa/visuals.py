"""The image side of VQA: pixels, a frozen backbone's features or regions, and attention maps."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from normscope.data import accounting
from normscope.data.images import ImageStore, augment, image_size_of
from normscope.data.pictures import with_heat
from normscope.errors import UserError, some_of
from normscope.families.vqa.bottom_up import BottomUpFeatures
from normscope.families.vqa.options import VqaOptions
from normscope.interface import Array, Arrays, FrozenEncoder

log = logging.getLogger(__name__)

GREY = 128
_MOST_WORDS = 4


class Photos:
    """With `blank_images`, every image is plain grey: the baseline that sees only the question."""

    def __init__(self, paths: Sequence[Path], options: VqaOptions) -> None:
        size = image_size_of(options.image_size)
        self._store = ImageStore(
            paths, size, bit_depth=options.bit_depth, skip_bad=options.skip_bad_images
        )
        self.skipped, self.bit_depth = self._store.skipped, self._store.bit_depth
        self._shift, self._flip, self._blank = options.shift, options.flip, options.blank_images
        self._features: Callable[[Array], Array] | None = None
        self.fingerprint = self._store.fingerprint

    def pixels(self, rows: Array) -> Array:
        pixels = self._store.take(rows)
        return np.full_like(pixels, GREY) if self._blank else pixels

    def load(self, rows: Array, seeds: Array | None) -> Arrays:
        if self._features is not None:
            return {"features": self._features(rows)}
        if seeds is None or not (self._shift or self._flip):
            return {"image": self.pixels(rows)}
        return {"image": augment(self.pixels(rows), seeds, shift=self._shift, flip=self._flip)}

    def precompute(self, encoder: FrozenEncoder) -> None:
        if self._blank:
            grey = encoder.encode(self.pixels(np.array([0])))
            self._features = lambda rows: grey.repeat(len(rows), axis=0)
        elif self._shift or self._flip:
            log.info(
                "The frozen backbone runs at every step, because the images are augmented. "
                "data.shift=0 data.flip=false would cache its features."
            )
        else:
            self._features = self._store.encoded(encoder).take


class Regions:
    def __init__(self, features: BottomUpFeatures, names: Sequence[str], *, blank: bool) -> None:
        missing = [name for name in names if name not in features.spans]
        if missing:
            raise UserError(
                f"{some_of(map(str, features.paths))} has no features for {len(missing)} of the "
                f"{len(names)} images that the questions ask about: {some_of(missing)}."
            )
        unasked = sorted(features.spans.keys() - set(names))
        accounting.leave_out("images", "with features but no question", unasked)
        self._features, self._blank = features, blank
        self._spans = np.array([features.spans[name] for name in names])
        self._most_regions = int(self._spans[:, 1].max())
        self.fingerprint = features.fingerprint

    def load(self, rows: Array, seeds: Array | None) -> Arrays:
        starts, counts = self._spans[rows].T
        offsets = np.arange(self._most_regions)
        real = offsets < counts[:, None]
        regions = self._features.rows.take(starts[:, None] + offsets * real)
        regions[~real] = 0
        # Ones, because a zero vector is padding.
        return {"regions": np.ones_like(regions) if self._blank else regions}


def attention_panels(
    image: Array, found: Arrays, written: Sequence[str], asked: Sequence[str]
) -> tuple[list[Array], list[str]]:
    """Where the model looked, as panels and their legend, from one example's end points.

    `written` are the words of an answer that was written one by one, and `asked` the question's.
    """
    panels, lines = [image], []
    if "attention" in found:
        panels.append(with_heat(image, found["attention"]))
        lines.append("image | in orange, where the model's attention lies")
    if "word_attention" in found:
        notes = []
        for step, word in enumerate(written[:_MOST_WORDS]):
            heat = found["word_attention"][step]
            on_words = found["word_attention_on_question"][step]
            panels.append(with_heat(image, heat))
            place = int(np.argmax(on_words))
            read = f", {on_words[place]:.0%} on '{asked[place]}'" if place < len(asked) else ""
            notes.append(f"'{word}': {heat.sum():.0%} on the image{read}")
        lines += ["then for each word. " + " | ".join(notes)] if notes else []
    return panels, lines
