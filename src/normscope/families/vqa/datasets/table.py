"""The user's own questions: a table with `image`, `question`, `answer` and optionally `split`."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from normscope.data import accounting
from normscope.data.fingerprints import is_file
from normscope.data.folders import finder
from normscope.data.formats import IMAGE_SUFFIXES
from normscope.data.holdout import SPLIT_WORDS
from normscope.data.tables import Row, read_table
from normscope.errors import UserError
from normscope.families.columns.cells import Cells
from normscope.families.vqa.questions import Question
from normscope.families.vqa.source import VqaData

_COLUMNS = ("image", "question", "answer")
# As in Hugging Face's image folders, SLAKE, VQA-RAD, PMC-VQA and others. The first found counts.
OTHER_NAMES = {
    "image": (
        *("file_name", "image_path", "img_path", "image_file_name", "image_file", "image_name"),
        *("img_name", "figure_path", "filename", "img", "file", "path", "image_id", "img_id"),
    ),
    "question": ("question_text", "query", "sent"),
    "answer": ("multiple_choice_answer", "answer_text", "answer_str", "gt_answer", "answers"),
}


def load(root: str, **options: Any) -> VqaData:
    path = Path(root)
    if path.is_dir():
        raise UserError(f"data.root is the folder {path}, but should be the table file itself.")
    questions = read_questions(path)
    cells = Cells.read(path, _COLUMNS, OTHER_NAMES) if options.get("columns") else None
    find = finder(path.parent)

    def find_image(name: str) -> Path:
        image = image_named(name, find)
        if os.path.isdir(image.parent):  # noqa: PTH112 - Path.is_dir raises on a very long name.
            accounting.look_through(image.parent, is_owned=False)
        return image

    return VqaData(questions, find_image, cells=cells, **options)


def image_named(name: str, find: Callable[[str], Path]) -> Path:
    """`name` may be an id, without the file's extension."""
    image = find(name)
    if is_file(image):
        return image
    return next(filter(is_file, (find(name + end) for end in IMAGE_SUFFIXES)), image)


def read_questions(path: Path) -> dict[str, list[Question]]:
    rows = read_table(path, _COLUMNS, ("split",), OTHER_NAMES)
    has_splits = any(row.cells["split"] for row in rows)
    given = defaultdict(list)
    for number, row in enumerate(rows):
        image = os.path.normpath(
            unicodedata.normalize("NFC", row.cells["image"].replace("\\", "/"))
        )
        question = Question(
            image, row.cells["question"], (row.cells["answer"],), number, row=number
        )
        given[_split_of(path, row) if has_splits else "train"].append(question)
    return dict(given)


def _split_of(path: Path, row: Row) -> str:
    name = row.cells["split"].lower()
    if name not in SPLIT_WORDS:
        raise UserError(
            f"{path}, line {row.line}: split is {row.cells['split']!r}, but should be train, "
            "validation or test."
        )
    return SPLIT_WORDS[name]
