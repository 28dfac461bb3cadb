"""`normscope predict RUN FILE...`."""

import argparse
import csv
import itertools
import json
import os
from collections.abc import Sequence
from pathlib import Path

from normscope.commands.run_options import add_run_arguments, load_model
from normscope.errors import UserError
from normscope.files import local_path, require_new_folder
from normscope.inference.prediction_files import write_predictions
from normscope.inference.stored import origin
from normscope.loggers.console import Console
from normscope.runs.metrics import to_json
from normscope.serving.predictor import Fields, PredictionRequest

_SHOWN_ROWS, _SHOWN_COLUMNS = 20, 8


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    folder = options.output or _unused(Path("predictions"))
    require_new_folder(folder, "-o")
    request = PredictionRequest(
        options.inputs,
        options.question,
        _numbers_or_file(options.intrinsics),
        options.field_of_view,
        options.skip_bad_images,
        options.support,
        options.bit_depth,
        refine=not options.no_refine,
    )
    model = load_model(options)
    patterns = [pattern for given in options.end_points for pattern in given.split(",")]
    predictions = model.stream(request, patterns)
    source = origin(model.config, model.step)
    rows = write_predictions(folder, model.predictor, predictions, model.account, source)
    if options.json:
        print(json.dumps(to_json(rows), indent=1))
    else:
        _show(rows, folder, model.step)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "normscope predict",
        description="Apply a run's model to files. The run is left unchanged.",
        epilog='example: normscope predict RUN photo.jpg -q "What shape is this?"',
    )
    add_run_arguments(parser)
    add = parser.add_argument
    add(
        "inputs",
        nargs="+",
        type=local_path,
        metavar="FILE",
        help="images, folders, videos, tables, arrays or text files",
    )
    add("-o", "--output", type=local_path, metavar="DIR", help="a new folder (predictions)")
    add("-q", "--question", action="append", default=[], help="for VQA; may be repeated")
    add("--top", type=int, default=5, help="how many answers, classes or neighbours to rank (5)")
    add("--end-points", action="append", default=[], metavar="PATTERN", help="save these features")
    add("--intrinsics", metavar="FX,FY,CX,CY", help="for point clouds, in pixels; or a camera file")
    add("--field-of-view", type=float, metavar="DEGREES", help="or instead, across the width")
    add("--no-refine", action="store_true", help="for a video, keep the nets' depths and poses")
    add(
        "--support",
        type=local_path,
        metavar="DIR",
        help="for MAML: a subfolder of examples per class",
    )
    add("--bit-depth", type=int, metavar="BITS", help="in use in 16-bit images (the run's)")
    add(
        "--skip-bad-images",
        action="store_true",
        help="leave out missing and damaged images and videos",
    )
    add("--json", action="store_true", help="print every row as JSON")
    return parser


def _unused(path: Path) -> Path:
    numbered = (path.with_name(f"{path.name}-{number}") for number in itertools.count(2))
    return next(option for option in itertools.chain([path], numbered) if not option.exists())


def _numbers_or_file(text: str | None) -> list[float] | Path:
    if text and os.path.exists(local_path(text, "--intrinsics")):  # noqa: PTH110
        return Path(text).expanduser()
    try:
        return [float(word) for word in (text or "").strip("[]()").replace(",", " ").split()]
    except ValueError:
        raise UserError(
            f"--intrinsics is {text}, but should be fx,fy,cx,cy or a camera file."
        ) from None


def _show(rows: Sequence[Fields], folder: Path, step: int) -> None:
    console = Console()
    similarities = folder / "similarities.csv"
    if similarities.exists() and len(rows) > 1:
        with similarities.open(encoding="utf-8-sig", newline="") as file:
            nearest = [row for row in csv.DictReader(file) if row.pop("rank") == "1"]
        rows = [row | {"similarity": float(row["similarity"])} for row in nearest]
    used = (column for row in rows[:_SHOWN_ROWS] for column, cell in row.items() if cell != "")
    filled = [column for column in dict.fromkeys(used) if column != "files"]
    columns = [c for c in filled if "answer" not in rows[0] or not c[-1].isdigit()][:_SHOWN_COLUMNS]
    console.table([columns, *([row.get(c, "") for c in columns] for row in rows[:_SHOWN_ROWS])])
    count = f"{len(rows):,} prediction{'s' if len(rows) > 1 else ''}"
    console.say(f"Wrote {count} to {folder}, with the weights of step {step}.")
