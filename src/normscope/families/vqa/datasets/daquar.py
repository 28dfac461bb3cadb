"""DAQUAR (Malinowski and Fritz 2014): human questions on NYU Depth v2's indoor photos."""

import re
from pathlib import Path
from typing import Any

from normscope.data.text import read_text
from normscope.errors import UserError
from normscope.families.vqa.answer_words import SET_SEPARATOR
from normscope.families.vqa.datasets.layout import images_in, require
from normscope.families.vqa.questions import Question
from normscope.families.vqa.source import VqaData


def load(root: str, **options: Any) -> VqaData:
    given = {
        split: read_triples(require(Path(root), f"qa.894.raw.{split}.format_triple"))
        for split in ("train", "test")
    }
    images = images_in(require(Path(root), "images", "nyu_depth_images"))
    return VqaData(given, images, separator=SET_SEPARATOR, **options)


def read_triples(path: Path) -> list[Question]:
    """Three lines per item: question, answer, image. A set such as "bed, lamp" is one answer."""
    numbered = enumerate(read_text(path).split("\n"), start=1)
    lines = [(number, line.strip()) for number, line in numbered if line.strip()]
    questions = []
    for start in range(0, len(lines), 3):
        item = lines[start : start + 3]
        number, image = item[-1]
        if len(item) < 3 or not re.fullmatch(r"image\d+", image.lower()):
            raise UserError(
                f"{path}, line {number}: is {image[:60]!r}, but each item should be three lines: "
                "a question, an answer, and an image name such as image3."
            )
        answer = SET_SEPARATOR.join(part.strip() for part in item[1][1].split(","))
        questions.append(Question(image.lower(), item[0][1], (answer,)))
    if not questions:
        raise UserError(f"{path} is empty, but should hold questions.")
    return questions
