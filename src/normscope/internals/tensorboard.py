"""TensorBoard's private interface."""

import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader


def read_records(path: Path) -> Iterator[bytes]:
    """An event file's records, up to the first that a crash tore."""
    return RawEventFileLoader(str(path)).Load()


def keep_from_importing_tensorflow() -> None:
    """TensorBoard uses TensorFlow's file readers if it can import them, which takes seconds."""
    sys.modules.setdefault("tensorboard.compat.notf", ModuleType("notf"))
