"""Upgrading, in memory, what earlier versions stored. No other module knows an older format.

Format 1 is that of version 0.1.0. It gained keys over time, so a key may or may not be there.
Each function leaves its own result unchanged: a resumed run holds old files beside new ones, and a
run that has lost its run.json is read as the oldest format. docs/runs.md says how to add a format.
"""

import copy
import json
import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

from normscope.config.fields import as_list, mapping_at
from normscope.errors import UserError
from normscope.interface import Array
from normscope.runs.tags import EXAMPLES_SEEN

FORMAT = 2
OLDEST_FORMAT = 1
# From before every test pass wrote predictions/examples.csv with a column `example`.
EARLIER_EXAMPLE_NAMES = ("view", "row", "task", "question_id")
EARLIER_EXAMPLE_FILES = ("tasks.csv", "test.json")

# These four families lay directly below `normscope`.
_OLD_FAMILY = re.compile(r"(?<![\w.])normscope\.(?=(vqa|siamese|taskonomy|depth)\.)")
_KEYS_THAT_NAME_CODE = ("_target_", "task_table", "tf1", "predictors")

# The keys that came later, with the values that do what a run without them did.
_LATER_SETTINGS: dict[str, dict[str, Any]] = {
    "hardware": {"fast_cpu_ops": True, "table_shards": None, "loss_scaling": None},
    "collections": {"every_layer": False},
    "trainer": {"stop_at": None, "shuffle": True, "leave_out": []},
    "optimizer": {
        "groups": {},
        "weight_decay_start_step": 1,
        "layer_decay": None,
        "layer_decay_starts": [],
        "clip_value": None,
        "update_every": 1,
        "weight_decay_gradient": 0.0,
        "weight_decay_exclude": None,
        "ema_overwrite_every": None,
        "like_fit": False,
        "earlier_steps": 0,
    },
    "variational": {
        "variables": [],
        "initial_sigma": 0.007,
        "prior_scales": [1.0],
        "prior_shares": [],
        "divergence": "analytic",
        "weight": 1.0,
        "warmup_steps": 0,
        "examples": None,
        "draws": 32,
    },
    "choices": {"head": None, "text_encoder": None},
}
_PLAIN_CLIPS = {"plain_reading": True, "undistort": False, "skip_still": False}
_UNSCALED = {"scale_inputs": False, "scale_targets": False}
# By the data's `_target_`. Its reading has been corrected since, but a run goes on as it began.
_LATER_DATA_SETTINGS: dict[str, dict[str, Any]] = {
    "normscope.families.depth.datasets.own_clips.load": _PLAIN_CLIPS | {"mirror_videos": False},
    "normscope.families.depth.datasets.tum.load": _PLAIN_CLIPS,
    "normscope.families.depth.datasets.kitti_raw.load": {"skip_still": False},
    "normscope.families.depth.datasets.kitti_odometry.load": {"skip_still": False},
    "normscope.families.depth.datasets.prepared.load": {"skip_still": False},
    "normscope.families.generic.arrays.load": _UNSCALED
    | {"sample_weight": None, "fill_gaps": False},
    "normscope.families.generic.tf_data.load": _UNSCALED,
    "normscope.families.generic.table.TableData": {
        "sample_weight": None,
        "scale_targets": True,
        "header": True,
        "plain_columns": True,
    },
    "normscope.families.vqa.datasets.table.load": {"plain_columns": True},
    "normscope.families.taskonomy.datasets.rooms.load": {"normal_axes": "y_up"},
}
_LATER_MODEL_SETTINGS: dict[str, dict[str, Any]] = {
    "normscope.families.generic.model.KerasModel": {
        "file": None,
        "custom_objects": [],
        "safe_mode": True,
        "layers": {},
        "compiled": False,
        "masks": False,
    },
    "normscope.families.depth.models.layered.LayeredScene": {"plain_heads": True},
}
_PLAINLY_SPLIT = (  # These readers went by name or position, not by content.
    "normscope.families.generic.arrays.load",
    "normscope.families.generic.table.TableData",
    "normscope.families.generic.tf_data.load",
    "normscope.families.siamese.image_folder.load",
    "normscope.families.taskonomy.datasets.paired.load",
    "normscope.families.vqa.datasets.table.load",
    "normscope.families.depth.datasets.own_clips.load",
    "normscope.families.meta.problem_data.small_nets",
)
_SMALL_NETWORK = "normscope.families.generic.examples.small_network"
_CLIP_DATA = "normscope.families.depth.datasets."
_VQA_MODELS = "normscope.families.vqa.models."
_MUON = "normscope.training.muon.Muon"  # It has since learnt to read the model.
# What the jobs of format 1 did without being told, for the later jobs of their sweep.
_SWEEP_SETTINGS = {
    "model.compiled": "false",
    "model.masks": "false",
    "model.plain_heads": "true",
    "data.sample_weight": "null",
    "data.scale_targets": "true",
    "data.plain_split": "true",
    "data.header": "true",
    "data.plain_columns": "true",
    "data.bit_depth": "16",
    "data.undistort": "false",
    "data.mirror_videos": "false",
    "data.skip_still": "false",
}
_LATER_PROGRESS: dict[str, Any] = {
    "interval_gradient_max": 0.0,
    "interval_gradient_max_step": 0,
    "interval_loss_max_share": 1.0,
    "interval_gradient_max_share": 1.0,
    "stream_position": None,
    "noise_sums": [],
}
_NUMPY_STRINGS = re.compile(r"(str|bytes)\d*|object")  # As a batch's dtypes were once named.
_FIRST_COLUMN_KEYS = {"name", "categories", "mean", "std", "has_gaps"}

