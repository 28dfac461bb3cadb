"""Unpacking zip files from any system, within limits."""

import logging
import shutil
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

from normscope.data.cache import cached_folder, require_room
from normscope.data.fingerprints import content_digest
from normscope.errors import UserError

log = logging.getLogger(__name__)

MOST_UNPACKED_BYTES = 200 * 10**9  # The bottom-up features come to about 50 GB.
MOST_ARCHIVED_FILES = 5_000_000
HIGHEST_COMPRESSION = 200  # Of an archive that unpacks to over 1 GB.
_UTF8_FLAG = 0x800
_DAMAGE = (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, NotImplementedError)


def unpacked(path: Path) -> Path:
    """The folder in the cache that holds the archive's files."""

    def unpack(folder: Path) -> None:
        require_room(folder, sum(member.file_size for member in archive.infolist()))
        log.info("Unpacking %s, once.", path)
        for member in archive.infolist():
            target = folder.joinpath(*_name_parts(member))
            if not member.filename.endswith(("/", "\\")) and target != folder:
                target.parent.mkdir(parents=True, exist_ok=True)
                with archive.open(member) as source, target.open("wb") as file:
                    shutil.copyfileobj(source, file)

    try:
        with zipfile.ZipFile(path) as archive:
            require_within_limits(archive, path)
            return cached_folder(Path("archives", content_digest([path])), unpack)
    except (*_DAMAGE, OSError) as error:
        raise UserError(f"{path} should be a folder or a whole zip file: {error}.") from None


def require_within_limits(archive: zipfile.ZipFile, path: Path) -> None:
    """By the sizes that the archive declares, past which `zipfile` reads nothing."""
    members = archive.infolist()
    size = sum(member.file_size for member in members)
    most = min(MOST_UNPACKED_BYTES, max(10**9, HIGHEST_COMPRESSION * path.stat().st_size))
    if size > most or len(members) > MOST_ARCHIVED_FILES:
        raise UserError(
            f"{path} unpacks to {size / 1e9:,.1f} GB in {len(members):,} files, but the limit for "
            f"a zip of its size is {most / 1e9:,.1f} GB in {MOST_ARCHIVED_FILES:,} files. "
            "If you trust it, unpack it yourself."
        )


def _name_parts(member: zipfile.ZipInfo) -> list[str]:
    """Without any part that would lead out of the folder."""
    name = member.filename
    if not member.flag_bits & _UTF8_FLAG:  # macOS writes UTF-8 without saying so.
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return [part for part in name.replace("\\", "/").split("/") if part not in ("", ".", "..")]
