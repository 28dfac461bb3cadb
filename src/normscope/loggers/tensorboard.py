"""TensorBoard's event files, written as records so that a step is one event."""

import io
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import yaml
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.plugins.custom_scalar import metadata as layout_metadata
from tensorboard.plugins.histogram import metadata as histogram_metadata
from tensorboard.plugins.hparams import api as hparams
from tensorboard.plugins.image import metadata as image_metadata
from tensorboard.plugins.scalar import metadata as scalar_metadata
from tensorboard.util.tensor_util import make_tensor_proto

from normscope.config.fields import flatten
from normscope.config.schema import LoggedConfig
from normscope.files import replacing
from normscope.interface import Array, Sample
from normscope.loggers.console import command_line
from normscope.loggers.events import (
    FILE_VERSION,
    as_hparams,
    findings_summary,
    new_event_file,
    text_summary,
)
from normscope.recording.histogram import Histogram
from normscope.runs.directory import RunDirectory, Status
from normscope.runs.findings import Finding
from normscope.runs.metrics import read_history


class TensorBoardLogger:
    def __init__(self, config: LoggedConfig, run: RunDirectory, last_step: int, graph: Any) -> None:
        self._folder = run.tensorboard
        earlier = sorted(self._folder.glob("events.out.tfevents.*"))
        kept = [event for path in earlier for event in _drop_after(path, last_step)]
        self._file = tf.io.TFRecordWriter(str(new_event_file(self._folder)))
        self._described: set[str] = set()
        self._emit(0, file_version=FILE_VERSION)
        # Tells a TensorBoard that is already open to forget the steps about to be redone.
        self._emit(last_step + 1, session_log=SessionLog(status=SessionLog.START))
        written = {event.step for event in kept if event.HasField("summary")}
        if 0 not in written:
            self._describe_run(config, run, graph)
        for step, row in read_history(run.metrics_path).items():
            if step not in written:  # TensorBoard was off in an earlier launch.
                self.write(step, row, {})

    def write(
        self, step: int, scalars: Mapping[str, float], histograms: Mapping[str, Histogram]
    ) -> None:
        summary = Summary()
        for tag, value in scalars.items():
            tensor = self._add(summary, tag, scalar_metadata).tensor
            tensor.dtype = tf.float32.as_datatype_enum
            tensor.float_val.append(value)
        for tag, (counts, edges) in histograms.items():
            buckets = np.stack([edges[:-1], edges[1:], counts], axis=1).astype(np.float64)
            self._add(summary, tag, histogram_metadata).tensor.CopyFrom(make_tensor_proto(buckets))
        self._emit(step, summary=summary)

    def write_samples(self, step: int, prefix: str, samples: Sequence[Sample]) -> None:
        summary = Summary()
        for number, picture in enumerate(sample.picture for sample in samples):
            if picture is not None:
                size = [str(side).encode() for side in picture.shape[1::-1]]
                value = self._add(summary, f"samples/{prefix}/{number}", image_metadata)
                value.tensor.CopyFrom(make_tensor_proto([*size, _png(picture)]))
        self._emit(step, summary=summary)

    def write_findings(self, step: int, findings: Sequence[Finding]) -> None:
        self._emit(step, summary=findings_summary(findings))

    def close(self, status: Status) -> list[str]:
        self._file.close()
        return [f"TensorBoard: {command_line('tensorboard', '--logdir', self._folder)}"]

    def _describe_run(self, config: LoggedConfig, run: RunDirectory, graph: Any) -> None:
        if graph is not None:
            self._emit(0, graph_def=graph.SerializeToString())
        settings = as_hparams(flatten(config.model_dump()))
        trial = "/".join(run.path.parts[-2:])
        described = Summary.FromString(hparams.hparams_pb(settings, trial).SerializeToString())
        described.value.add(
            tag=layout_metadata.CONFIG_SUMMARY_TAG,
            metadata=layout_metadata.create_summary_metadata(),
            tensor=make_tensor_proto(_layout(config.collections.names).SerializeToString()),
        )
        text = yaml.safe_dump(flatten(config.model_dump()), sort_keys=False, allow_unicode=True)
        described.MergeFrom(text_summary("config", text))
        self._emit(0, summary=described)

    def _add(self, summary: Any, tag: str, plugin: Any) -> Any:
        value = summary.value.add(tag=tag)
        if tag not in self._described:  # Only a tag's first event in a file needs its metadata.
            self._described.add(tag)
            value.metadata.CopyFrom(plugin.create_summary_metadata(None, None))
        return value

    def _emit(self, step: int, **content: Any) -> None:
        self._file.write(Event(wall_time=time.time(), step=step, **content).SerializeToString())
        self._file.flush()


def _layout(collections: Sequence[str]) -> Any:
    """One chart per collection, with a line for each layer."""

    def chart(prefix: str) -> Any:
        lines = layout_pb2.MultilineChartContent(tag=[f"^{re.escape(prefix)}/"])
        return layout_pb2.Chart(title=prefix, multiline=lines)

    prefixes = ["activations_zeros" if name == "activations" else name for name in collections]
    evaluated = [f"eval/{p}" for p in prefixes if p not in ("gradients", "weights", "updates")]
    return layout_pb2.Layout(
        category=[
            layout_pb2.Category(title="training", chart=map(chart, prefixes)),
            layout_pb2.Category(title="evaluation", chart=map(chart, evaluated)),
        ]
    )


def _drop_after(path: Path, last_step: int) -> list[Any]:
    """Removes the steps that will be redone, since TensorBoard's readers purge unreliably."""
    kept = []
    with suppress(tf.errors.DataLossError):  # A crash tore the last record.
        for event in map(Event.FromString, tf.compat.v1.io.tf_record_iterator(str(path))):
            is_content = event.HasField("summary") or event.HasField("graph_def")
            if not is_content or (last_step and event.step <= last_step):
                kept.append(event)
    with replacing(path) as scratch, tf.io.TFRecordWriter(str(scratch)) as file:
        for event in kept:
            file.write(event.SerializeToString())
    return kept


def _png(picture: Array) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, format="PNG")
    return buffer.getvalue()