# What format 1 took for granted of an option whose `spec` did not say it.
_PREDICTORS_BY_OUTPUTS = {
    ("logits",): "normscope.families.vqa.prediction.VqaPredictor",
    ("disparity", "pose"): "normscope.families.depth.prediction.DepthPredictor",
    ("rendered",): "normscope.families.depth.prediction.LayeredPredictor",
    ("embeddings",): "normscope.families.siamese.prediction.EmbeddingPredictor",
    ("prediction",): "normscope.families.taskonomy.prediction.TaskPredictor",
}
_RESUMABLE_KEYS = ("cache", "features", "representations", "test_files", "static_frames")
_LATER_SPECS = (  # A section, a key that it has, and what its `spec` then lacks.
    ("model", "all_turns", {"evaluable": ["all_turns"]}),
    ("optimizer", "run", {"resumable": ["run"]}),
    ("data", "max_question_length", {"breakdowns": ["answer_type"]}),
)

# Overrides of a sweep: two settings that had no effect, and those that name code.
_INERT_OVERRIDE = re.compile(r"[+~]*hydra\.sweeper\.(max_failure_rate|search_space)\b")
_CODE_OVERRIDE = re.compile(rf"[^=]*\.({'|'.join(_KEYS_THAT_NAME_CODE)})=")


def require_known_format(found: Any, path: Path) -> None:
    if found not in range(OLDEST_FORMAT, FORMAT + 1):
        raise UserError(
            f"{path} has format {found!r}, but this version of normscope reads formats up to "
            f"{FORMAT}. Upgrade normscope."
        )


def require_known_checkpoint(metadata: Mapping[str, str], path: Path) -> None:
    """A checkpoint has its own number, since it may be used alone. Format 1 wrote none."""
    found = metadata.get("format", "")
    if found.isdecimal():
        require_known_format(int(found), path)


def config(stored: dict[str, Any], stored_format: int) -> dict[str, Any]:
    """config.yaml, under the format that run.json gives."""
    if "hardware" not in stored:  # A watched run builds nothing from it.
        return stored
    upgraded = stored if stored_format >= 2 else _from_format_1(stored)
    _add_newest_keys(upgraded)
    return upgraded


