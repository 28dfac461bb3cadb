"""N-way one-shot accuracy and ROC AUC from embeddings."""

from collections.abc import Sequence

import numpy as np

from normscope.data.ranking import roc_auc
from normscope.interface import Array, Arrays, Scorer


class OneShotScorer(Scorer):
    """The split is a run of episodes of these `lengths`, with one pair for each of their classes.

    Each first image is given to the nearest second image of its episode. A tie is shared, so that
    collapsed embeddings score no more than chance.
    """

    def __init__(self, lengths: Sequence[int]) -> None:
        self._ends = np.cumsum(lengths)[:-1]
        self._embeddings: list[Array] = []

    def update(self, indices: Array, batch: Arrays, outputs: Arrays) -> None:
        self._embeddings.append(outputs["embeddings"])

    def metrics(self) -> dict[str, float]:
        episodes = [e for e in np.split(np.concatenate(self._embeddings), self._ends) if len(e)]
        credits, scores, same = [], [], []
        for episode in episodes:
            distances = np.linalg.norm(episode[:, None, 0] - episode[:, 1], axis=-1)
            nearest = distances == distances.min(axis=-1, keepdims=True)
            credits.append(nearest.diagonal() / np.maximum(nearest.sum(axis=-1), 1))
            scores.append(-distances.ravel())
            same.append(np.eye(len(episode), dtype=bool).ravel())
        return {
            "one_shot_accuracy": float(np.concatenate(credits).mean()),
            "roc_auc": roc_auc(np.concatenate(scores), np.concatenate(same)),
            "ways": float(np.mean([len(episode) for episode in episodes])),
        }
