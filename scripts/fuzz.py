"""Fuzzes one of our own parsers, guided by coverage: any input must give a result or a UserError.

    .venv/bin/pip install atheris
    .venv/bin/python scripts/fuzz.py tables -max_total_time=600

Further arguments go to libFuzzer. A failing input is saved as crash-*, and is run again by giving
its name. An input's first byte chooses the reader, and the rest is the file.
"""

import base64
import logging
import os
import struct
import sys
import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

# Regular expressions and `float` run in C, where coverage cannot lead the fuzzer to these.
_WORDS = (
    *("nan", "inf", "Infinity", "1e999", "e308", "e-320", "9" * 400, "-0", "1,5", "1_0", "\xb2"),
    *(
        "null",
        "true",
        "[]",
        "{}",
        "[[",
        '""',
        "\\u0000",
        "\\ud800",
        "&a ",
        "*a",
        "<<: ",
        "? ",
        "!!",
    ),
    *("../", "/", "\\", "x" * 300, "Total", "image", "split", "data", "\r", "\t", "\0", "---\n"),
)


class Reader(NamedTuple):
    name: str  # Of the file.
    read: Callable[[Path], object]
    example: str | bytes  # A valid file, for the fuzzer to start from.


def readers() -> dict[str, list[Reader]]:
    from normscope.data.cached_rows import Filled
    from normscope.data.tables import read_table
    from normscope.families.columns.cells import Cells
    from normscope.families.columns.fitting import fitted_columns
    from normscope.families.depth.datasets import kitti_odometry, kitti_raw, prepared, tum
    from normscope.families.depth.datasets.cameras import Framing, camera_for
    from normscope.families.depth.datasets.numbers import read_calibration, read_rows
    from normscope.families.siamese.folders import read_run
    from normscope.families.taskonomy.datasets import buildings, paired
    from normscope.families.vqa import bottom_up
    from normscope.families.vqa.datasets import daquar, table

    def camera(path: Path) -> object:
        return camera_for(path, Framing((48, 64), (48, 64)), "")

    def columns(path: Path) -> object:
        cells = Cells.read(path, ["y"])
        return fitted_columns(cells, dict.fromkeys(cells.columns), np.arange(len(cells.lines)))

    matrix, pose = "50, 0, 31.5, 0, 52, 23.5, 0, 0, 1", "1 0 0 0.5 0 1 0 0 0 0 1 2e-1\n"
    row = '{"file_name": "a.png", "question": "Why?", "answer": 3, "split": "val"}'
    features = base64.b64encode(struct.pack("<4f", 1, 2, 3, 4)).decode()
    size = "image_width: 64\nimage_height: 48\nD: [0, 0, 0, 0, 0.1]\n"
    xml = f"<opencv_storage><K><data>{matrix}</data></K><width>64</width></opencv_storage>"
    return {
        "calibrations": [
            Reader("calib.txt", lambda p: read_calibration(p, P2=(3, 4)), f"# x\nP2: {pose}"),
            Reader("camera.yml", camera, f"%YAML:1.0\n{size}K: !!opencv-matrix\n data: [{matrix}]"),
            Reader(
                "camchain.yaml", camera, "cam0:\n camera_model: ds\n intrinsics: [0,.6,50,52,31,23]"
            ),
            Reader("orb.yaml", camera, "Camera.fx: 50\nCamera.fy: 52\nCamera.cx: 31\nCamera.cy:23"),
            Reader("camera.xml", camera, xml),
            Reader("camera.json", camera, f'{{"mtx": [{matrix}], "width": 64, "height": 48}}'),
            Reader(
                "cameras.txt", camera, "1 PINHOLE 64 48 50 52 32 24\n2 RADIAL 64 48 51 32 24 0 0"
            ),
            Reader("cameras.bin", camera, struct.pack("<QIIQQ4d", 1, 1, 1, 64, 48, 50, 52, 32, 24)),
        ],
        "poses": [
            Reader("00.txt", kitti_odometry.read_poses, f"0 {pose}1 {pose}"),
            Reader("groundtruth.txt", tum.read_poses, "# t\n1.5 0 0 1 0 0 0 1\n"),
            Reader("times.txt", lambda path: read_rows(path, 1), "0.0\n1.03e-01\n"),
            Reader(
                "point_0_view_0.json",
                buildings._read_point_info,
                '{"camera_location": [1, 2, 3], "camera_rotation_final": [1.5, 0, 0], '
                '"bounding_box_ranges": {"x": [0, 1], "y": [0, 1], "z": [0, 1]}, '
                '"nonfixated_points_in_view": [2]}',
            ),
        ],
        "lists": [
            Reader("rgb.txt", tum.read_stream, "# images\n1.5 rgb/1.png\n1.6 rgb/2.png\n"),
            Reader("a.txt", kitti_raw.read_frame_list, "2011_09_26 2011_09_26_drive_0002_sync 69"),
            Reader("snippets.txt", prepared.read_list, ". 0000000001\n"),
            Reader("train.txt", lambda path: paired.read_name_lists(path.parent), "a.png\nb\n"),
            Reader("class_labels.txt", lambda path: read_run(path, path.parent), "a b\nc d\n"),
            Reader("qa.format_triple", daquar.read_triples, "what is it ?\nbed, lamp\nimage3\n"),
        ],
        "tables": [
            Reader("a.csv", table.read_questions, 'A title\nimage;question;answer\na;"Why\n""?";3'),
            Reader("a.json", table.read_questions, f"[{row},\n{row}]"),
            Reader("a.jsonl", lambda path: read_table(path, ["answer"]), f"{row}\n{row}\n"),
            Reader("b.csv", columns, "name,x,y\na,1.5,2\nb,NA,3\nTotal,1.5,5\n"),
            Reader(
                "c.csv", lambda p: buildings._read_splits(p, str(p)), "id,train,val,test\na,1,0,0"
            ),
        ],
        "features": [
            Reader(
                "a.tsv",
                lambda p: list(bottom_up._convert([p], Filled(0, []))),
                f"7\t9\t9\t2\tAA\t{features}\n",
            )
        ],
    }