def _add_newest_keys(upgraded: dict[str, Any]) -> None:
    """Those that the first runs of format 2 lack too."""
    _add_missing(upgraded.get("optimizer"), {"base_model": [], "scale_init": None})
    _add_missing(upgraded.get("collections"), {"probe_examples": None})
    model = mapping_at(upgraded, "model")
    if str(model.get("_target_")).startswith(_VQA_MODELS) and "num_heads" in model:
        model.setdefault("norm_position", "before")
        rules = mapping_at(model, "spec").get("rules")
        _add_missing(rules, {"norm_position": {"choices": ["before", "after"]}})
    data = mapping_at(upgraded, "data")
    if str(data.get("_target_")).startswith(_CLIP_DATA) and "refine" not in data:
        data["refine"], spec = None, mapping_at(data, "spec")
        spec["resumable"] = [*as_list(spec.get("resumable")), "refine"]
        _add_missing(spec, {"breakdowns": ["refined"]})
        _add_missing(spec.get("rules"), {"refine": {"type": "bool"}})


def _from_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    upgraded: dict[str, Any] = _with_present_paths(stored)
    upgraded.setdefault("variational", {})
    for name, later in _LATER_SETTINGS.items():
        _add_missing(upgraded.get(name), later)
    _add_missing(mapping_at(upgraded, "logger").get("wandb"), {"send_samples": False})
    for group, key, spec in _LATER_SPECS:
        section = upgraded.get(group)
        if isinstance(section, dict) and key in section:
            _add_missing(section.setdefault("spec", {}), spec)
    optimizer = mapping_at(upgraded, "optimizer")
    for settings in (optimizer, *mapping_at(optimizer, "groups").values()):
        if isinstance(settings, dict) and settings.get("_target_") == _MUON:
            settings.setdefault("plain_layouts", True)
    data, model = upgraded.get("data"), upgraded.get("model")
    if isinstance(data, dict):
        _add_missing(data, _LATER_DATA_SETTINGS.get(str(data.get("_target_")), {}))
        if "sample_weight" in _LATER_DATA_SETTINGS.get(str(data.get("_target_")), {}):
            rules = mapping_at(data, "spec").get("rules")
            _add_missing(rules, {"sample_weight": {"type": "text", "nullable": True}})
        if data.get("_target_") in _PLAINLY_SPLIT:
            data.setdefault("plain_split", True)
        _complete_data_spec(data)
        _keep_sixteen_bits(data)
    if isinstance(model, dict):
        _complete_model_spec(model)
        _keep_encoder_key(model, stored["model"])
        _add_missing(model, _LATER_MODEL_SETTINGS.get(str(model.get("_target_")), {}))
    return upgraded


def imported_config(config: dict[str, Any], description: Mapping[str, Any] | None) -> None:
    """Changes `config`. At first, a depth run from TensorFlow 1 kept the default snippet length."""
    if description and "num_sources" in description["sizes"]:
        config["data"]["snippet_length"] = description["sizes"]["num_sources"] + 1


def data_description(stored: dict[str, Any]) -> dict[str, Any]:
    """data.json. At first, a table's columns had no `kind`: each was a number or a category."""
    stored = stored | {"batch": {key: _with_plain_strings(v) for key, v in stored["batch"].items()}}
    assets = stored["assets"]
    if not isinstance(assets.get("columns"), list):
        return stored
    columns = [_with_a_notation(_with_a_kind(column)) for column in assets["columns"]]
    return stored | {"assets": assets | {"columns": columns}}


def sweep_plan(stored: dict[str, Any], path: Path) -> dict[str, Any]:
    """sweep.json."""
    stored_format = stored.get("format", OLDEST_FORMAT)
    require_known_format(stored_format, path)
    if stored_format >= 2:
        return stored
    jobs = [_with_present_overrides(job) for job in stored.get("jobs", [])]
    return _with_present_overrides(stored) | {"format": 2, "first_format": 1, "jobs": jobs}


def job_overrides(
    first_format: int, settings: Callable[[], Mapping[str, Any]], same_data: Iterable[Any]
) -> list[str]:
    """Those by which a job that starts now is like the ones that its sweep began with.

    `settings` gives its flat config, and `same_data` the data.json of the jobs with its data.
    """
    own = settings() if first_format < 2 else {}
    kept = [f"{key}={value}" for key, value in _SWEEP_SETTINGS.items() if key in own]
    if (
        "data.scale_inputs" in own and "data.scale_targets" in own
    ):  # Only a table's targets were scaled.
        kept.remove("data.scale_targets=true")
    if own.get("model.factory") == _SMALL_NETWORK:
        kept.append(f"model.factory={_SMALL_NETWORK}")  # Once it is named, no recipe replaces it.
    if "data.task" in own and any(map(_has_class_numbers, filter(None, same_data))):
        kept.append("data.task=classification")  # Format 1 took even counts for classes.
    return kept


