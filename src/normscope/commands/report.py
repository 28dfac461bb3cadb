"""`normscope report RUN_OR_SWEEP...`."""

import argparse
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from normscope.data.csv_output import for_spreadsheets
from normscope.errors import UserError
from normscope.files import replacing
from normscope.review.report import SIGNATURE, gather


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "normscope report", description="Compare runs on one page that opens offline."
    )
    parser.add_argument(
        "paths", nargs="+", type=Path, metavar="RUN_OR_SWEEP", help="or any folder of them"
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        action="append",
        metavar="FILE",
        help="the page as .html (report.html), or its table as .csv or .md; may be repeated",
    )
    parser.add_argument(
        "--over-seeds", action="store_true", help="export the table of means over seeds instead"
    )
    options = parser.parse_intermixed_args(arguments)
    outputs = [path.expanduser() for path in options.output or [Path("report.html")]]
    for path in outputs:
        _check_output(path)
    report = gather(options.paths)
    table = report.seeds if options.over_seeds else report.runs
    for path in outputs:
        if path.suffix.lower() == ".csv":
            _write(path, for_spreadsheets("".join(table.csv_lines())))
        elif path.suffix.lower() == ".md":
            _write(path, "".join(table.markdown_lines()).encode(errors="replace"))
        else:
            _write(path, report.html().encode(errors="replace"))
    counts = Counter(entry.status for entry in report.entries)
    print(", ".join(f"{count} {status}" for status, count in counts.items()) + ".")
    for entry in (entry for entry in report.entries if entry.note):
        print(f"{entry.label}: {entry.status}. {entry.note}")
    print(f"Wrote {', '.join(map(str, outputs))}")
    return 0


def _check_output(path: Path) -> None:
    """An earlier page is renewed. A table may have been edited since, so it never is."""
    if path.suffix.lower() not in (".html", ".htm", ".csv", ".md"):
        raise UserError(f"-o is {path}, but should end in .html, .csv or .md.")
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    if path.is_file() and path.suffix.lower().startswith(".htm"):
        with path.open("rb") as file:
            if SIGNATURE.encode() in file.read(500):
                return
    raise UserError(f"{path} exists and is not a report page. Remove it, or choose another -o.")


def _write(path: Path, content: bytes) -> None:
    try:
        with replacing(path) as scratch:
            scratch.write_bytes(content)
    except OSError as error:
        raise UserError(f"{path} cannot be written: {error.strerror}.") from None
