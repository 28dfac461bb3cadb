"""Loading a TensorFlow 1 checkpoint into a model, and storing the result as a run.

A family takes part through the module named by its models' `spec.tf1`, which has:
`describe(model_config, shapes)`, giving the data's sizes and a batch to build the model with;
`source_name(model_config, sizes, name)`; and, if it has vocabularies, `assets(files, sizes)`.
If the sizes decide keys of the data, `data_settings(sizes)` gives those.
"""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from normscope.config.components import spec_of
from normscope.config.schema import Config
from normscope.data.text import read_text
from normscope.errors import UserError
from normscope.interface import Arrays
from normscope.runs.checkpoints import write_checkpoint
from normscope.runs.directory import RunDirectory
from normscope.runs.progress import Progress
from normscope.runtime.arrays import read_arrays
from normscope.runtime.devices import Devices
from normscope.runtime.network import Network
from normscope.runtime.restoring import LoadReport, describe_data
from normscope.tf1_checkpoint import Tf1Checkpoint


@dataclass(frozen=True)
class Imported:
    network: Network
    sizes: dict[str, Any]
    data_settings: dict[str, Any]  # The data's keys that follow from the checkpoint's shapes.
    example: Arrays
    sources: dict[str, list[str]]  # By our variable, the checkpoint's parts that filled it.
    report: LoadReport

    @property
    def is_whole(self) -> bool:
        return not (self.report.fresh or self.report.unused or self.report.misshapen)


def name_map(config: Config) -> Any:
    if spec_of(config.model.get("backbone") or {}).tf1:
        raise UserError(
            f"backbone={config.choices['backbone']} reads its own TensorFlow 1 checkpoint, under "
            "any model. Give it to `normscope train` as model.backbone.weights=CHECKPOINT."
        )
    module = spec_of(config.model).tf1
    if module is None:
        raise UserError(f"model={config.choices['model']} has no TensorFlow 1 name map.")
    return import_module(module)


def import_weights(config: Config, checkpoint: Tf1Checkpoint) -> Imported:
    family = name_map(config)
    sizes, example = family.describe(config.model, checkpoint.shapes)
    network = Network(config, sizes, example, Devices(config.hardware))
    report, sources, taken = LoadReport(), {}, set()
    for name, variable in network.weights.items():
        source = family.source_name(config.model, sizes, name)
        parts = checkpoint.parts_of(source)
        if not parts:
            report.fresh.append(f"{name} (no {source})")
            continue
        taken.update(parts)
        array = checkpoint.read(parts)
        # The originals keep axes of length 1 for broadcasting.
        if _without_ones(array.shape) == _without_ones(variable.shape):
            variable.assign(array.reshape(variable.shape))
            report.loaded.append(name)
            sources[name] = parts
        else:
            report.add_misshapen(name, array.shape, variable.shape)
    report.unused = [name for name in checkpoint.shapes if name not in taken]
    settings = family.data_settings(sizes) if hasattr(family, "data_settings") else {}
    return Imported(network, sizes, settings, example, sources, report)


def read_assets(config: Config, files: dict[str, Path], sizes: dict[str, Any]) -> dict[str, Any]:
    """Each file lists one entry per line."""
    if not files:
        return {}
    if not hasattr(name_map(config), "assets"):
        raise UserError(f"--asset was given, but model={config.choices['model']} takes none.")
    lines = {name: read_text(path).rstrip().split("\n") for name, path in files.items()}
    stripped = {name: [line.strip() for line in content] for name, content in lines.items()}
    return name_map(config).assets(stripped, sizes)


def store(run: RunDirectory, imported: Imported, assets: dict[str, Any]) -> None:
    arrays = read_arrays(imported.network.weights)
    write_checkpoint(run.checkpoints, {f"model/{k}": v for k, v in arrays.items()}, Progress())
    run.write_data(describe_data(imported.sizes, assets, imported.example))
    run.metrics_path.touch()
    run.update_state(status="finished", best_step=None, import_report=vars(imported.report))


def _without_ones(shape: Any) -> list[int]:
    return [size for size in shape if size != 1]