def progress(stored: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint's `Progress`. Each of its two best scores stands in for the other."""
    upgraded = _LATER_PROGRESS | stored
    best, scheduled = ("best_step", "best_value"), ("scheduled_best_step", "scheduled_best_value")
    if not stored.keys() >= set(scheduled):
        upgraded |= dict(zip(scheduled, map(stored.get, best), strict=True))
    elif "best_step" not in stored:
        upgraded |= dict(zip(best, map(stored.get, scheduled), strict=True))
    if upgraded["scheduled_best_step"] is None:  # A score without its weights could not be beaten.
        upgraded["scheduled_best_value"] = None
    return upgraded


def unrecorded_progress(stored: Mapping[str, Any], fields: Collection[str]) -> list[str]:
    """The `fields` that a checkpoint lacks, although every version has written them."""
    return [name for name in fields if name not in stored and name not in _LATER_PROGRESS]


def unrecorded_variables(stored: Collection[str], wanted: Collection[str]) -> set[str]:
    """The variables of the loss, if a checkpoint has none of them. At first they were not kept."""
    of_the_loss = {name for name in wanted if "loss" in name.split("/")[:2]}
    return of_the_loss if of_the_loss.isdisjoint(stored) else set()


def later_curves(settings: Mapping[str, Any], steps: Array) -> dict[str, Array]:
    """By tag, values at all logged `steps` that follow from the config. Early runs lack them."""
    batch_size = settings.get("trainer.batch_size")
    if not (isinstance(batch_size, int) and len(steps)):
        return {}
    return {EXAMPLES_SEEN: steps * float(batch_size)}


def finding(stored: dict[str, Any]) -> dict[str, Any]:
    """An entry of diagnosis.json, or the one in fault.json."""
    return {"cause": "unknown", "primary": False, "remedies": [], "examples": []} | stored


def sample(stored: dict[str, Any]) -> dict[str, Any]:
    """An entry of samples/*.json."""
    return {"wrong": None} | stored


def vqa_predictions(submission: list[dict[str, Any]]) -> dict[str, list[str]]:
    """The columns that predictions/test.json allows, which is all that a VQA run had."""
    return {
        "question_id": [str(row["question_id"]) for row in submission],
        "prediction": [str(row["answer"]) for row in submission],
    }


def final_task_score(headings: Iterable[str]) -> dict[str, str]:
    """In tasks.csv, the score under its own name is the column of the last step."""
    steps = (re.fullmatch(r"(.+)_step_\d+", heading) for heading in headings)
    return {step[1]: step[0] for step in steps if step}


def example_scores(
    target: Mapping[str, Any], truths: Iterable[str], answers: Iterable[str]
) -> dict[str, list[str]]:
    """For an examples.csv without scores. `target` describes the output, as data.json does."""
    pairs = list(zip(truths, answers, strict=True))
    if target["task"] == "regression":
        errors = [
            [float(b) - float(a) for a, b in zip(truth.split(), answer.split(), strict=True)]
            for truth, answer in pairs
        ]
        known = [[error for error in own if not math.isnan(error)] for own in errors]
        return {
            name: [str(fmean(abs(e) ** power for e in own)) if own else "" for own in known]
            for name, power in (("mse", 2), ("mae", 1))
        }
    if target["task"] == "classification" and len(target["shape"]) == 1:
        return {"accuracy": [str(int(a == b)) if a else "" for a, b in pairs]}
    return {"exact_match": [str(int(a == b)) for a, b in pairs]}


def meets_other_normals(trained_on: Mapping[str, Any], data: Mapping[str, Any]) -> bool:
    """Whether a run that keeps `normal_axes=y_up` meets normals with Taskonomy's axes, or back."""
    axes = {each.get("normal_axes", "taskonomy") for each in (trained_on, data)}
    return data.get("task") == trained_on.get("task") == "rgb2sfnorm" and len(axes) > 1


def _has_class_numbers(description: Mapping[str, Any]) -> bool:
    target = mapping_at(description["assets"], "target")
    return target.get("task") == "classification" and target.get("classes") == []


def _with_present_paths(tree: Any, key: str = "") -> Any:
    """Returns a copy."""
    if isinstance(tree, dict):
        return {name: _with_present_paths(value, name) for name, value in tree.items()}
    if isinstance(tree, list):
        return [_with_present_paths(value, key) for value in tree]
    names_code = isinstance(tree, str) and key in _KEYS_THAT_NAME_CODE
    return _OLD_FAMILY.sub("normscope.families.", tree) if names_code else tree


def _with_present_overrides(plan_or_job: dict[str, Any]) -> dict[str, Any]:
    upgraded = dict(plan_or_job)
    for key in ("overrides", "amendments"):
        if isinstance(upgraded.get(key), list):
            upgraded[key] = [
                _OLD_FAMILY.sub("normscope.families.", text) if _CODE_OVERRIDE.match(text) else text
                for text in upgraded[key]
                if not _INERT_OVERRIDE.match(text)
            ]
    return upgraded


def _with_plain_strings(layout: Any) -> Any:
    is_string = isinstance(layout, dict) and _NUMPY_STRINGS.fullmatch(str(layout.get("dtype")))
    return layout | {"dtype": "string"} if is_string else layout


def _with_a_kind(column: Any) -> Any:
    if not isinstance(column, dict) or column.keys() != _FIRST_COLUMN_KEYS:
        return column  # A later one, or an asset of the user's own data source.
    categories = column["categories"] or []
    added = {"source": column["name"], "kind": "category" if categories else "number"}
    return column | added | {"categories": categories, "ids": len(categories)}


def _with_a_notation(column: Any) -> Any:
    """A point was always a decimal one, and each spelling, also of a gap, was a category."""
    if not (isinstance(column, dict) and column.keys() >= {"source", "kind", "has_gaps"}):
        return column
    notation: Any = {"marks": {".": "decimal"}, "unit": "", "exact": True, "missing": []}
    return {"notation": notation, "needs_float64": False, "cycles": []} | column


def _add_missing(section: Any, later: Mapping[str, Any]) -> None:
    if isinstance(section, dict):  # Otherwise it is damaged, which the config's checks will say.
        for key, value in later.items():
            section.setdefault(key, copy.deepcopy(value))


def _complete_data_spec(data: dict[str, Any]) -> None:
    spec = data.get("spec") or {}
    if not isinstance(spec, dict):
        return
    listed = as_list(spec.get("resumable"))
    implied = [key for key in _RESUMABLE_KEYS if key in data and key not in listed]
    if implied:
        data["spec"] = spec = spec | {"resumable": [*listed, *implied]}
    if "representations" in data:
        data["spec"] = {"source_runs": "representations"} | spec


def _keep_sixteen_bits(data: dict[str, Any]) -> None:
    """The built-in readers of images took every 16-bit file to use all of its bits."""
    spec = data.get("spec")
    is_built_in = str(data.get("_target_")).startswith("normscope.families.")
    if is_built_in and "image_size" in data and "bit_depth" not in data and isinstance(spec, dict):
        data["bit_depth"] = 16
        spec["kept"] = [*as_list(spec.get("kept", [])), "bit_depth"]
        _add_missing(spec.get("rules"), {"bit_depth": {"type": "int", "ge": 1, "le": 32}})


def _complete_model_spec(model: dict[str, Any]) -> None:
    spec = model.get("spec")
    if isinstance(spec, dict) and "predictors" not in spec:
        gives = as_list(spec.get("gives"))
        implied = [
            predictor
            for outputs, predictor in _PREDICTORS_BY_OUTPUTS.items()
            if all(output in gives for output in outputs)
        ]
        if implied:
            spec["predictors"] = implied


def _keep_encoder_key(model: dict[str, Any], stored_model: dict[str, Any]) -> None:
    """Runs that transfer from this one hold a hash of its backbone's settings as they were."""
    settings = stored_model.get("backbone", stored_model)
    if settings != model.get("backbone", model):
        # As text, so that no later step changes it, and no name in it is taken for an import.
        model["spec"] = dict(model.get("spec") or {}, hashed_settings=json.dumps(settings))
