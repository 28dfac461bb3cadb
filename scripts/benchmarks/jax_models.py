"""Both architectures as JAX functions of a flat dict of weights. Each returns its loss."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import shapes as s


class Weights:
    """Hands out float32 weights in the compute dtype, and makes those that it does not have."""

    def __init__(self, values: dict[str, Any], dtype: Any) -> None:
        self.values, self.dtype = values, dtype

    def __call__(self, name: str, *shape: int, fill: float | None = None) -> Any:
        if name not in self.values:
            drawn = np.random.default_rng(len(self.values)).normal(size=shape)
            first = drawn / np.prod(shape[:-1]) ** 0.5 if fill is None else np.full(shape, fill)
            self.values[name] = first.astype(np.float32)
        return jnp.asarray(self.values[name], self.dtype)

    def dense(self, name: str, x: Any, width: int, *, bias: bool = True) -> Any:
        """On rows, since XLA's CPU products are fastest with two axes."""
        y = x.reshape(-1, x.shape[-1]) @ self(name, x.shape[-1], width)
        y = y + self(f"{name}/bias", width, fill=0) if bias else y
        return y.reshape(*x.shape[:-1], width)

    def norm(self, name: str, x: Any) -> Any:
        y = jax.nn.standardize(x.astype(jnp.float32), epsilon=1e-6).astype(self.dtype)
        return y * self(name, s.WIDTH, fill=1) + self(f"{name}/bias", s.WIDTH, fill=0)

    def conv(
        self, name: str, x: Any, width: int, side: int, stride: int = 1, *, up: bool = False
    ) -> Any:
        x, (count, rows, columns, inputs) = x.astype(self.dtype), x.shape
        if up:
            kernel = self(name, side, side, width, inputs)
            larger = jax.ShapeDtypeStruct((count, stride * rows, stride * columns, width), x.dtype)
            (y,) = jax.linear_transpose(lambda y: _convolved(y, kernel, stride), larger)(x)
        else:
            y = _convolved(x, self(name, side, side, inputs, width), stride)
        return y + self(f"{name}/bias", width, fill=0)


