"""Reading text and JSON files however they were saved."""

import json
import logging
from pathlib import Path
from typing import Any

import chardet

from normscope.data import accounting
from normscope.errors import UserError

log = logging.getLogger(__name__)

LARGEST_TEXT_FILE = 8 * 10**9  # Bytes. It is read whole.
# Other code pages are left out, since a short Western table would often be taken for one of them.
_UNICODE = ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
_ENCODINGS = ["ascii", "utf-8-sig", *_UNICODE, "cp1252"]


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
    found = chardet.detect(
        data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1, compat_names=False
    )
    encoding = found["encoding"] or "utf-8"  # It names none if there are control characters.
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        raise UserError(
            f"{path} should be text in UTF-8, UTF-16 or Western Windows encoding. Save it as "
            "UTF-8 text, also if it is a workbook or compressed."
        ) from None
    if encoding == "cp1252" and not text.isascii():
        log.warning(
            "%s is not UTF-8, so it is read as Western Windows text. If it has letters of other "
            "languages, they are misread: save it as UTF-8.",
            path,
        )
    return text
