"""Reading back the `.wandb` files that the client keeps for each launch."""

import json
import struct
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

# The file is a LevelDB log: blocks of chunks, each with a checksum, a length and a kind.
_BLOCK_SIZE = 32768
_FILE_HEADER_SIZE = 7
_CHUNK_HEADER = struct.Struct("<IHB")
_ENDS_RECORD = (1, 4)  # A whole record, or the last part of one.


def read_records(folder: Path) -> Iterator[Any]:
    """The records of every launch under a run's `wandb/` folder, oldest first."""
    record_type = import_module("wandb.proto.wandb_internal_pb2").Record
    launches = [path for path in folder.glob("*run-*/*.wandb") if not path.parent.is_symlink()]
    for path in sorted(launches, key=lambda path: path.parent.name.removeprefix("offline-")):
        yield from map(record_type.FromString, _payloads(path.read_bytes()))


def items_of(items: Any) -> dict[str, Any]:
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def logged_scalars(folder: Path) -> dict[int, dict[str, float]]:
    """The scalars by training step, the last write counting."""
    history: dict[int, dict[str, float]] = {}
    for record in read_records(folder):
        # Histograms, pictures and tables are the items with nested keys.
        row = items_of(item for item in record.history.item if len(item.nested_key) < 2)
        if "step" in row:
            history.setdefault(row.pop("step"), {}).update(
                (tag, value)
                for tag, value in row.items()
                if isinstance(value, int | float) and tag[0] != "_"
            )
    return history


def _payloads(data: bytes) -> Iterator[bytes]:
    position, parts = _FILE_HEADER_SIZE, []
    while position + _CHUNK_HEADER.size <= len(data):
        room = -position % _BLOCK_SIZE
        if 0 < room < _CHUNK_HEADER.size:
            position += room
            continue
        _, length, kind = _CHUNK_HEADER.unpack_from(data, position)
        start = position + _CHUNK_HEADER.size
        position = start + length
        if position > len(data):
            return  # A crash tore the last chunk.
        parts.append(data[start:position])
        if kind in _ENDS_RECORD:
            yield b"".join(parts)
            parts = []
