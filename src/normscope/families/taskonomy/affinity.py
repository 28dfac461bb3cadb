"""Comparing transfers to one target by the examples on which each has the lower loss."""

import numpy as np

from normscope.interface import Array


def win_rate(losses: Array, other: Array) -> float:
    """A tie counts half, so that the two rates of a pair add up to 1."""
    return float(np.mean((losses < other) + 0.5 * (losses == other)))


def win_rates(losses: Array) -> Array:
    """For `losses` [transfers, examples], how often the row's transfer beats the column's."""
    return np.array([[win_rate(row, column) for column in losses] for row in losses])


def affinities(wins: Array) -> Array:
    """The principal eigenvector of the odds of winning, scaled to sum to 1."""
    clipped = wins.clip(0.001, 0.999)
    values, vectors = np.linalg.eig(clipped / clipped.T)
    principal = vectors[:, values.real.argmax()].real
    return principal / principal.sum()
