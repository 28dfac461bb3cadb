"""The pages, tables and figures that a command writes for its `-o`."""

from collections.abc import Sequence
from pathlib import Path

from normscope.errors import UserError
from normscope.files import replacing
from normscope.review.page_html import SIGNATURE

PAGES, FIGURES = ("html", "htm"), ("pdf", "svg", "png")


def kind_of(path: Path) -> str:
    return path.suffix.lower().removeprefix(".")


def check_output(path: Path, kinds: Sequence[str], overwrite: bool) -> None:
    """An earlier page is renewed. A table or a figure may have been edited since."""
    if kind_of(path) not in kinds:
        *others, last = (f".{kind}" for kind in kinds if kind != "htm")
        raise UserError(f"-o is {path}, but should end in {', '.join(others)} or {last}.")
    if not path.exists() or (path.is_file() and (overwrite or not path.stat().st_size)):
        return
    if path.is_file() and kind_of(path) in PAGES:
        with path.open("rb") as file:
            if SIGNATURE.encode() in file.read(500):
                return
    raise UserError(
        f"{path} exists and is not a report page. Choose another -o, or add --overwrite."
    )


def write_output(path: Path, content: bytes) -> None:
    try:
        with replacing(path) as scratch:
            scratch.write_bytes(content)
    except OSError as error:
        raise UserError(f"{path} cannot be written: {error.strerror}.") from None
