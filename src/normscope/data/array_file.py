"""Reading the arrays of an .npz or .npy file one at a time. Nothing is unpickled."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from normscope.data import accounting
from normscope.errors import UserError
from normscope.interface import Array

_DAMAGE = (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


class Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class ArrayFile(Mapping[str, Array]):
    """An array is read whenever it is asked for. An .npy file has one, called `x`.

    `wanted` says what the file should be, for a message.
    """

    def __init__(self, path: Path, wanted: str) -> None:
        accounting.use_files([path])
        self._path = path
        self._members: dict[str, str | None] = {"x": None}  # By array, its file in the archive.
        try:
            with path.open("rb") as file:
                start = file.read(len(np.lib.format.MAGIC_PREFIX))
            if start != np.lib.format.MAGIC_PREFIX:
                with zipfile.ZipFile(path) as archive:
                    self._members = {name.removesuffix(".npy"): name for name in archive.namelist()}
        except _DAMAGE as error:
            is_no_archive = isinstance(error, zipfile.BadZipFile)
            reason = "it is no NumPy file, or is cut short" if is_no_archive else error
            raise UserError(f"{path} should be {wanted}, but cannot be read: {reason}.") from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def __contains__(self, name: object) -> bool:
        return name in self._members

    def __getitem__(self, name: str) -> Array:
        if self.header(name).dtype.hasobject:
            raise UserError(
                f"{name} in {self._path} holds Python objects, which are not read. Save texts with "
                "astype(str) and numbers with astype(float), and pad rows to one length."
            )
        with self._opened(name) as file:
            return np.asarray(np.lib.format.read_array(file, allow_pickle=False))

    def header(self, name: str) -> Header:
        """Without reading the values."""
        with self._opened(name) as file:
            is_first_version = np.lib.format.read_magic(file) == (1, 0)
            read = np.lib.format.read_array_header_1_0
            shape, _, dtype = (read if is_first_version else np.lib.format.read_array_header_2_0)(
                file
            )
        return Header(shape, dtype)

    def with_rows_of(self, shape: Sequence[int]) -> list[str]:
        """The names of the arrays that can be read, and whose rows have that shape."""
        names = []
        for name in self:
            with suppress(UserError):
                found, dtype = self.header(name)
                if found and list(found[1:] or [1]) == list(shape or [1]) and not dtype.hasobject:
                    names.append(name)
        return names

    @contextmanager
    def _opened(self, name: str) -> Iterator[IO[bytes]]:
        member = self._members[name]
        try:
            if member is None:
                with self._path.open("rb") as file:
                    yield file
            else:
                with zipfile.ZipFile(self._path) as archive, archive.open(member) as packed:
                    yield packed
        except _DAMAGE as error:
            raise UserError(f"{name} in {self._path} cannot be read: {error}.") from None


def header_of(arrays: Mapping[str, Array], name: str) -> Header:
    if isinstance(arrays, ArrayFile):
        return arrays.header(name)
    return Header(arrays[name].shape, arrays[name].dtype)
