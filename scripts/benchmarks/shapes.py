"""The two benchmark problems, with generated batches. This also runs on Python 3.7."""

from __future__ import annotations

from typing import Any

import numpy as np

WIDTH, FILTER, HEADS, STEPS, DROPOUT = 256, 1024, 8, 4, 0.1
VQA_BATCH, REGIONS, FEATURES, TOKENS, WORDS, ANSWERS = 64, 36, 2048, 14, 10_000, 3000

DEPTH_BATCH, HEIGHT, IMAGE_WIDTH = 4, 128, 416
DEPTH_WIDTHS = (32, 64, 128, 256, 512, 512, 512)
POSE_WIDTHS = (16, 32, 64, 128, 256, 256, 256)
KERNELS = (7, 5, 3, 3, 3, 3, 3)
SMOOTHNESS, EXPLAINABILITY = 0.5, 0.2

LEARNING_RATE = 2e-4
LOG_EVERY = 25
POLICIES = {"float32": "float32", "bfloat16": "mixed_bfloat16"}
# Of a step's products, forwards and backwards, with the decoder's keys projected only once.
FLOPS = {"vqa": 71.5e9, "depth": 112.6e9}
TIMED_PROGRAMS = {"vqa_shape": "vqa", "depth_shape": "depth"}


def batch_of(shape: str) -> dict[str, Any]:
    random = np.random.RandomState(0)
    if shape == "vqa":
        return {
            "regions": random.rand(VQA_BATCH, REGIONS, FEATURES).astype("float32"),
            "question": random.randint(1, WORDS, (VQA_BATCH, TOKENS), "int32"),
            "answers": random.randint(1, ANSWERS, (VQA_BATCH, 10), "int32"),
        }
    camera = [[240, 0, IMAGE_WIDTH / 2], [0, 240, HEIGHT / 2], [0, 0, 1]]
    return {
        "frames": random.randint(0, 256, (DEPTH_BATCH, 3, HEIGHT, IMAGE_WIDTH, 3), "uint8"),
        "intrinsics": np.array([camera] * DEPTH_BATCH, "float32"),
    }


def timing_signal(length: int) -> Any:
    angles = np.arange(length)[:, None] * 1e4 ** -np.linspace(0, 1, WIDTH // 2)
    return np.hstack([np.sin(angles), np.cos(angles)]).astype("float32")
