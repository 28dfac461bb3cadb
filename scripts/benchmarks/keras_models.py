"""Both architectures as one would write them in plain Keras. Each returns its loss."""

from typing import Any

import keras
import tensorflow as tf
from keras import layers

from benchmarks import shapes as s


class Block(keras.Layer):
    def __init__(self, cross: bool) -> None:
        super().__init__()
        self.attentions = [
            layers.MultiHeadAttention(
                s.HEADS, s.WIDTH // s.HEADS, dropout=s.DROPOUT, use_bias=False
            )
            for _ in range(1 + cross)
        ]
        self.norms = [layers.LayerNormalization(epsilon=1e-6) for _ in range(2 + cross)]
        self.ffn = keras.Sequential(
            [layers.Dense(s.FILTER, "relu"), layers.Dropout(s.DROPOUT), layers.Dense(s.WIDTH)]
        )
        self.dropout = layers.Dropout(s.DROPOUT)

    def call(self, x: Any, real: Any, memory: Any = None) -> Any:
        normed, mask = self.norms[0](x), real[:, None]
        x += self.dropout(
            self.attentions[0](normed, normed, attention_mask=mask if memory is None else None)
        )
        if memory is not None:
            x += self.dropout(self.attentions[1](self.norms[1](x), memory, attention_mask=mask))
        return x + self.dropout(self.ffn(self.norms[-1](x)))


class Vqa(keras.Model):
    def __init__(self) -> None:
        super().__init__()
        self.project, self.embed = layers.Dense(s.WIDTH), layers.Embedding(s.WORDS, s.WIDTH)
        self.query = self.add_weight(shape=(1, 1, s.WIDTH))
        self.step_signals = self.add_weight(shape=(2, s.STEPS, s.WIDTH))
        self.encoder, self.decoder = Block(cross=False), Block(cross=True)
        self.norms = [layers.LayerNormalization(epsilon=1e-6) for _ in range(2)]
        self.dropout, self.head = layers.Dropout(s.DROPOUT), layers.Dense(s.ANSWERS)

    def call(self, batch: dict[str, Any], training: bool = False) -> Any:
        """Keras hands `training` down to the dropout layers only if this takes it."""
        regions, question = batch["regions"], batch["question"]
        real = tf.concat([tf.reduce_any(regions != 0, -1), question != 0], 1)
        x = self.dropout(tf.concat([self.project(regions), self.embed(question)], 1))
        signal = tf.constant(s.timing_signal(s.REGIONS + s.TOKENS), x.dtype)
        for step in range(s.STEPS):
            x = self.encoder(x + (signal + self.step_signals[0, step]), real)
        memory, y = self.norms[0](x), self.dropout(tf.tile(self.query, [s.VQA_BATCH, 1, 1]))
        for step in range(s.STEPS):
            y = self.decoder(y + (signal[:1] + self.step_signals[1, step]), real, memory)
        scores = tf.nn.log_softmax(tf.cast(self.head(self.norms[1](y)[:, 0]), tf.float32))
        return -tf.reduce_mean(tf.gather(scores, batch["answers"], batch_dims=1))


def _conv(x: Any, width: int, kernel: int, stride: int = 1, activation: Any = "relu") -> Any:
    return layers.Conv2D(width, kernel, stride, "same", activation=activation)(x)


def _up(x: Any, width: int, kernel: int) -> Any:
    return layers.Conv2DTranspose(width, kernel, 2, "same", activation="relu")(x)


def _disp_net() -> keras.Model:
    x = keras.Input((s.HEIGHT, s.IMAGE_WIDTH, 3))
    skips = [x]
    for width, kernel in zip(s.DEPTH_WIDTHS, s.KERNELS, strict=True):
        x = _conv(_conv(x, width, kernel, 2), width, kernel)
        skips.append(x)
    disparities: list[Any] = []
    for level, width in reversed(list(enumerate((16, *s.DEPTH_WIDTHS[:-1])))):
        rows, columns = skips[level].shape[1:3]
        parts = [_up(x, width, 3)[:, :rows, :columns]]
        if level > 0:
            parts.append(skips[level])
        parts += [layers.Resizing(rows, columns)(coarser) for coarser in disparities[:1]]
        x = _conv(layers.Concatenate()(parts), width, 3)
        if level < 4:
            disparities.insert(0, 10 * _conv(x, 1, 3, 1, "sigmoid") + 0.01)
    return keras.Model(skips[0], disparities)


