"""Every model and recipe, on generated data of its own shapes."""

from functools import cache
from pathlib import Path

from benchmarks import generated_sets

from normscope.config.compose import Composer
from normscope.config.schema import Config

_DOMAINS = [
    *("normal", "depth_zbuffer", "principal_curvature", "segment_semantic"),
    *("point_info", "class_object", "class_scene"),
]
# A recipe's data, and the option that generates batches of the same layout.
_GENERATED = {
    "daquar": "easy_vqa",
    "vqa_rad": "easy_vqa",
    "kitti_raw": "room_paths",
    "paired_folders": "rooms",
}
_KEPT = ("task", "image_size", "snippet_length", "max_question_length", "max_answer_words")


def all_cases() -> list[str]:
    options = Composer().options
    return [f"{group}={name}" for group in ("model", "experiment") for name in options(group)]


def config_of(case: str, precision: str, folder: Path) -> Config:
    """`folder` takes the generated files."""
    plain = ["hardware=cpu", "hardware.fast_cpu_ops=false", f"hardware.precision={precision}"]
    settings = [case, *plain, "hardware.threads=1"]
    if case.startswith("model=") and precision == "float32":  # Histograms are float32 in all.
        settings.append("collections=full")
    config = Composer().compose(settings, with_inputs=False).config
    option = str(config.choices["data"])
    if option in _GENERATED:
        stand_in = [f"data={_GENERATED[option]}", "model=constant"]
        data = Composer().compose(stand_in, with_inputs=False).config.data
        config.data = data | {key: config.data[key] for key in _KEPT if key in config.data}
    elif option in ("taskonomy", "vqa_v2", "image_folder"):
        config.data["root"] = str(_files(option, folder / option))
    if "rooms" in config.data:
        config.data["rooms"] = 3
    return config


@cache
def _files(option: str, root: Path) -> Path:
    if option == "taskonomy":
        generated_sets.taskonomy(root, 3, 2, _DOMAINS, side=64)
    elif option == "vqa_v2":
        generated_sets.vqa_v2(root, 300, regions=True)
    else:
        generated_sets.class_folders(root, 60, 20)
    return root
