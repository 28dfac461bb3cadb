"""VQA-RAD (Lau et al. 2018): clinicians' questions on radiology images."""

from pathlib import Path
from typing import Any

from normscope.data.text import read_json
from normscope.families.vqa.datasets.layout import expecting, images_in, require
from normscope.families.vqa.questions import Question
from normscope.families.vqa.source import VqaData


def load(root: str, **options: Any) -> VqaData:
    """The official test split holds other questions on mostly the same images."""
    path = require(Path(root), "VQA_RAD*Public.json")
    given: dict[str, list[Question]] = {"train": [], "test": []}
    with expecting(path, "a list of VQA-RAD questions"):
        for item in read_json(path):
            split = "test" if item["phrase_type"].startswith("test_") else "train"
            question = Question(
                image=Path(item["image_name"]).stem,
                text=item["question"],
                answers=(str(item["answer"]),),  # A few are numbers.
                id=int(item["qid"]),
                answer_type=item["answer_type"].strip(),
                paraphrases=item.get("qid_linked_id"),
            )
            given[split].append(question)
    return VqaData(given, images_in(require(Path(root), "VQA_RAD*Folder", "images")), **options)
