"""GQA (Hudson and Manning 2019): compositional questions on Visual Genome's photos."""

from pathlib import Path
from typing import Any

from normscope.data.text import read_json
from normscope.families.vqa.datasets.layout import expecting, find, images_in, require
from normscope.families.vqa.datasets.parsed import parsed_once
from normscope.families.vqa.questions import Question
from normscope.families.vqa.source import VqaData

_TRAIN_FILES = ("train_balanced_questions.json", "questions*.json")


def load(root: str, *, test_split: str | None, **options: Any) -> VqaData:
    """Trains on the balanced questions, or on loose `questions*.json` files in their absence."""
    folder = Path(root)
    require(folder, *_TRAIN_FILES)
    files = {"train": find(folder, *_TRAIN_FILES)}
    if test_split:
        files["test"] = [require(folder, f"{test_split}_questions.json")]
    else:
        files["test"] = find(folder, "testdev_balanced_questions.json")
    given = {split: [q for path in paths for q in _read(path)] for split, paths in files.items()}
    return VqaData(
        given,
        images_in(require(folder, "images")),
        submission_keys=("questionId", "prediction"),
        **options,
    )


def _read(path: Path) -> list[Question]:
    return parsed_once("gqa", [path], lambda: (_parse(path), []))[0]


def _parse(path: Path) -> list[Question]:
    with expecting(path, "GQA questions by id"):
        return [
            Question(
                image=str(item["imageId"]),
                text=item["question"],
                answers=(str(item["answer"]),) if "answer" in item else (),
                id=question_id,
                question_type=(item.get("types") or {}).get("structural"),
            )
            for question_id, item in read_json(path).items()
        ]
