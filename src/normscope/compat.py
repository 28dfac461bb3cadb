"""Keeping what a release wrote, or was written against it, at work: import paths and configs.

Everything here dates from commit 0b897fa. tests/released/ holds that release's runs and names.
"""

import sys
from collections.abc import Mapping
from importlib import import_module
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

# Below `normscope.`: the released module or package, and where it is now.
_MOVED = {
    "config.amend": "config.stored",
    "config.watched": "watching.config",
    "data.depth_files": "serving.depth_files",
    "data.prediction": "serving.predictor",
    "depth": "families.depth",
    "inference.plain_predictor": "serving.plain_predictor",
    "inference.replay": "training.divergence.replay",
    "inference.tf1_checkpoint": "tf1_checkpoint",
    "inference.transfer": "transfer.encoders",
    "layers.convolution": "layers.fast_cpu.convolution",
    "layers.dense": "layers.fast_cpu.dense",
    "layers.dropout": "layers.fast_cpu.dropout",
    "layers.fusion": "layers.fast_cpu.fusion",
    "layers.interception": "recording.taps",
    "layers.naming": "recording.naming",
    "layers.serving": "serving.ops",
    "layers.watching": "recording.activations",
    "loggers.afterwards": "loggers.ended_runs",
    "loggers.journal": "loggers.run_logger",
    "loggers.tensorboard_view": "review.tensorboard_view",
    "rooms": "families.rooms",
    "siamese": "families.siamese",
    "sweeps.course": "sweeps.runner",
    "sweeps.telling": "sweeps.progress",
    "taskonomy": "families.taskonomy",
    "training.earlier_runs": "runtime.restoring",
    "training.evaluation": "runtime.evaluator",
    "training.gradients": "training.sharding",
    "training.hardware": "runtime.devices",
    "training.inquest": "training.divergence.locate",
    "training.interruption": "signals",
    "training.intervals": "runs.progress",
    "training.model_taps": "watching.measurements",
    "training.network": "runtime.network",
    "training.objective": "runtime.objective",
    "training.preparation": "training.setup",
    "training.probe": "training.divergence.probe",
    "training.rewind": "training.divergence.rewind",
    "training.selection": "training.early_stopping",
    "training.updater": "training.updates",
    "training.watched": "runtime.collector",
    "training.watcher": "watching.watcher",
    "vqa": "families.vqa",
}
# The parity harness is in scripts/originals/, so only a checkout has it.
_MOVED_TO_SCRIPTS = {
    "inference.parity": "originals.harness",
    "depth.reference": "originals.depth",
    "taskonomy.reference": "originals.taskonomy",
    "vqa.reference": "originals.vqa",
}
# By released module: the names that a family or a model may have used, and what they are now.
_RENAMED = {
    "data.prediction": {"Request": "PredictionRequest"},
    "depth.tasks": {"Task": "ClipTask"},
    "layers.watching": {"watch": "collect_activation"},
    "taskonomy.targets": {"Request": "TargetRequest"},
    "taskonomy.tasks": {"Task": "ViewTask"},
}

# Any option's keys of these names are text on the command line, whatever its `spec` says.
TEXT_KEYS = (
    *("root", "features", "split_file", "test_files", "static_frames", "images", "targets"),
    *("weights", "project", "entity", "group"),
)
_RESUMABLE = ("root", "features", "representations", "split_file", "test_files", "static_frames")
_PREDICTORS_BY_OUTPUTS = {
    ("logits",): "normscope.families.vqa.prediction.VqaPredictor",
    ("disparity", "pose"): "normscope.families.depth.prediction.DepthPredictor",
    ("rendered",): "normscope.families.depth.prediction.LayeredPredictor",
    ("embeddings",): "normscope.families.siamese.prediction.EmbeddingPredictor",
    ("prediction",): "normscope.families.taskonomy.prediction.TaskPredictor",
}


def upgraded_config(config: dict[str, Any]) -> dict[str, Any]:
    """A stored config with the keys added that came later, set to how the release behaved.

    A `_target_` stays as it was stored: a backbone's is part of the encoder keys that transfer
    runs compare. A schema key that is added without a step here makes old runs unreadable.
    """
    if isinstance(config.get("hardware"), dict):
        config["hardware"].setdefault("fast_cpu_ops", True)
        config.get("collections", {}).setdefault("every_layer", False)
        added: dict[str, Any] = {"groups": {}, "layer_decay": None, "layer_decay_starts": []}
        added["weight_decay_start_step"] = 1
        for key, value in added.items():
            config.get("optimizer", {}).setdefault(key, value)
    return config


def implied_spec(component: Mapping[str, Any], gives: list[str]) -> dict[str, Any]:
    """The `spec` keys that the release read off an option's key names, for options without them."""
    return {
        "predictors": [
            name for needed, name in _PREDICTORS_BY_OUTPUTS.items() if set(needed) <= set(gives)
        ],
        "resumable": [key for key in (*_RESUMABLE, "cache") if key in component],
        "source_runs": "representations" if "representations" in component else None,
    }


def current_name(name: str) -> str:
    """Where a dotted name of a module, class or function is now."""
    for old, new in _MOVED.items():
        if f"{name}.".startswith(f"normscope.{old}."):
            return f"normscope.{new}{name.removeprefix(f'normscope.{old}')}"
    return name


class MovedModules:
    """An import hook. The old path gives the very module that the new one gives, not a copy."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not name.startswith("normscope."):
            return None
        if name.removeprefix("normscope.") in _MOVED_TO_SCRIPTS or current_name(name) != name:
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        old = placeholder.__name__.removeprefix("normscope.")
        if old in _MOVED_TO_SCRIPTS:
            sys.path.append(str(Path(__file__).parents[2] / "scripts"))
        module = import_module(_MOVED_TO_SCRIPTS.get(old) or current_name(placeholder.__name__))
        sys.modules[placeholder.__name__] = module
        for old_name, new_name in _RENAMED.get(old, {}).items():
            setattr(module, old_name, getattr(module, new_name))
        # `from normscope.depth import tasks` would find the module without passing through here.
        for renamed in _RENAMED:
            if renamed.rpartition(".")[0] == old:
                import_module(f"normscope.{renamed}")