def _pose_net() -> keras.Model:
    x = keras.Input((s.HEIGHT, s.IMAGE_WIDTH, 9))
    stages = [x]
    for width, kernel in zip(s.POSE_WIDTHS, s.KERNELS, strict=True):
        x = _conv(x, width, kernel, 2)
        stages.append(x)
    pose = 0.01 * layers.GlobalAveragePooling2D()(_conv(x, 12, 1, 1, None))
    x, masks = stages[5], []
    for level in reversed(range(5)):
        x = _up(x, s.POSE_WIDTHS[level], s.KERNELS[level])
        masks += [_conv(x, 4, s.KERNELS[level], 1, None)] if level < 4 else []
    return keras.Model(stages[0], [pose, *reversed(masks)])


class Depth(keras.Model):
    def __init__(self) -> None:
        super().__init__(autocast=False)  # Pixel places need float32.
        self.disp_net, self.pose_net = _disp_net(), _pose_net()

    def call(self, batch: dict[str, Any]) -> Any:
        first, target, last = tf.unstack(tf.cast(batch["frames"], tf.float32) / 127.5 - 1, axis=1)
        pose, *masks = _in_float32(self.pose_net(tf.concat([target, first, last], -1)))
        loss = 0.0
        for scale, disparity in enumerate(_in_float32(self.disp_net(target))):
            images = [
                tf.nn.avg_pool2d(x, 2**scale, 2**scale, "VALID") for x in (target, first, last)
            ]
            camera = batch["intrinsics"] * [[0.5**scale], [0.5**scale], [1]]
            for slope in _differences(disparity):
                for bend in _differences(slope):
                    loss += s.SMOOTHNESS / 2**scale * tf.reduce_mean(tf.abs(bend))
            for source in range(2):
                motion = pose[:, 6 * source : 6 * source + 6]
                warped = _warp(images[1 + source], 1 / disparity, motion, camera)
                trust = tf.nn.log_softmax(masks[scale][..., 2 * source : 2 * source + 2])[..., 1:]
                loss += tf.reduce_mean(tf.abs(warped - images[0]) * tf.exp(trust))
                loss -= s.EXPLAINABILITY * tf.reduce_mean(trust)
        return loss


def _in_float32(tensors: list[Any]) -> list[Any]:
    return [tf.cast(x, tf.float32) for x in tensors]


def _differences(x: Any) -> tuple[Any, Any]:
    return x[:, 1:] - x[:, :-1], x[:, :, 1:] - x[:, :, :-1]


def _rotation(angles: Any) -> Any:
    turn = tf.eye(3, batch_shape=[s.DEPTH_BATCH])
    for axis in range(3):
        unit = tf.one_hot(axis, 3)
        cross, along = tf.linalg.cross(tf.eye(3), tf.stack([unit] * 3)), unit * unit[:, None]
        angle = angles[:, axis, None, None]
        turn @= along + tf.cos(angle) * (tf.eye(3) - along) + tf.sin(angle) * cross
    return turn


def _warp(image: Any, depth: Any, motion: Any, camera: Any) -> Any:
    _, rows, columns, _ = image.shape
    x, y = tf.meshgrid(tf.range(columns, dtype=tf.float32), tf.range(rows, dtype=tf.float32))
    grid = tf.reshape(tf.stack([x, y, tf.ones_like(x)]), [1, 3, -1])
    points = tf.linalg.inv(camera) @ grid * tf.reshape(depth, [s.DEPTH_BATCH, 1, -1])
    u, v, w = tf.unstack(camera @ (_rotation(motion[:, 3:]) @ points + motion[:, :3, None]), axis=1)
    x, y = u / (w + 1e-10), v / (w + 1e-10)
    pixels, result = tf.reshape(image, [s.DEPTH_BATCH, -1, 3]), 0.0
    for column in (tf.floor(x), tf.floor(x) + 1):
        for row in (tf.floor(y), tf.floor(y) + 1):
            inside = (column >= 0) & (column < columns) & (row >= 0) & (row < rows)
            index = tf.cast(tf.where(inside, row * columns + column, 0), tf.int32)
            weight = tf.where(inside, (1 - tf.abs(x - column)) * (1 - tf.abs(y - row)), 0)
            result += weight[..., None] * tf.gather(pixels, index, batch_dims=1)
    return tf.reshape(result, image.shape)
