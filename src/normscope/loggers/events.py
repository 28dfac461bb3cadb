"""The TensorBoard events that can be made, and written, without TensorFlow."""

import os
import socket
import textwrap
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.text import metadata as text_metadata
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

from normscope.runs.findings import Finding

FILE_VERSION = "brain.Event:2"


def new_event_file(folder: Path) -> Path:
    """TensorBoard reads a folder's files in the order of their names."""
    folder.mkdir(parents=True, exist_ok=True)
    count = len(list(folder.glob("events.out.tfevents.*")))
    name = f"events.out.tfevents.{int(time.time())}.{count:04d}"
    return folder / f"{name}.{socket.gethostname()}.{os.getpid()}"


def write_events(folder: Path, summaries: Iterable[tuple[int, Any]]) -> Path:
    """Writes each summary at its step, into a new file."""
    with (path := new_event_file(folder)).open("wb") as file:
        writer = RecordWriter(file)
        writer.write(Event(wall_time=time.time(), file_version=FILE_VERSION).SerializeToString())
        for step, summary in summaries:
            event = Event(wall_time=time.time(), step=step)
            event.summary.ParseFromString(summary.SerializeToString())
            writer.write(event.SerializeToString())
    return path


def text_summary(tag: str, text: str) -> Any:
    """Indented, so that Markdown shows the user's values as they are."""
    summary = Summary()
    summary.value.add(
        tag=tag,
        metadata=text_metadata.create_summary_metadata(None, None),
        tensor=make_tensor_proto(textwrap.indent(text, "    ").encode(errors="replace")),
    )
    return summary


def findings_summary(findings: Sequence[Finding]) -> Any:
    blocks = [
        f"{f.headline}\n{textwrap.fill(f.evidence)}\n{textwrap.fill(f.advice)}" for f in findings
    ]
    return text_summary("diagnosis", "\n\n".join(blocks) or "No findings.")


def as_hparams(settings: Mapping[str, Any]) -> dict[str, bool | int | float | str]:
    """HParams takes neither null nor lists."""
    return {
        k: v if isinstance(v, bool | int | float | str) else str(v) for k, v in settings.items()
    }
