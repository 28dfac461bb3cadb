"""Dividing questions into splits, with all the questions about an image in one."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from normscope.data import accounting
from normscope.data.example_keys import ExampleKeys, mixed, text_keys
from normscope.data.holdout import held_out
from normscope.data.image_keys import image_keys
from normscope.data.split_record import recorded
from normscope.data.splitter import SPLITS, SplitOptions, divide
from normscope.families.columns.cells import Cells
from normscope.families.columns.roles import Roles
from normscope.families.vqa.questions import Question, plain
from normscope.interface import Array

log = logging.getLogger(__name__)

Questions = Mapping[str, Sequence[Question]]  # By split.


def split_questions(
    given: Questions,
    find_image: Callable[[str], Path],
    cells: Cells,
    roles: Roles,
    options: SplitOptions,
    by_question: bool,
) -> Questions:
    """For a user's table. `by_question` lets given splits and validation share images."""
    questions = sorted((q for split in given.values() for q in split), key=lambda q: q.row)
    names = sorted({q.image for q in questions})
    key_of = dict(zip(names, image_keys(list(map(find_image, names))), strict=True))
    images = np.array([key_of[q.image] for q in questions], np.uint64)
    texts = text_keys(plain(q.text) for q in questions)
    keys = ExampleKeys(
        "questions",
        lambda row: f"{cells.path}, line {cells.lines[row]}",
        images,
        "image",
        details=texts,
        **roles.split_keys(cells, images),
    )
    splits = _rows(given)
    if by_question and not options.plain_split and "test" not in splits:
        splits = divide(keys, splits, replace(options, validation_fraction=0))
        options = replace(options, test_fraction=0, folds=None, fold=None)
    if by_question:
        keys = replace(keys, content=mixed(images, "asked") + texts, content_name="image and text")
        keys = keys if "test" in given else replace(keys, groups=None)
    if options.plain_split:
        splits = _rows(plain_splits(given, *options.fractions, by_question))
    else:
        splits = divide(keys, splits, options)
    found = {
        name: [questions[row] for row in rows] for name, rows in recorded(keys, splits).items()
    }
    unused = sorted(set(names) - {q.image for split in found.values() for q in split})
    accounting.leave_out("files", "whose questions are left out", map(find_image, unused))
    return found


def plain_splits(
    given: Questions, validation: float, test: float, by_question: bool
) -> dict[str, Sequence[Question]]:
    """For a public benchmark. Missing splits are taken from `train`, by the images' names."""
    splits = {name: given.get(name, ()) for name in SPLITS}

    def carve(name: str, fraction: float, group: Callable[[Question], str]) -> None:
        if splits[name] or not fraction:
            return
        chosen = held_out(map(group, splits["train"]), fraction, name)
        splits[name] = [q for q in splits["train"] if group(q) in chosen]
        splits["train"] = [q for q in splits["train"] if group(q) not in chosen]
        if name == "test" and chosen:
            log.info(
                "The data has no test split, so %d of its images form one (data.test_fraction=%s).",
                len(chosen),
                fraction,
            )

    def group_of(q: Question) -> str:
        return (q.paraphrases or f"{q.image}/{q.text}") if by_question else q.image

    carve("test", test, lambda q: q.image)
    carve("validation", validation, group_of)
    return {name: questions for name, questions in splits.items() if questions}


def _rows(splits: Questions) -> dict[str, Array]:
    return {name: np.array([q.row for q in questions]) for name, questions in splits.items()}
