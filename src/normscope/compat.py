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
    "layers.interception": "measuring.taps",
    "layers.naming": "measuring.naming",
    "layers.serving": "serving.ops",
    "layers.watching": "measuring.activations",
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
_OPTIONS = {
    "backbone": "convnet efficientnet_b0 inception_v3 keras nasnet_large nasnet_mobile "
    "resnet101 resnet152 resnet18 resnet50 stem taskonomy vgg11 vgg16 "
    "vgg16_truncated vgg19",
    "collections": "full none norms",
    "data": "daquar easy_vqa gqa image_folder kitti_odometry kitti_raw paired_folders "
    "prepared_snippets room_paths rooms taskonomy tum_rgbd video vqa_rad "
    "vqa_table vqa_v2",
    "debug": "eager overfit profile quick",
    "experiment": "daquar df_net kitti_drive layered_kitti monodepth2 nyu_depth omniglot "
    "published_attention published_combined published_iterative "
    "published_recurrent published_recurrent_gru published_recurrent_highway "
    "published_recurrent_mix_before published_recurrent_small "
    "published_self_attention sfmlearner taskonomy/class_1000 "
    "taskonomy/class_places taskonomy/curvature taskonomy/dense "
    "taskonomy/ego_motion taskonomy/fix_pose taskonomy/jigsaw "
    "taskonomy/non_fixated_pose taskonomy/point_match taskonomy/room_layout "
    "taskonomy/segmentsemantic taskonomy/vanishing_point vqa_rad",
    "hardware": "auto cpu cpu_mirrored gpu multi_gpu multi_worker",
    "logger": "all local tensorboard wandb",
    "loss": "by_task contrastive forward_backward in_batch l1 l2_norm layered masked_l1 "
    "masked_l2 min_reprojection mse pixel_pair pixel_softmax pose_triplet "
    "robust_l2 sfmlearner soft_softmax sparse_softmax vqa_cross_entropy "
    "vqa_soft_scores",
    "model": "constant depth_pose layered_scene siamese taskonomy_dense "
    "taskonomy_feedforward vqa_attention vqa_combined vqa_iterative vqa_recurrent "
    "vqa_self_attention",
    "optimizer": "adafactor adam adam_fast adam_gentle adam_transformer adamw adamw_strong "
    "rmsprop sgd",
    "schedule": "constant cosine exponential inverse_sqrt piecewise",
    "shared": "clip_data encoder_model head_model hydra published_taskonomy published_vqa "
    "small_vqa_set task_data vqa_data vqa_model vqa_transformer",
    "sweep": "optuna optuna_wide seeds",
}
# How the release read its data, where that has been corrected since. Its runs go on as they began.
_RELEASED_DATA: dict[str, dict[str, Any]] = {
    "normscope.families.depth.datasets.own_clips.load": {"plain_reading": True},
    "normscope.families.depth.datasets.tum.load": {"plain_reading": True},
    "normscope.families.taskonomy.datasets.rooms.load": {"normal_axes": "y_up"},
}
_PREDICTORS_BY_OUTPUTS = {
    ("logits",): "normscope.families.vqa.prediction.VqaPredictor",
    ("disparity", "pose"): "normscope.families.depth.prediction.DepthPredictor",
    ("rendered",): "normscope.families.depth.prediction.LayeredPredictor",
    ("embeddings",): "normscope.families.siamese.prediction.EmbeddingPredictor",
    ("prediction",): "normscope.families.taskonomy.prediction.TaskPredictor",
}


def is_released_option(path: str) -> bool:
    """For a name such as `loss/l1`. A user's file of any other name goes before our own."""
    group, _, option = path.removesuffix(".yaml").partition("/")
    return not option or group == "hydra" or option in _OPTIONS.get(group, "").split()


def upgraded_config(config: dict[str, Any]) -> dict[str, Any]:
    """A stored config with the keys added that came later, set to how the release behaved.

    A `_target_` stays as it was stored: a backbone's is part of the encoder keys that transfer
    runs compare. A schema key that is added without a step here makes old runs unreadable.
    """
    if isinstance(config.get("hardware"), dict):
        config["hardware"].setdefault("fast_cpu_ops", True)
        config["hardware"].setdefault("table_shards", None)
        config.get("collections", {}).setdefault("every_layer", False)
        added: dict[str, Any] = {"groups": {}, "layer_decay": None, "layer_decay_starts": []}
        added["weight_decay_start_step"] = 1
        for key, value in added.items():
            config.get("optimizer", {}).setdefault(key, value)
        data = config.get("data")
        if isinstance(data, dict):
            for key, value in _RELEASED_DATA.get(
                current_name(str(data.get("_target_"))), {}
            ).items():
                data.setdefault(key, value)
    return config


def meets_other_normals(trained_on: Mapping[str, Any], data: Mapping[str, Any]) -> bool:
    """Whether a run on the release's rooms is scored on normals with Taskonomy's axes, or back."""
    axes = {each.get("normal_axes", "taskonomy") for each in (trained_on, data)}
    return data.get("task") == trained_on.get("task") == "rgb2sfnorm" and len(axes) > 1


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