def seed_of(number: int, reader: Reader) -> bytes:
    example = reader.example
    return bytes([number]) + (example.encode() if isinstance(example, str) else example)


def read_input(choices: list[Reader], folder: Path, data: bytes) -> object:
    reader = choices[data[0] % len(choices)]
    # Most random bytes are no UTF-8, and would be refused before they reach the parser.
    is_text = data[0] < 128 and isinstance(reader.example, str)
    (folder / reader.name).write_bytes(data[1:].decode("latin-1").encode() if is_text else data[1:])
    return reader.read(folder / reader.name)


def main() -> None:
    import atheris

    with atheris.instrument_imports(include=["normscope"]):
        from normscope.errors import UserError

        known = readers()
    if len(sys.argv) < 2 or sys.argv[1] not in known:
        sys.exit(f"usage: fuzz.py {'|'.join(known)} [libFuzzer's arguments]")
    choices, options = known[sys.argv[1]], sys.argv[2:]
    logging.disable()
    warnings.simplefilter("error", RuntimeWarning)  # An overflow would give a wrong result.
    folder = Path(tempfile.mkdtemp(prefix="normscope-fuzz-"))
    os.environ["NORMSCOPE_CACHE"] = str(folder / "cache")
    (folder / "corpus").mkdir()
    for number, reader in enumerate(choices):
        (folder / "corpus" / str(number)).write_bytes(seed_of(number, reader))

    def test(data: bytes) -> None:
        with suppress(UserError):
            read_input(choices, folder, data or b"\0")

    words = ("".join(f"\\x{byte:02x}" for byte in word.encode("latin-1")) for word in _WORDS)
    (folder / "words").write_text("".join(f'"{word}"\n' for word in words))
    corpus = [str(folder / "corpus")] if all(o.startswith("-") for o in options) else []
    # The instrumented process grows by itself, so memory is limited by the single allocation.
    limits = ["-timeout=10", "-rss_limit_mb=8192", "-malloc_limit_mb=512"]
    atheris.Setup([sys.argv[0], *limits, f"-dict={folder}/words", *options, *corpus], test)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
