"""The user's own questions: a table with `image`, `question`, `answer` and optionally `split`."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from normscope.data import accounting
from normscope.data.fingerprints import is_file
from normscope.data.folders import finder
from normscope.data.formats import IMAGE_SUFFIXES
from normscope.data.holdout import SPLIT_WORDS
from normscope.data.splitter import SplitOptions
from normscope.data.tables import Row, Table, read_columns, rows_in
from normscope.errors import UserError
from normscope.families.columns.cells import Cells
from normscope.families.columns.roles import AUTO, roles_of, without_choices
from normscope.families.columns.settings import Entry
from normscope.families.columns.texts import Texts
from normscope.families.vqa.questions import Question
from normscope.families.vqa.source import VqaData
from normscope.families.vqa.splits import split_questions

_COLUMNS = ("image", "question", "answer")
# As in Hugging Face's image folders, SLAKE, VQA-RAD, PMC-VQA and others. The first found counts.
OTHER_NAMES = {
    "image": (
        *("file_name", "image_path", "img_path", "image_file_name", "image_file", "image_name"),
        *("img_name", "figure_path", "filename", "img", "file", "path", "image_id", "img_id"),
        *("images", "file_names", "image_paths", "filenames", "imgs", "files", "image_ids"),
    ),
    "question": ("question_text", "query", "sent", "questions", "queries"),
    "answer": ("multiple_choice_answer", "answer_text", "answer_str", "gt_answer", "answers"),
}


def load(
    root: str, group: str | None = AUTO, order_by: str | None = AUTO, **options: Any
) -> VqaData:
    path = Path(root)
    if path.is_dir():
        raise UserError(f"data.root is the folder {path}, but should be the table file itself.")
    table = read_columns(path, _COLUMNS, OTHER_NAMES, plain=options.get("plain_columns", False))
    questions, cells = _questions_in(path, table), Cells.of_table(path, table)
    find = finder(path.parent)

    def find_image(name: str) -> Path:
        image = image_named(name, find)
        if os.path.isdir(image.parent):  # noqa: PTH112 - Path.is_dir raises on a very long name.
            accounting.look_through(image.parent, is_owned=False)
        return image

    split_options = SplitOptions.taken_from(options)
    by_question = options["validation_by"] == "question"
    if split_options.plain_split:
        group, order_by = without_choices(group, order_by)
    if group == AUTO and by_question and "test" in questions:
        group = None  # Splits that may share images may share patients.
    asked = sorted((q for split in questions.values() for q in split), key=lambda q: q.row)
    further = replace(cells, columns=cells.columns | {"image": Texts.of([q.image for q in asked])})
    columns = (options.get("columns") or {}).items()
    roles = roles_of(
        further,
        group,
        order_by,
        targets=["answer"],
        inputs=[Entry.of(cells, name, entry).source for name, entry in columns],
        may_be_group=partial(_joins_images, further),
    )
    splits = split_questions(questions, find_image, further, roles, split_options, by_question)
    used = cells if columns else None
    groups = roles.group_texts(further)
    return VqaData(splits, find_image, cells=used, groups=groups, validation_fraction=0, **options)


def image_named(name: str, find: Callable[[str], Path]) -> Path:
    """`name` may be an id, without the file's extension."""
    image = find(name)
    if is_file(image):
        return image
    return next(filter(is_file, (find(name + end) for end in IMAGE_SUFFIXES)), image)


def read_questions(path: Path) -> dict[str, list[Question]]:
    return _questions_in(path, read_columns(path, _COLUMNS, OTHER_NAMES))


def _questions_in(path: Path, table: Table) -> dict[str, list[Question]]:
    rows = rows_in(path, table, _COLUMNS, ("split",))
    has_splits = any(row.cells["split"] for row in rows)
    given = defaultdict(list)
    for number, row in enumerate(rows):
        question = Question(
            _image_name(row), row.cells["question"], (row.cells["answer"],), number, row=number
        )
        given[_split_of(path, row) if has_splits else "train"].append(question)
    return dict(given)


def _image_name(row: Row) -> str:
    return os.path.normpath(unicodedata.normalize("NFC", row.cells["image"].replace("\\", "/")))


def _joins_images(cells: Cells, name: str) -> bool:
    """Whether each image has one value, which others share, as with a patient."""
    images, values = cells["image"].tolist(), cells[name].tolist()
    return name != "question" and len(set(values)) < len(set(images)) == len(
        set(zip(images, values, strict=True))
    )


def _split_of(path: Path, row: Row) -> str:
    name = row.cells["split"].lower()
    if name not in SPLIT_WORDS:
        raise UserError(
            f"{path}, line {row.line}: split is {row.cells['split']!r}, but should be train, "
            "validation or test."
        )
    return SPLIT_WORDS[name]
