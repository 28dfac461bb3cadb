"""Scores of a ranking."""

import numpy as np

from normscope.interface import Array


def roc_auc(scores: Array, positive: Array) -> float:
    """The chance that a positive outscores a negative, a tie counting half. NaN without both."""
    negatives, positives = np.sort(scores[~positive]), scores[positive]
    if not (len(negatives) and len(positives)):
        return float("nan")
    below = np.searchsorted(negatives, positives) + np.searchsorted(negatives, positives, "right")
    return float(below.mean() / 2 / len(negatives))
