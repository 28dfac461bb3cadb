"""Made-up data sets."""

import numpy as np

from corpus.real_data import Examples
from corpus.splits import Array

Random = np.random.Generator


def scenes(random: Random, count: int) -> dict[str, Array]:
    """A disc, a ring, a cross or a frame in each noisy image of 16 by 16 pixels."""
    kinds = random.integers(4, size=count)
    centres, radii = random.uniform(5.5, 9.5, (2, count, 1, 1)), random.uniform(3.5, 5.5, count)
    down, across = np.abs(np.indices((16, 16))[:, None] - centres) / radii[:, None, None]
    circle, square = np.hypot(down, across), np.maximum(down, across)
    cross = (square < 1) & (np.minimum(down, across) < 0.25)
    drawings = [circle < 1, abs(circle - 0.8) < 0.2, cross, abs(square - 0.8) < 0.2]
    masks = np.stack(drawings)[kinds, np.arange(count)]
    images = 0.2 + 0.6 * masks + random.normal(0, 0.15, masks.shape)
    return {
        "images": images.clip(0, 1)[..., None].astype("float32"),
        "kinds": kinds,
        "masks": masks.astype("int64"),
        "boxes": np.column_stack([*centres[..., 0, 0], radii]).astype("float32") / 16,
    }


def shapes(random: Random, count: int = 1600) -> Examples:
    drawn = scenes(random, count)
    return drawn["images"], drawn["kinds"]


def engine_noise(random: Random, count: int = 1500) -> Examples:
    """40 readings of a vibration. Class 1 has an overtone, and class 2 a knock."""
    kinds, time = random.integers(3, size=count), np.arange(40)
    phase = random.uniform(0.3, 0.5, (count, 1)) * time + random.uniform(0, 7, (count, 1))
    knock = 1.8 * (abs(time - random.integers(3, 37, (count, 1))) < 2)
    faults = np.stack([0 * phase, 0.5 * np.sin(3 * phase), knock])[kinds, np.arange(count)]
    readings = np.sin(phase) + faults + random.normal(0, 0.3, phase.shape)
    return readings[..., None].astype("float32"), kinds


def opinions(random: Random, count: int = 2000) -> Examples:
    """Up to 12 of 60 words, padded with 0. Each word has a sentiment, and their sum decides."""
    sentiments = np.append(0, random.normal(size=59))
    words = random.integers(1, 60, (count, 12))
    words *= np.arange(12) < random.integers(4, 13, (count, 1))
    return words, (sentiments[words].sum(1) + random.normal(0, 0.3, count) > 0).astype("int64")


def abstracts(random: Random, count: int = 2000) -> Examples:
    """Which of 100 words occur in a text, and which of 6 subjects it has."""
    subjects = random.random((count, 6)) < 0.35
    chances = 0.04 + subjects @ (0.5 * (random.random((6, 100)) < 0.12))
    return (random.random(chances.shape) < chances).astype("float32"), subjects.astype("float32")


def clusters(random: Random, count: int = 2000, classes: int = 10, spread: float = 1) -> Examples:
    """20 numbers around one of two centres of each class."""
    centres, which = random.normal(size=(2 * classes, 20)), random.integers(2 * classes, size=count)
    points = centres[which] + random.normal(0, spread, (count, 20))
    return (points / points.std()).astype("float32"), which % classes


def spirals(random: Random, count: int = 1500) -> Examples:
    """Points on three arms that wind around each other."""
    arms, radius = random.integers(3, size=count), random.uniform(0.2, 2, count)
    angle = 2.1 * arms + 2.2 * radius + random.normal(0, 0.4, count)
    return (radius * [np.cos(angle), np.sin(angle)]).T.astype("float32"), arms


def friedman(random: Random, count: int = 2000) -> Examples:
    """Friedman's first regression problem, with 8 inputs of which 5 count."""
    x = random.random((count, 8))
    y = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + x[:, 3:5] @ [10, 5]
    return x.astype("float32"), (y + random.normal(size=count))[:, None].astype("float32")
