"""The settings of the stored runs and curves, for both the recording and the tests."""

import hashlib
import os
import platform
import shutil
from importlib import metadata
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
ROOT_MARK = "/RELEASED_RUNS"  # Stands for the folder that the runs lie in.

_BRIEF = ("trainer.batch_size=8", "trainer.eval_batches=1", "trainer.log_every=1")
_LOCAL = ("logger=local", "logger.samples=0", "hardware.threads=1")
_ROOMS = ("data.rooms=10", "data.image_size=32")
_TINY = (*_BRIEF, *_LOCAL, "trainer.steps=3", "trainer.keep_checkpoints=1")
_KERAS = ("model=keras", "model.folder=/")  # The default would put a path into the event files.
_OWN_NETWORK = ("model=keras", "model.folder=own", "model.factory=own_code.network")
_STROKES = (*_KERAS, "model.arguments.width=2", "data.size=100")
_VQA = ("model=vqa_recurrent", "model.hidden_dim=8", "model.filter_dim=8", "data.image_size=16")
_TRANSFORMER = ("hidden_dim=8", "filter_dim=32", "num_layers=2", "num_heads=2")
_VIT = (*_TRANSFORMER, "patch_size=4", "pretrained_size=16", "weights=downloads/vit")
_BERT = (*_TRANSFORMER, "max_positions=32", "weights=downloads/bert", "lora_rank=2")

# The finished runs of each commit. For 79f8f6a, with the settings that `record.py` gives them.
RUNS_0B897FA = ("vqa", "siamese", "dense", "depth", "layered", "study/rgb2sfnorm__rgb2depth")
RUNS_79F8F6A = {
    "table": (
        *(*_KERAS, "model.arguments.width=4", *_TINY),
        *("data=table", "data.root=own/table.csv", "data.ignore=[id]"),
    ),
    "arrays": (*_OWN_NETWORK, "data=arrays", "data.root=own/arrays.npz", *_TINY),
    "dataset": (
        *(*_OWN_NETWORK, *_TINY),
        *("data=dataset", "data.folder=own", "data.factory=own_code.pipelines"),
    ),
    "muon": (
        *(*_STROKES, *_TINY, "optimizer=muon", "optimizer.groups.early.variables=[conv1]"),
        *("optimizer.groups.early.learning_rate=0.02", "optimizer.groups.early.start_step=2"),
    ),
    "maml": (
        *("model=maml", "model.widths=[8,8]", "model.eval_inner_steps=2", "model.learn_rates=true"),
        *("data.tasks=8", *_TINY),
    ),
    "words": (
        *(*_VQA, *_TINY, "model.backbone.widths=[4,4]", "head=words", "data.max_answer_words=2"),
        *(f"model.head.{key}=4" for key in ("hidden_dim", "embedding_dim", "memory_dim")),
    ),
    "pretrained": (
        *(*_VQA, *_TINY, "data.shift=0", "data.flip=false"),
        *("backbone=vit_base", *(f"model.backbone.{setting}" for setting in _VIT)),
        *("text_encoder=minilm", *(f"model.text_encoder.{setting}" for setting in _BERT)),
    ),
    "own_encoder": ("--config-dir=own/conf", "model=own_encoder", *_ROOMS, *_TINY),
    "own_transfer": (
        *("model=taskonomy_feedforward", "model.hidden_dim=4", *_ROOMS, *_TINY),
        *("model.decoder_only=true", "data.representations=own_encoder"),
    ),
}
MORE_STEPS = "trainer.steps=5"
KILLED = (
    *(*_STROKES, *_BRIEF[:2], "logger=tensorboard", "logger.samples=1", "hardware.threads=1"),
    *("trainer.steps=400", "trainer.checkpoint_every=100", "trainer.eval_every=100"),
    *("trainer.log_every=30", "collections.every=120", "optimizer.ema_decay=0.9"),
)
# The third trial is drawn from the results of the first two. The last key had no effect.
SEARCH = (
    *(*_STROKES, *_TINY, "sweep=optuna", "hydra.sweeper.n_trials=3"),
    *("hydra.sweeper.sampler.n_startup_trials=2", "hydra.sweeper.max_failure_rate=0.5"),
)
TRANSFER = ("dense", "--targets=rgb2depth", "model.decoder_widths=[4,4,4,4]", *_TINY)
CURVE = (*_BRIEF, *_LOCAL, "trainer.steps=5")

IMAGES = np.random.default_rng(0).integers(256, size=(3, 40, 48, 3), dtype=np.uint8)
_NUMBERS = np.random.default_rng(0).normal(size=(3, 30)).astype(np.float32)
# The settings that the stored curves were made with, where the defaults are now others.
_FIRST_DEFAULTS = {
    "vqa_recurrent": ("optimizer=adam",),
    "taskonomy_dense": ("data.normal_axes=y_up",),
    "layered_scene": ("model.geometry_first=false", "loss.smoothness=0.1"),
}


def copy_of_runs(folder):
    """With the paths inside the runs pointing to the copy."""
    shutil.copytree(HERE / "runs", folder)
    for path in (*folder.rglob("*.json"), *folder.rglob("*.yaml")):
        path.write_text(path.read_text().replace(ROOT_MARK, str(folder)))
    return folder


def curve_overrides(model):
    if model == "learned_optimizer":
        return (f"model={model}", "model.steps=4", "model.unroll=2", "data.problems=8")
    has_rooms = not model.startswith(("vqa_", "keras", "maml"))
    return (f"model={model}", *(_ROOMS if has_rooms else ()), *_FIRST_DEFAULTS.get(model, ()))


def served_inputs(name):
    """What an exported model takes for the first of `predicted`'s examples."""
    if name in ("vqa", "words", "pretrained"):
        return {"image": IMAGES[:1], "question": ["What color is the circle?"]}
    if name == "siamese":
        return {"images": IMAGES[None, :2]}
    if name == "depth":
        return {"frames": IMAGES[None, [0, 0, 0]]}
    if name == "table":  # The first row of its file.
        return {"length": [1.5], "colour": ["red"]}
    if name in ("arrays", "dataset"):
        return {"input": _NUMBERS[:1, :4]}
    if name in ("muon", "killed_keras"):
        return {"input": IMAGES[:1, :16, :16, :1]}
    if name == "maml":
        points = _NUMBERS[:, None, :, None]
        support = {"support_inputs": points[0, :, :10], "support_targets": points[1, :, :10]}
        return support | {"query_inputs": points[2]}
    return {"image": IMAGES[:1]}


def predicted(name, model):
    """The values for one example. The runs' folder must be the working directory."""
    inputs = served_inputs(name)
    if name == "table":
        return model.predict("own/table.csv")[0].values
    if name == "maml":
        np.savez("task.npz", **inputs)
        return model.predict("task.npz")[0].values
    if "input" in inputs:
        return model.predict(inputs["input"])[0].values
    images = IMAGES[:2] if name == "siamese" else IMAGES[:1]
    return model.predict(*images, question=inputs.get("question", ()))[0].values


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
