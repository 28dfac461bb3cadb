"""Keeps what XLA has compiled of the CPU's fused ops, for later runs and sweep jobs.

An entry's name has a hash of its computation, so no edit can make one stale. But XLA fails on a
damaged one. So it works in a private folder, filled from an archive whose members have checksums.
"""

import os
import platform
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from normscope.config.schema import Config
from normscope.data.cache import digest
from normscope.files import cache_dir, replacing
from normscope.runs.provenance import versions

_FLAGS = "TF_XLA_FLAGS"
_MOST_ENTRIES = 400  # A run has a few dozen. An archive with more than this is begun anew.
_CPU_INFO = Path("/proc/cpuinfo")


@contextmanager
def compile_cache(config: Config) -> Iterator[None]:
    """To be entered before TensorFlow loads. It stores the new entries on leaving."""
    if config.hardware.xla or not _CPU_INFO.exists() or not _can_set_flags():
        yield
        return
    archive = cache_dir() / "compiled" / f"{_key(config)}.zip"
    with tempfile.TemporaryDirectory(prefix="normscope-compiled-") as folder:
        known = _unpack(archive, Path(folder))
        os.environ[_FLAGS] = (
            f'--tf_xla_persistent_cache_directory="{folder}" '
            "--tf_xla_persistent_cache_device_types=CPU,XLA_CPU_JIT"
        )
        try:
            yield
            _pack(Path(folder), archive, known)
        finally:
            del os.environ[_FLAGS]


def _can_set_flags() -> bool:
    """TensorFlow reads them once, and a user's own come first. A flag cannot hold every path."""
    if "tensorflow" in sys.modules or _FLAGS in os.environ:
        return False
    return not any(character in tempfile.gettempdir() for character in '"\\')


def _key(config: Config) -> str:
    """What shapes the machine code beside the computation. The model only keeps archives small."""
    lines = _CPU_INFO.read_text().splitlines()
    cpu = {line for line in lines if line.startswith(("model", "flags", "Features", "CPU part"))}
    machine = [platform.machine(), sorted(cpu), os.environ.get("XLA_FLAGS"), os.getuid()]
    return digest(machine, versions(), config.hardware.model_dump(), config.choices["model"])


def _unpack(archive: Path, folder: Path) -> set[str]:
    """Returns the entries' names. They are machine code, so only the user's own file is read."""
    try:
        with archive.open("rb") as file, zipfile.ZipFile(file) as packed:
            names = packed.namelist()
            if os.fstat(file.fileno()).st_uid != os.getuid() or len(names) > _MOST_ENTRIES:
                return set()
            packed.extractall(folder)
            return set(names)
    except (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error):
        for entry in folder.iterdir():
            entry.unlink()
        return set()


def _pack(folder: Path, archive: Path, known: set[str]) -> None:
    entries = sorted(folder.glob("*.pb"))
    if {entry.name for entry in entries} <= known:
        return
    with (
        suppress(OSError),  # Keeping them only saves time.
        replacing(archive) as scratch,
        zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as packed,
    ):
        for entry in entries:
            packed.write(entry, entry.name)
