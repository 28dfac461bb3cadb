"""The settings of the stored runs and curves, for both the recording and the tests."""

import hashlib
import os
import platform
from importlib import metadata
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
ROOT_MARK = "/RELEASED_RUNS"  # Stands for the folder that the runs lie in.

_BRIEF = ("trainer.batch_size=8", "trainer.eval_batches=1", "trainer.log_every=1")
_LOCAL = ("logger=local", "logger.samples=0", "hardware.threads=1")
_ROOMS = ("data.rooms=10", "data.image_size=32")
_TINY = (*_BRIEF, *_LOCAL, "trainer.steps=3", "trainer.keep_checkpoints=1")
_BACKBONE = (*_ROOMS, "model.backbone.widths=[4,4,4,4]", "model.backbone.depths=[1,1,1,1]")
_ENCODER = (*_BACKBONE, "model.representation_dim=4")
_CONSTANT = ("model=constant", *_ROOMS, *_TINY)
_FEEDFORWARD = ("model=taskonomy_feedforward", *_ENCODER, "model.hidden_dim=8")

RUNS = {
    "vqa": (
        *("model=vqa_recurrent", "model.hidden_dim=8", "model.filter_dim=8", *_TINY),
        *("model.backbone.widths=[4,4,4]", "optimizer.ema_decay=0.5"),
    ),
    "siamese": ("model=siamese", *_ENCODER, "model.hidden_dim=8", *_TINY),
    "dense": ("model=taskonomy_dense", *_ENCODER, "model.decoder_widths=[4,4,4,4]", *_TINY),
    "depth": (
        *("model=depth_pose", *_BACKBONE, *_TINY),
        *("model.decoder_widths=[4,4,4,4]", "model.pose_widths=[4,4,4]"),
    ),
    "layered": ("model=layered_scene", *_ROOMS, "model.widths=[4,4]", *_TINY),
    "diverged": (*_CONSTANT, "optimizer=sgd", "optimizer.learning_rate=1e30"),
}
MORE_STEPS = "trainer.steps=5"
TRANSFER = ("dense", "--targets=rgb2depth", "model.decoder_widths=[4,4,4,4]", *_TINY)
KILLED = (
    *(*_FEEDFORWARD, *_BRIEF, "logger=tensorboard", "logger.samples=1", "hardware.threads=1"),
    *("trainer.steps=80", "trainer.checkpoint_every=40", "trainer.eval_every=40"),
    *("trainer.log_every=3", "collections.every=20", "optimizer=sgd"),
)
_SEARCH = ("sweep=optuna", "hydra.sweeper.n_trials=4", *_CONSTANT)
SWEEPS = {
    "grid": (*_CONSTANT, "optimizer=sgd", "optimizer.learning_rate=0.01,1e30,0.02,0.03"),
    "search": _SEARCH,
    "stored_search": (
        *_SEARCH,
        "hydra.sweeper.storage=sqlite:///study.db",
        "hydra.sweeper.study_name=rates",
    ),
}
CURVE = (*_BRIEF, *_LOCAL, "trainer.steps=5")

IMAGES = np.random.default_rng(0).integers(256, size=(3, 40, 48, 3), dtype=np.uint8)
# The settings that the stored curves were made with, where the defaults are now others.
_FIRST_DEFAULTS = {
    "vqa_recurrent": ("optimizer=adam",),
    "taskonomy_dense": ("data.normal_axes=y_up",),
    "layered_scene": ("model.geometry_first=false", "loss.smoothness=0.1"),
}


def curve_overrides(model):
    if model == "learned_optimizer":
        return (f"model={model}", "model.steps=4", "model.unroll=2", "data.problems=8")
    has_rooms = not model.startswith(("vqa_", "keras", "maml"))
    return (f"model={model}", *(_ROOMS if has_rooms else ()), *_FIRST_DEFAULTS.get(model, ()))


def served_inputs(name):
    """What an exported model takes for the first of `predicted`'s examples."""
    if name == "vqa":
        return {"image": IMAGES[:1], "question": ["What color is the circle?"]}
    if name == "siamese":
        return {"images": IMAGES[None, :2]}
    if name == "depth":
        return {"frames": IMAGES[None, [0, 0, 0]]}
    return {"image": IMAGES[:1]}


def predicted(name, model):
    options = {"question": served_inputs(name)["question"]} if name == "vqa" else {}
    images = IMAGES[:2] if name == "siamese" else IMAGES[:1]
    return model.predict(*images, **options)[0].values


def machine():
    """A digest of what decides rounding. Where it is equal, so is every bit of a result."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    facts = [line for line in lines if line.startswith(("model", "stepping", "cache s", "flags"))]
    for package in metadata.distributions():
        if package.name.startswith(("tensorflow", "keras", "numpy")):
            facts.append(f"{package.name} {package.version}")
    facts += [f"{k}={v}" for k, v in os.environ.items() if "ONEDNN" in k or k == "XLA_FLAGS"]
    facts += [platform.machine(), " ".join(platform.libc_ver())]
    return hashlib.sha256("\n".join(sorted(facts)).encode()).hexdigest()[:16]
