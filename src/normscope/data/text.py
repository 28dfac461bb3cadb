"""Reading text and JSON files however they were saved."""

import json
import logging
import math
from pathlib import Path
from typing import Any

import charset_normalizer

from normscope.data import accounting
from normscope.errors import UserError

log = logging.getLogger(__name__)

LARGEST_TEXT_FILE = 8 * 10**9  # Bytes. It is read whole.


def read_text(path: Path) -> str:
    """Returns the text without a byte-order mark, and with every line end as `\\n`."""
    try:
        size = path.stat().st_size
        if size > LARGEST_TEXT_FILE:
            raise UserError(
                f"{path} has {size / 1e9:,.1f} GB, but the limit for a text file is "
                f"{LARGEST_TEXT_FILE / 1e9:.0f} GB."
            )
        data = path.read_bytes()
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None
    accounting.use_files([path])
    # Fixed-width exports pad with NUL, and DOS ends a file with ^Z.
    text = _decode(path, data).replace("\ufeff", "").replace("\0", "").rstrip("\x1a")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
    except (RecursionError, ValueError):
        raise UserError(f"{path} has JSON that is nested too deeply, or a huge number.") from None


def _decode(path: Path, data: bytes) -> str:
    # A table of names or numbers looks like no language, and is misread if it is judged as one.
    # With a sample of one character, the first encoding in which all bytes are valid is taken.
    reading = charset_normalizer.from_bytes(
        data,
        cp_isolation=["utf_32", "utf_16", "utf_8", "cp1252"],  # The first two need their mark.
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        preemptive_behaviour=False,
    ).best()
    if reading is None or "\0" in str(reading)[:4]:  # As UTF-16 without its mark would begin.
        raise UserError(
            f"{path} should be text in UTF-8, in UTF-16 with a byte-order mark, or in Western "
            "Windows encoding. Save it as UTF-8 text, also if it is a workbook or compressed."
        )
    if reading.encoding == "cp1252":
        log.warning(
            "%s is not UTF-8, so it is read as Western Windows text. If it has letters of other "
            "languages, they are misread: save it as UTF-8.",
            path,
        )
    return str(reading)