def _convolved(x: Any, kernel: Any, stride: int) -> Any:
    """On a CPU, one product for each row of the kernel: XLA's own gradients are far slower."""
    (count, rows, columns, _), side = x.shape, len(kernel)
    if jax.default_backend() != "cpu":
        padding, layouts = [(side // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(
            x, kernel, (stride, stride), padding, dimension_numbers=layouts
        )
    padded = jnp.pad(x, [(0, 0), (side // 2,) * 2, (side // 2,) * 2, (0, 0)])
    shifted = (jax.lax.slice_in_dim(padded, n, n + columns, stride, 2) for n in range(side))
    wide = jnp.concatenate(list(shifted), -1)
    y = 0
    for n in range(side):
        part = jax.lax.slice_in_dim(wide, n, n + rows, stride, 1)
        y += part.reshape(-1, wide.shape[-1]) @ kernel[n].reshape(wide.shape[-1], -1)
    return jnp.reshape(y, (count, *part.shape[1:3], -1))


def vqa(w: Weights, batch: dict[str, Any], key: Any) -> Any:
    keys = iter(jax.random.bits(key, (64, 2), jnp.uint32))

    def dropout(x: Any) -> Any:
        """A hash of the position, as normscope's. JAX's own generators take far longer."""
        bits, own = jnp.arange(x.size, dtype=jnp.uint32), next(keys)
        for index, (shift, multiplier) in enumerate(((16, 0x7FEB352D), (15, 0x846CA68B))):
            bits ^= own[index]
            bits = (bits ^ (bits >> shift)) * np.uint32(multiplier)
        is_kept = (bits >= np.uint32(s.DROPOUT * 2**32)).reshape(x.shape)
        return jnp.where(is_kept, x / (1 - s.DROPOUT), 0)

    def heads(name: str, x: Any) -> Any:
        y = w.dense(name, x, s.WIDTH, bias=False)
        return y.reshape(*x.shape[:2], s.HEADS, -1).transpose(0, 2, 1, 3)

    def remember(name: str, x: Any) -> tuple[Any, Any]:
        return heads(f"{name}/key", x), heads(f"{name}/value", x)

    def attend(name: str, x: Any, memory: tuple[Any, Any], offsets: Any) -> Any:
        queries = heads(f"{name}/query", x) * (s.WIDTH // s.HEADS) ** -0.5
        scores = (queries @ memory[0].swapaxes(2, 3)).astype(jnp.float32) + offsets
        mixed = dropout(jax.nn.softmax(scores).astype(w.dtype)) @ memory[1]
        return dropout(w.dense(name, mixed.swapaxes(1, 2).reshape(x.shape), s.WIDTH, bias=False))

    def block(name: str, x: Any, memory: Any = None) -> Any:
        normed, own = w.norm(f"{name}/self_norm", x), f"{name}/self"
        x += attend(own, normed, remember(own, normed), 0 if memory else masked)
        if memory:
            x += attend("cross", w.norm("cross_norm", x), memory, masked)
        hidden = jax.nn.relu(w.dense(f"{name}/inner", w.norm(f"{name}/ffn_norm", x), s.FILTER))
        return x + dropout(w.dense(f"{name}/outer", dropout(hidden), s.WIDTH))

    regions, question = batch["regions"], batch["question"]
    real = jnp.concatenate([(regions != 0).any(-1), question != 0], 1)
    masked = jnp.where(real, 0, -1e9)[:, None, None]
    words = w("embedding", s.WORDS, s.WIDTH)[question]
    x = dropout(jnp.concatenate([w.dense("project", regions.astype(w.dtype), s.WIDTH), words], 1))
    signal = jnp.asarray(s.timing_signal(s.REGIONS + s.TOKENS), w.dtype)
    step_signals = w("step_signals", 2, s.STEPS, s.WIDTH)
    for step in range(s.STEPS):
        x = block("encoder", x + (signal + step_signals[0, step]))
    memory = remember("cross", w.norm("encoder/norm", x))  # Once for all steps.
    y = dropout(jnp.tile(w("query", 1, 1, s.WIDTH), (s.VQA_BATCH, 1, 1)))
    for step in range(s.STEPS):
        y = block("decoder", y + (signal[:1] + step_signals[1, step]), memory)
    logits = w.dense("head", w.norm("decoder/norm", y)[:, 0], s.ANSWERS).astype(jnp.float32)
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), batch["answers"], 1).mean()


def depth(w: Weights, batch: dict[str, Any], key: Any) -> Any:
    first, target, last = jnp.moveaxis(batch["frames"] / 127.5 - 1, 1, 0)
    pose, masks = _pose_and_masks(w, jnp.concatenate([target, first, last], -1))
    loss = 0.0
    for scale, disparity in enumerate(_disparities(w, target)):
        count, rows, columns = disparity.shape
        blocks = (count, rows, 2**scale, columns, 2**scale, 3)
        images = [x.reshape(blocks).mean((2, 4)) for x in (target, first, last)]
        camera = batch["intrinsics"] * np.array([[0.5**scale], [0.5**scale], [1]], np.float32)
        for slope in (jnp.diff(disparity, axis=axis) for axis in (1, 2)):
            for bend in (jnp.diff(slope, axis=axis) for axis in (1, 2)):
                loss += s.SMOOTHNESS / 2**scale * jnp.abs(bend).mean()
        for source in range(2):
            warped = _warp(images[1 + source], 1 / disparity, pose[:, source], camera)
            odds = masks[scale][..., 2 * source + 1] - masks[scale][..., 2 * source]
            trust = jax.nn.log_sigmoid(odds)
            loss += (jnp.abs(warped - images[0]) * jnp.exp(trust)[..., None]).mean()
            loss -= s.EXPLAINABILITY * trust.mean()
    return loss


def _disparities(w: Weights, x: Any) -> list[Any]:
    skips, disparities = [x], list[Any]()
    for level, (width, side) in enumerate(zip(s.DEPTH_WIDTHS, s.KERNELS, strict=True)):
        x = jax.nn.relu(w.conv(f"down{level}", x, width, side, 2))
        x = jax.nn.relu(w.conv(f"same{level}", x, width, side))
        skips.append(x)
    for level, width in reversed(list(enumerate((16, *s.DEPTH_WIDTHS[:-1])))):
        count, rows, columns, _ = skips[level].shape
        parts = [jax.nn.relu(w.conv(f"up{level}", x, width, 3, 2, up=True))[:, :rows, :columns]]
        if level > 0:
            parts.append(skips[level])
        for coarser in disparities[:1]:
            finer = jax.image.resize(coarser, (count, rows, columns), "bilinear")
            parts.append(finer[..., None].astype(w.dtype))
        x = jax.nn.relu(w.conv(f"join{level}", jnp.concatenate(parts, -1), width, 3))
        if level < 4:
            logits = w.conv(f"disparity{level}", x, 1, 3)[..., 0].astype(jnp.float32)
            disparities.insert(0, 10 * jax.nn.sigmoid(logits) + 0.01)
    return disparities


def _pose_and_masks(w: Weights, x: Any) -> tuple[Any, list[Any]]:
    stages = []
    for level, (width, side) in enumerate(zip(s.POSE_WIDTHS, s.KERNELS, strict=True)):
        x = jax.nn.relu(w.conv(f"pose{level}", x, width, side, 2))
        stages.append(x)
    pose = 0.01 * w.conv("motion", x, 12, 1).astype(jnp.float32).mean((1, 2)).reshape(-1, 2, 6)
    x, masks = stages[4], list[Any]()
    for level in reversed(range(5)):
        width, side = s.POSE_WIDTHS[level], s.KERNELS[level]
        x = jax.nn.relu(w.conv(f"mask_up{level}", x, width, side, 2, up=True))
        masks[:0] = [w.conv(f"mask{level}", x, 4, side).astype(jnp.float32)] if level < 4 else []
    return pose, masks


def _warp(image: Any, depth: Any, motion: Any, camera: Any) -> Any:
    count, rows, columns, _ = image.shape
    turn = eye = np.eye(3, dtype=np.float32)
    for axis in range(3):
        along, angle = np.diag(eye[axis]), motion[:, 3 + axis, None, None]
        cross = np.cross(eye, eye[axis])
        turn = turn @ (along + jnp.cos(angle) * (eye - along) + jnp.sin(angle) * cross)
    matrix, shift = camera @ turn @ jnp.linalg.inv(camera), camera @ motion[:, :3, None]
    m, (row, column) = matrix[..., None, None], np.ogrid[:rows, :columns]
    u, v, z = (
        (m[:, i, 0] * column + m[:, i, 1] * row + m[:, i, 2]) * depth + shift[:, i, None]
        for i in range(3)
    )
    x, y = u / (z + 1e-10), v / (z + 1e-10)
    is_inside = (x >= 0) & (x < columns - 1) & (y >= 0) & (y < rows - 1)
    left, top = jnp.floor(x).clip(0, columns - 2), jnp.floor(y).clip(0, rows - 2)
    start = (np.arange(count)[:, None, None] * rows + top.astype(int)) * columns + left.astype(int)
    a, b, c, d = (image.reshape(-1, 3)[start + n] for n in (0, 1, columns, columns + 1))
    across, down = (x - left)[..., None], (y - top)[..., None]
    upper, lower = a + (b - a) * across, c + (d - c) * across
    return jnp.where(is_inside[..., None], upper + (lower - upper) * down, 0)
