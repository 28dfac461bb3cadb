"""Reading text and JSON files however they were saved."""

import codecs
import json
import logging
import math
import re
from pathlib import Path
from typing import Any

import charset_normalizer

from normscope.data import accounting
from normscope.errors import UserError

log = logging.getLogger(__name__)

LONGEST_LINE = 2**22
_MARKED = ["utf_16", "utf_32"]  # These are tried only after their byte-order mark.
_BINARY_FORMATS = {
    b"PK\x03\x04": "a zip file or an Excel workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x1f\x8b": "compressed with gzip",
}
# Cyrillic, Greek or Chinese looks like this when it is read as Western text.
_OTHER_SCRIPT = re.compile(r"\b[\u00c0-\u00ff]{3}\b|[\u00c0-\u00ff]{4}|[^\x00-\x7f\u00a0]{6}")


def read_text(path: Path, *, in_lines: bool = True) -> str:
    """Returns the text without a byte-order mark, and with every line end as `\\n`."""
    try:
        data = _bytes_in_lines(path) if in_lines else path.read_bytes()
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None
    accounting.use_files([path])
    for start, kind in _BINARY_FORMATS.items():
        if data.startswith(start):
            raise UserError(f"{path} is {kind}, but should be plain text. Save it as UTF-8 text.")
    # Fixed-width exports pad with NUL, and DOS ends a file with ^Z.
    text = _decode(path, data).replace("\ufeff", "").replace("\0", "").rstrip("\x1a")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path, in_lines=False))
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
    except (RecursionError, ValueError):
        raise UserError(f"{path} has JSON that is nested too deeply, or a huge number.") from None


def _bytes_in_lines(path: Path) -> bytes:
    """Stops at the first line that is too long, however large the file."""
    lines = []
    with path.open(encoding="latin-1", newline="") as file:  # One character for each byte.
        for line in iter(lambda: file.readline(LONGEST_LINE + 1), ""):
            lines.append(line)
            if len(line) > LONGEST_LINE:
                raise UserError(
                    f"{path}, line {len(lines)}: is longer than the limit of "
                    f"{LONGEST_LINE:,} bytes. It should be a text file with a row per line."
                )
    return "".join(lines).encode("latin-1")


def _decode(path: Path, data: bytes) -> str:
    """A file without a byte-order mark is UTF-16 if it is full of zeros, or else UTF-8 if valid."""
    is_wide = data[:200].count(0) > len(data[:200]) / 4
    encodings = ["utf_16_le", "utf_16_be"] if is_wide else ["utf_8", "cp1252"]
    # A table of names or numbers looks like no language, so readings are not judged by that.
    readings = charset_normalizer.from_bytes(
        data, cp_isolation=[*_MARKED, *encodings], threshold=math.inf, preemptive_behaviour=False
    )
    for reading in readings:
        if reading.bom or "utf_8" in reading.could_be_from_charset:
            return str(reading)
    if is_wide and readings:  # In the wrong byte order, no digit or line end survives.
        return max(map(str, readings), key=lambda text: len(text.encode("ascii", "ignore")))
    if is_wide or data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise UserError(f"{path} looks like UTF-16, but is not valid. Save the file as UTF-8.")
    return _western_text(path, data, readings.best())


def _western_text(path: Path, data: bytes, reading: object | None) -> str:
    """With a warning, since other code pages look alike. Those that plainly differ are refused."""
    as_utf8 = data.decode(errors="surrogateescape")
    stray = re.search("[\udc80-\udcff]", as_utf8)
    line = len((as_utf8[: stray.start() if stray else 0].encode() + b".").splitlines())
    is_partly_utf8 = not data.decode(errors="ignore").isascii()
    if reading is None or is_partly_utf8 or _OTHER_SCRIPT.search(str(reading)):
        raise UserError(f"{path}, line {line}: not valid UTF-8. Save the file as UTF-8.")
    log.warning(
        "%s is not UTF-8, so it is read as Western Windows text. If line %d should not read %r, "
        "save the file as UTF-8.",
        *(path, line, re.split(r"\r\n?|\n", str(reading))[line - 1].strip()[:80]),
    )
    return str(reading)
