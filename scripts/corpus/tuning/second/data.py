"""Generated data sets. Each has a training part and a held-out part."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]
Random = np.random.Generator
FEATURES = 10
REGIONS = 12
SIDE = 12
WORDS = 24


@dataclass(frozen=True)
class Data:
    x: Array
    y: Array
    held_x: Array
    held_y: Array

    def inputs(self, change: Callable[[Array], object]) -> "Data":
        return replace(self, x=floats(change(self.x)), held_x=floats(change(self.held_x)))

    def targets(self, change: Callable[[Array], object]) -> "Data":
        return replace(self, y=floats(change(self.y)), held_y=floats(change(self.held_y)))


def floats(values: object) -> Array:
    return np.asarray(values, np.float32)


def split(x: object, y: object, held: int = 512) -> Data:
    inputs, targets = floats(x), floats(y)
    return Data(inputs[held:], targets[held:], inputs[:held], targets[:held])


def houses(random: Random, size: int = 4608, noise: float = 0.2) -> Data:
    """Standardised features and a standardised price, in one column."""
    x = random.normal(size=(size, FEATURES))
    y = x @ random.normal(0, 0.4, FEATURES) + np.abs(x[:, 0]) + 0.6 * x[:, 1] * x[:, 2]
    y = (y - y.mean()) / y.std() + random.normal(0, noise, size)
    return split(x, y[:, None])


def churn(random: Random, noise: float = 0.2) -> Data:
    """The same features with a yes or no."""
    return houses(random, noise=noise).targets(lambda y: y > 0)


def shops(random: Random) -> Data:
    """Sales from features and, in the last column, the number of a region."""
    data = houses(random)
    x, y = np.concatenate([data.x, data.held_x]), np.concatenate([data.y, data.held_y])
    region = random.integers(REGIONS, size=(len(x), 1))
    return split(np.hstack([x, region]), 0.9 * y + np.linspace(-0.7, 0.7, REGIONS)[region])


def species(random: Random, classes: int = 5, size: int = 4608) -> Data:
    """Two overlapping clusters per class."""
    cluster = random.integers(2 * classes, size=size)
    x = random.normal(size=(2 * classes, FEATURES))[cluster] + random.normal(
        0, 0.75, (size, FEATURES)
    )
    return split((x - x.mean(0)) / x.std(0), cluster % classes)


def ratings(random: Random, users: int = 60, items: int = 50) -> Data:
    """A user's number, an item's number, and a centred rating."""
    user, item = random.integers(users, size=6656), random.integers(items, size=6656)
    taste = random.normal(size=(users, 3))[user] * random.normal(size=(items, 3))[item]
    y = taste.sum(1) / 3**0.5 + random.normal(0, 0.25, len(user))
    return split(np.stack([user, item], 1), y[:, None])


def _draw(random: Random, size: int) -> tuple[Array, Array]:
    stamps = np.zeros((4, 5, 5))
    stamps[0, 1:4, 1:4] = 1
    stamps[1, 2, :] = stamps[1, :, 2] = 1
    stamps[2] = np.maximum(np.eye(5), np.eye(5)[::-1])
    stamps[3, [0, 4], :] = stamps[3, :, [0, 4]] = 1
    labels, masks = random.integers(4, size=size), np.zeros((size, SIDE, SIDE, 1))
    for mask, label in zip(masks, labels, strict=True):
        row, column = random.integers(SIDE - 4, size=2)
        mask[row : row + 5, column : column + 5, 0] = stamps[label]
    return floats(masks), floats(labels)


def _photograph(random: Random, masks: Array, noise: float) -> Array:
    return floats(np.clip(0.2 + 0.6 * masks + random.normal(0, noise, masks.shape), 0, 1))


def shapes(random: Random, noise: float = 0.12, size: int = 2560) -> Data:
    """Grey images in [0, 1] of a block, a plus, a cross or a frame, with their class."""
    masks, labels = _draw(random, size)
    return split(_photograph(random, masks, noise), labels)


def outlines(random: Random, noise: float = 0.18) -> Data:
    """The same images with their masks."""
    masks, _ = _draw(random, 2304)
    return split(_photograph(random, masks, noise), masks, held=256)


def spots(random: Random) -> Data:
    """8 x 8 images in [0, 1] of one soft spot, as both input and target."""
    centre = random.uniform(1.5, 5.5, (2, 2560, 1, 1))
    rows, columns = np.mgrid[:8, :8]
    images = np.exp(-((rows - centre[0]) ** 2 + (columns - centre[1]) ** 2) / 3)[..., None]
    return split(images, images)


def vibrations(random: Random, noise: float = 0.6) -> Data:
    """32 readings of a sensor that hums at one of four frequencies."""
    label = random.integers(4, size=3584)
    phase = (0.4 + 0.35 * label[:, None]) * np.arange(32) + random.uniform(0, 6.3, (len(label), 1))
    return split((np.sin(phase) + random.normal(0, noise, phase.shape))[..., None], label)


def tides(random: Random, noise: float = 0.1) -> Data:
    """16 readings of a sum of two waves, and the next one."""
    time = random.uniform(0, 1000, (3584, 1)) + np.arange(17)
    level = np.sin(0.5 * time) + 0.8 * np.sin(1.13 * time) + random.normal(0, noise, time.shape)
    return split(level[:, :16, None], level[:, 16:])


def reviews(random: Random) -> Data:
    """Twelve words, and whether their moods add up to praise."""
    words = random.integers(1, WORDS, (3584, 12))
    mood = np.linspace(-1, 1, WORDS - 1)[words - 1].sum(1) + random.normal(0, 0.3, len(words))
    return split(words, mood[:, None] > 0)


def sentences(random: Random) -> Data:
    """Text in which a word mostly follows from the last but one, and each next word."""
    follows, words = random.permutation(WORDS), random.integers(WORDS, size=(3584, 13))
    for place in range(2, 13):
        regular = random.random(len(words)) < 0.9
        words[regular, place] = follows[words[regular, place - 2]]
    return split(words[:, :-1], words[:, 1:])
