"""N images through one encoder. The task decides what reads their representations."""

from typing import Any

import tensorflow as tf

from normscope.errors import UserError
from normscope.families.siamese.augmentation import TURNS
from normscope.families.taskonomy.geometry import Scale
from normscope.families.taskonomy.models.feedforward import Feedforward, Head, joined
from normscope.interface import Tensor, Tensors
from normscope.layers.rotations import about_axes
from normscope.measuring.recorder import collect_activation, scope


class Siamese(Feedforward):
    """For most targets one head reads all representations, and gives `prediction`.

    For a pose triplet, two heads without batch norm predict the poses from view 1 to 2 and from 2
    to 3, and the third follows. For identities, the distance head embeds each image by itself and
    gives unit `embeddings` [batch, images, embedding_dim]. Outside training, `all_turns` joins the
    embeddings of each image's eight turns and mirror images, which makes them eight times as long.
    """

    def __init__(self, *, embedding_dim: int, all_turns: bool = False, **common: Any) -> None:
        if common["target"]["kind"] == "identities":
            common["target"] = {"kind": "identities", "shape": [embedding_dim]}
        elif all_turns:
            raise UserError("model.all_turns joins embeddings, so it needs data.task=pairs.")
        super().__init__(**common)
        self.needs_images = all_turns  # To turn them, which cached features do not allow.

    def call(self, batch: Tensors, training: bool = False) -> Tensors:
        outputs = super().call(batch, training=training)
        if training or not self.needs_images:
            return outputs
        images = batch["images"]
        if images.shape[2] != images.shape[3]:
            raise UserError("model.all_turns needs a square data.image_size.")
        parts = [outputs["embeddings"]]
        for turn in range(1, TURNS):
            with scope(f"turn_{turn}"):
                parts.append(super().call({"images": _turned(images, turn)})["embeddings"])
        return {"embeddings": tf.concat(parts, axis=-1) / TURNS**0.5}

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


def chained(first: Tensor, second: Tensor, scale: Scale) -> Tensor:
    """The standardised pose from view 1 to 3, from those [batch, 6] from 1 to 2 and 2 to 3.

    `taskonomy.geometry` describes the frames.
    """
    (turn_12, move_12), (turn_23, move_23) = (
        _parts(tf.cast(pose, tf.float32) * scale.std + scale.mean) for pose in (first, second)
    )
    r, move = turn_23 @ turn_12, tf.linalg.matvec(turn_23, move_12) + move_23
    level = tf.sqrt(tf.square(r[:, 0, 0]) + tf.square(r[:, 1, 0]) + 1e-12)
    angles = [
        tf.atan2(r[:, 2, 1], r[:, 2, 2]),
        tf.atan2(-r[:, 2, 0], level),
        tf.atan2(r[:, 1, 0], r[:, 0, 0]),
    ]
    pose = tf.concat([tf.stack(angles, axis=-1), move], axis=-1)
    return tf.cast((pose - scale.mean) / scale.std, first.dtype)


def _parts(pose: Tensor) -> tuple[Tensor, Tensor]:
    x, y, z = about_axes(pose[:, :3])
    return z @ y @ x, pose[:, 3:]


def _turned(images: Tensor, turn: int) -> Tensor:
    """One of a square's symmetries, for `images` [batch, count, side, side, 3]."""
    images = tf.transpose(images, [0, 1, 3, 2, 4]) if turn & 4 else images
    return tf.reverse(images, [axis for axis, bit in ((2, 1), (3, 2)) if turn & bit])
