"""A run's scalars, histograms, pictures and config in TensorBoard. A step is one event."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import yaml
from tensorboard.compat.proto.event_pb2 import SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.compat.proto.types_pb2 import DT_DOUBLE, DT_FLOAT
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.plugins.custom_scalar import metadata as layout_metadata
from tensorboard.plugins.histogram import metadata as histogram_metadata
from tensorboard.plugins.hparams import api as hparams
from tensorboard.plugins.image import metadata as image_metadata
from tensorboard.plugins.scalar import metadata as scalar_metadata
from tensorboard.util.tensor_util import make_tensor_proto

from normscope.config.fields import flatten
from normscope.config.schema import LoggedConfig
from normscope.data.pictures import png_bytes
from normscope.interface import Sample
from normscope.loggers.console import command_line
from normscope.loggers.dashboard import LayerViews
from normscope.loggers.events import (
    EventFile,
    as_hparams,
    drop_steps_after,
    event_files,
    findings_summary,
    hparams_summary,
    text_summary,
)
from normscope.measuring.summary import Histogram
from normscope.runs import tags
from normscope.runs.directory import RunDirectory, Status
from normscope.runs.findings import Finding
from normscope.runs.metrics import read_rows

# Of the tags of those collections that do not log under their own name.
_PREFIXES = {
    "activations": [tags.ACTIVATIONS_ZEROS],
    tags.SPECTRA: [tags.EFFECTIVE_RANK, tags.SPECTRAL_NORM, tags.STABLE_RANK],
}
_ONLY_IN_TRAINING = (
    *(tags.GRADIENTS, tags.WEIGHTS, tags.UPDATES),
    *(tags.CHANGES, tags.SPECTRA, tags.GRADIENT_NOISE),
)


class TensorBoardLogger:
    def __init__(self, config: LoggedConfig, run: RunDirectory, last_step: int, graph: Any) -> None:
        self._run, self._folder = run, run.tensorboard
        written = {
            s for path in event_files(self._folder) for s in drop_steps_after(path, last_step)
        }
        self._file = EventFile(self._folder)
        self._described: set[str] = set()
        self._scalars_of = lru_cache(maxsize=8)(_blank_scalars)  # Most rows have the same tags.
        # Tells a TensorBoard that is already open to forget the steps about to be redone.
        self._file.write(last_step + 1, session_log=SessionLog(status=SessionLog.START))
        if 0 not in written:
            self._describe_run(config, run, graph)
        for row in read_rows(run.metrics_path, parse=lambda step: step not in written):
            if row.step not in written:  # TensorBoard was off in an earlier launch.
                self.write(row.step, row.scalars, {})

    def write(
        self, step: int, scalars: Mapping[str, float], histograms: Mapping[str, Histogram]
    ) -> None:
        filled, cells = self._scalars_of(tuple(scalars))
        for cell, number in zip(cells, scalars.values(), strict=True):
            cell[0] = number
        summary = Summary()
        summary.CopyFrom(filled)
        if not self._described.issuperset(scalars):
            for value in summary.value:
                self._describe(value, scalar_metadata)
        for tag, (counts, edges) in histograms.items():
            tensor = self._describe(summary.value.add(tag=tag), histogram_metadata).tensor
            tensor.dtype = DT_DOUBLE
            tensor.tensor_shape.dim.add(size=len(counts))
            tensor.tensor_shape.dim.add(size=3)
            tensor.tensor_content = np.array([edges[:-1], edges[1:], counts], float).T.tobytes()
        self._file.write(step, summary=summary)

    def write_samples(self, step: int, prefix: str, samples: Sequence[Sample]) -> None:
        summary = Summary()
        for number, picture in enumerate(sample.picture for sample in samples):
            if picture is not None:
                size = [str(side).encode() for side in picture.shape[1::-1]]
                value = summary.value.add(tag=f"samples/{prefix}/{number}")
                self._describe(value, image_metadata)
                value.tensor.CopyFrom(make_tensor_proto([*size, png_bytes(picture)]))
        self._file.write(step, summary=summary)

    def write_findings(self, step: int, findings: Sequence[Finding]) -> None:
        self._file.write(step, summary=findings_summary(self._run, findings))

    def write_layer_views(self, step: int, draw: Callable[[], LayerViews]) -> None:
        """The Layers tab draws them from the run directory."""

    def write_result(self, metrics: Mapping[str, float | None]) -> None:
        """TensorBoard shows only curves."""

    def close(self, status: Status) -> list[str]:
        self._file.flush()
        return [
            f"Layers: {command_line('normscope', 'dashboard', self._folder.parent)}",
            f"TensorBoard: {command_line('tensorboard', '--logdir', self._folder)}",
        ]

    def _describe_run(self, config: LoggedConfig, run: RunDirectory, graph: Any) -> None:
        if graph is not None:
            self._file.write(0, graph_def=graph.SerializeToString())
        settings = flatten(config.model_dump())
        trial = "/".join(run.path.parts[-2:])
        described = hparams_summary(hparams.hparams_pb(as_hparams(settings), trial))
        described.value.add(
            tag=layout_metadata.CONFIG_SUMMARY_TAG,
            metadata=layout_metadata.create_summary_metadata(),
            tensor=make_tensor_proto(_layout(config.collections.names).SerializeToString()),
        )
        text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
        described.MergeFrom(text_summary("config", text))
        self._file.write(0, summary=described)

    def _describe(self, value: Any, plugin: Any) -> Any:
        if value.tag not in self._described:  # Only a tag's first event in a file needs metadata.
            self._described.add(value.tag)
            value.metadata.CopyFrom(plugin.create_summary_metadata(None, None))
        return value


def _blank_scalars(names: tuple[str, ...]) -> tuple[Any, list[Any]]:
    """A summary of these tags, and for each the list of one number that holds its value."""
    summary, blank = Summary(), {"dtype": DT_FLOAT, "float_val": [0.0]}
    return summary, [summary.value.add(tag=tag, tensor=blank).tensor.float_val for tag in names]


def _layout(collections: Sequence[str]) -> Any:
    """The few curves of the whole model. Folded away, a chart per collection with all layers."""

    def chart(title: str, pattern: str) -> Any:
        lines = layout_pb2.MultilineChartContent(tag=[pattern])
        return layout_pb2.Chart(title=title, multiline=lines)

    prefixes = [prefix for name in collections for prefix in _PREFIXES.get(name, [name])]
    validated = (name for name in collections if name not in _ONLY_IN_TRAINING)
    evaluated = [f"eval/{prefix}" for name in validated for prefix in _PREFIXES.get(name, [name])]
    totals = ["losses/total", "eval/losses/total", "gradients/global", "weights/global"]
    totals += [tags.NOISE_SCALE] if tags.GRADIENT_NOISE in collections else []
    whole = [chart(tag, f"^{tag}$") for tag in totals]
    categories = [layout_pb2.Category(title="whole model", chart=whole)]
    for title, shown in (("training", prefixes), ("evaluation", evaluated)):
        charts = [chart(prefix, f"^{re.escape(prefix)}/") for prefix in shown]
        categories.append(layout_pb2.Category(title=title, chart=charts, closed=True))
    return layout_pb2.Layout(category=categories)
