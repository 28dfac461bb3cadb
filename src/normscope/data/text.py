"""Reading text and JSON files however they were saved."""

import codecs
import json
import logging
import re
from pathlib import Path
from typing import Any

from normscope.data import limits
from normscope.errors import UserError

log = logging.getLogger(__name__)

# UTF-32 comes first, because its little-endian mark starts like UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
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
        while line := file.readline(limits.LONGEST_LINE + 1):
            lines.append(line)
            if len(line) > limits.LONGEST_LINE:
                raise UserError(
                    f"{path}, line {len(lines)}: is longer than the limit of "
                    f"{limits.LONGEST_LINE:,} bytes. It should be a text file with a row per line."
                )
    return "".join(lines).encode("latin-1")


def _decode(path: Path, data: bytes) -> str:
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8")
    head = data[:200]
    if encoding == "utf-8" and head.count(0) > len(head) / 4:  # UTF-16 without a mark.
        encoding = "utf-16-be" if head[::2].count(0) > head[1::2].count(0) else "utf-16-le"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = len((data[: error.start] + b".").splitlines())
    if encoding == "utf-8" and data.decode("utf-8", "ignore").isascii():
        text = data.decode("cp1252", "replace")
        if "\ufffd" not in text and not _OTHER_SCRIPT.search(text):
            example = re.split(r"\r\n?|\n", text)[line - 1].strip()[:80]
            log.warning(
                "%s is not UTF-8, so it is read as Western Windows text. If line %d should not "
                "read %r, save the file as UTF-8.",
                *(path, line, example),
            )
            return text
    raise UserError(f"{path}, line {line}: not valid {encoding.upper()}. Save the file as UTF-8.")
