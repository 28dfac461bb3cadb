"""Reading text and JSON files however they were saved."""

import json
import logging
import math
import re
from pathlib import Path
from typing import Any

import charset_normalizer

from normscope.data import limits
from normscope.errors import UserError

log = logging.getLogger(__name__)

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
    # A table of names or numbers looks like no language, so no reading is refused for that.
    is_wide = data[:200].count(0) > len(data[:200]) / 4
    unmarked = ["utf_16_le", "utf_16_be"] if is_wide else ["utf_8", "cp1252"]
    readings = charset_normalizer.from_bytes(
        data, cp_isolation=_MARKED + unmarked, threshold=math.inf, preemptive_behaviour=False
    )
    unicode = [r for r in readings if r.bom or "utf_8" in r.could_be_from_charset]
    best = unicode[0] if unicode else readings.best()
    if best is not None and (unicode or is_wide):
        return str(best)
    as_utf8 = data.decode(errors="surrogateescape")
    stray = re.search("[\udc80-\udcff]", as_utf8)
    line = len((as_utf8[: stray.start() if stray else 0].encode() + b".").splitlines())
    is_partly_utf8 = not data.decode(errors="ignore").isascii()
    if best is None or is_partly_utf8 or _OTHER_SCRIPT.search(str(best)):
        raise UserError(f"{path}, line {line}: not valid UTF-8. Save the file as UTF-8.")
    log.warning(
        "%s is not UTF-8, so it is read as Western Windows text. If line %d should not read %r, "
        "save the file as UTF-8.",
        *(path, line, re.split(r"\r\n?|\n", str(best))[line - 1].strip()[:80]),
    )
    return str(best)
