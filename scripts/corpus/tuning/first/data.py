"""Generated data sets."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from corpus.program import Trial

Array = NDArray[Any]
VOCABULARY = 20


@dataclass(frozen=True)
class Data:
    x: Array
    y: Array
    x_validation: Array
    y_validation: Array
    x_test: Array
    y_test: Array

    @classmethod
    def split(cls, x: Array, y: Array) -> Self:
        """Holds out a sixth for validation and a sixth for the test."""
        x, y = (a.astype("float32") if a.dtype.kind == "f" else a for a in (x, y))
        a, b = len(x) * 4 // 6, len(x) * 5 // 6
        return cls(x[:a], y[:a], x[a:b], y[a:b], x[b:], y[b:])

    def with_inputs(self, change: Callable[[Array], Array]) -> Self:
        return replace(
            self,
            x=change(self.x),
            x_validation=change(self.x_validation),
            x_test=change(self.x_test),
        )

    def with_targets(self, change: Callable[[Array], Array]) -> Self:
        return replace(
            self,
            y=change(self.y),
            y_validation=change(self.y_validation),
            y_test=change(self.y_test),
        )

    def standardized(self) -> Self:
        return self.with_inputs(lambda x: (x - self.x.mean(0)) / self.x.std(0))


def regression(trial: Trial, noise: float = 0.05, size: int = 3072) -> Data:
    """A smooth function of 8 features, with variance 1, of which `noise` is unexplainable."""
    random = trial.random
    x = random.normal(size=(size, 8))
    signal = x[:, 0] + np.sin(1.5 * x[:, 1]) + 0.7 * x[:, 2] * x[:, 3] + np.abs(x[:, 4])
    signal = (signal - signal.mean()) / signal.std()
    y = np.sqrt(1 - noise) * signal + np.sqrt(noise) * random.normal(size=size)
    return Data.split(x, y[:, None])


def houses(trial: Trial, noise: float = 0.05) -> Data:
    """`regression` with features in their own units, such as square feet and years."""
    spread = np.array([600, 25, 1, 0.7, 4000, 12, 0.1, 15000], "float32")
    mean = np.array([1900, 1975, 3, 2, 14000, 40, 0.5, 60000], "float32")
    return regression(trial, noise).with_inputs(lambda x: x * spread + mean)


def clusters(trial: Trial, classes: int = 5, spread: float = 0.9, size: int = 3072) -> Data:
    """Two Gaussian clusters for each class, in 12 dimensions. They overlap as `spread` grows."""
    random = trial.random
    centres = random.normal(size=(2 * classes, 12))
    cluster = random.integers(2 * classes, size=size)
    x = centres[cluster] + spread * random.normal(size=(size, 12))
    return Data.split(x / x.std(), cluster % classes)


def binary(trial: Trial, spread: float = 0.9) -> Data:
    return clusters(trial, 2, spread).with_targets(lambda y: y[:, None].astype("float32"))


def pictures(trial: Trial, size: int = 2304) -> Data:
    """Noisy 12 x 12 grey pictures, from 0 to 255, with one of six marks anywhere."""
    random = trial.random
    marks = np.zeros((6, 5, 5))
    marks[0, 2], marks[1, :, 2] = 1, 1
    marks[2], marks[3] = np.eye(5), np.eye(5)[::-1]
    marks[4] = np.pad(np.zeros((3, 3)), 1, constant_values=1)
    marks[5, 1:4, 1:4] = 1
    labels = random.integers(6, size=size)
    x = random.normal(50, 25, (size, 12, 12))
    for picture, label in zip(x, labels, strict=True):
        top, left = random.integers(8, size=2)
        picture[top : top + 5, left : left + 5] += random.uniform(110, 190) * marks[label]
    return Data.split(x.clip(0, 255)[..., None], labels)


def unit_pictures(trial: Trial) -> Data:
    return pictures(trial).with_inputs(lambda x: x / 255)


def sentences(trial: Trial, length: int = 10) -> Data:
    """One of the tokens 1 to 4 is the class, and hides among fillers. Token 0 is for padding."""
    random = trial.random
    x = random.integers(5, VOCABULARY, (3072, length))
    labels = random.integers(4, size=3072)
    x[np.arange(3072), random.integers(length, size=3072)] = labels + 1
    return Data.split(x, labels)


def pointers(trial: Trial) -> Data:
    """The first token says which of the six others is the class."""
    random = trial.random
    values, position = random.integers(8, size=(3072, 6)), random.integers(6, size=3072)
    return Data.split(np.column_stack([8 + position, values]), values[np.arange(3072), position])


def waves(trial: Trial) -> Data:
    """Twelve noisy readings of a sinusoid, and the next one."""
    random = trial.random
    speed, phase = random.uniform(0.3, 0.9, (2304, 1)), random.uniform(0, 2 * np.pi, (2304, 1))
    series = 1.4 * np.sin(speed * np.arange(13) + phase) + random.normal(0, 0.15, (2304, 13))
    return Data.split(series[:, :-1, None], series[:, -1:])


def factors(trial: Trial) -> Data:
    """32 values between 0 and 1 that depend on three hidden factors. They are their own target."""
    random = trial.random
    logits = random.normal(size=(3072, 3)) @ random.normal(size=(3, 32))
    x = 1 / (1 + np.exp(-logits + random.normal(0, 0.2, logits.shape)))
    return Data.split(x, x)
