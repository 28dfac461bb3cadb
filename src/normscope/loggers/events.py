"""TensorBoard's event files, and the summaries that hold text. This loads no TensorFlow."""

import os
import socket
import struct
import textwrap
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import google_crc32c
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.text import metadata as text_metadata
from tensorboard.util.tensor_util import make_tensor_proto

from normscope.files import append_bytes
from normscope.internals.tensorboard import read_records
from normscope.loggers.repair_text import verdict_ending
from normscope.runs.directory import RunDirectory
from normscope.runs.findings import Finding
from normscope.runs.repairs import stored_repair

_FRAMING_BYTES = 16  # A record's length, and the checksums of that and of its content.
_MOST_UNWRITTEN_BYTES = 2**24


class EventFile:
    """A new file in `folder`. TensorBoard reads a folder's files in the order of their names."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        name = f"events.out.tfevents.{int(time.time())}.{len(event_files(folder)):04d}"
        self.path = folder / f"{name}.{socket.gethostname()}.{os.getpid()}"
        self._unwritten = b""
        self.write(0, file_version="brain.Event:2")

    def write(self, step: int, **content: Any) -> None:
        """An event that finds the disk full is written with the next one."""
        if len(self._unwritten) < _MOST_UNWRITTEN_BYTES:
            self._unwritten += _record(Event(wall_time=time.time(), step=step, **content))
        self.flush()

    def flush(self) -> None:
        append_bytes(self.path, self._unwritten)
        self._unwritten = b""


def event_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("events.out.tfevents.*"))


def drop_steps_after(path: Path, last_step: int) -> set[int]:
    """Removes the steps that will be redone, since TensorBoard's readers purge unreliably.

    Returns the steps that keep a summary. Only what follows the first such step is written again.
    """
    steps, end, is_cut = set(), 0, False
    later = []  # Events to keep that come after one to drop. There are few, if any.
    for record in read_records(path):
        event = Event.FromString(record)
        is_content = event.HasField("summary") or event.HasField("graph_def")
        if is_content and not (last_step and event.step <= last_step):
            is_cut = True
            continue
        if event.HasField("summary"):
            steps.add(event.step)
        if is_cut:
            later.append(event)
        else:
            end += len(record) + _FRAMING_BYTES
    with path.open("rb+") as file:
        file.truncate(end)
        file.seek(end)
        file.writelines(map(_record, later))
    return steps


def hparams_summary(summary: Any) -> Any:
    """The HParams plugin makes TensorFlow's own kind of Summary, if it finds TensorFlow."""
    return Summary.FromString(summary.SerializeToString())


def text_summary(tag: str, text: str) -> Any:
    """Indented, so that Markdown shows the user's values as they are."""
    summary = Summary()
    summary.value.add(
        tag=tag,
        metadata=text_metadata.create_summary_metadata(None, None),
        tensor=make_tensor_proto(textwrap.indent(text, "    ").encode(errors="replace")),
    )
    return summary


def findings_summary(run: RunDirectory, findings: Sequence[Finding]) -> Any:
    blocks = [
        "\n".join(
            [f.headline, textwrap.fill(f.evidence), *_examples_of(f), textwrap.fill(f.advice)]
        )
        for f in findings
    ]
    verdict = f"Verdict: {findings[0].cause_in_words}." if findings else "No findings."
    ending = "\n".join(verdict_ending(run, findings, stored_repair(run)))
    return text_summary("diagnosis", "\n\n".join(filter(None, [verdict, *blocks, ending])))


def _examples_of(finding: Finding) -> list[str]:
    return [f"  {example.in_words}" for example in finding.examples]


def as_hparams(settings: Mapping[str, Any]) -> dict[str, bool | int | float | str]:
    """HParams takes neither null nor lists."""
    return {
        k: v if isinstance(v, bool | int | float | str) else str(v) for k, v in settings.items()
    }


def _record(event: Any) -> bytes:
    """In the TFRecord format. TensorBoard's own writer takes a second per megabyte to checksum."""

    def with_checksum(data: bytes) -> bytes:
        crc = google_crc32c.value(data)
        return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)

    content = event.SerializeToString()
    return with_checksum(struct.pack("<Q", len(content))) + with_checksum(content)
