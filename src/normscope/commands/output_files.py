"""The pages, tables and figures that a command writes for its `-o`."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

from normscope.errors import UserError
from normscope.files import local_path, replacing
from normscope.review.page_html import SIGNATURE
from normscope.review.tables import Table

PAGES, FIGURES = ("html", "htm"), ("pdf", "svg", "png")


def add_output_options(parser: argparse.ArgumentParser, kinds: str) -> None:
    """`kinds` says what the command writes, for its help."""
    add, text = parser.add_argument, f"{kinds}; may be repeated"
    add("-o", "--output", type=local_path, action="append", default=[], metavar="FILE", help=text)
    add("--overwrite", action="store_true", help="replace files that exist")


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


def table_bytes(table: Table, kind: str) -> bytes:
    return table.text(kind).encode(errors="replace")


def write_outputs(paths: Sequence[Path], content: Callable[[str], bytes]) -> None:
    """`content` takes a kind. All is drawn first, so that a refusal leaves no files behind."""
    for path, drawn in {path: content(kind_of(path)) for path in paths}.items():
        try:
            with replacing(path) as scratch:
                scratch.write_bytes(drawn)
        except OSError as error:
            raise UserError(f"{path} cannot be written: {error.strerror}.") from None
