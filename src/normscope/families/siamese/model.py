"""N images through one encoder. The task decides what reads their representations."""

from typing import Any

import tensorflow as tf

from normscope.families.taskonomy.geometry import Scale
from normscope.families.taskonomy.models.feedforward import Feedforward, Head, joined
from normscope.families.taskonomy.models.poses import chained
from normscope.interface import Tensor, Tensors
from normscope.recording.activations import collect_activation
from normscope.recording.recorder import scope


class Siamese(Feedforward):
    """For most targets one head reads all representations, and gives `prediction`.

    For a pose triplet, two heads without batch norm predict the poses from view 1 to 2 and from 2
    to 3, and the third follows. For identities, the distance head embeds each image by itself and
    gives unit `embeddings` [batch, images, embedding_dim].
    """

    def __init__(self, *, embedding_dim: int, **common: Any) -> None:
        if common["target"]["kind"] == "identities":
            common["target"] = {"kind": "identities", "shape": [embedding_dim]}
        super().__init__(**common)

    def make_heads(self, target: Any, **sizes: Any) -> None:
        self._kind = target["kind"]
        if self._kind == "pose_triplet":
            self._scale = Scale(tuple(target["mean"]), tuple(target["std"]))
            self.heads = [Head(6, norm=False, name=f"head_{pair}", **sizes) for pair in (12, 23)]
        else:
            super().make_heads(target, **sizes)

    def predict(self, representations: list[Tensor], training: bool) -> Tensors:
        if self._kind == "pose_triplet":
            first, second = (head(joined(representations)) for head in self.heads)
            poses = [first, chained(first, second, self._scale), second]
            return {"prediction": tf.concat(poses, axis=-1)}
        if self._kind != "identities":
            return super().predict(representations, training)
        vectors = []
        for index, representation in enumerate(representations):
            with scope(f"tower_{index}"):
                vectors.append(collect_activation("embedding", self.head(joined([representation]))))
        return {"embeddings": tf.math.l2_normalize(tf.cast(tf.stack(vectors, 1), tf.float32), -1)}
