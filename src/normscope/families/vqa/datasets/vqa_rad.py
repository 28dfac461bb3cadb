"""VQA-RAD (Lau et al. 2018): clinicians' questions on radiology images."""

from pathlib import Path
from typing import Any

from normscope.data.text import read_json
from normscope.families.columns.cells import Cells
from normscope.families.vqa.datasets.layout import expecting, images_in, require
from normscope.families.vqa.questions import Question
from normscope.families.vqa.source import VqaData


def load(root: str, **options: Any) -> VqaData:
    """The official test split holds other questions on mostly the same images."""
    path = require(Path(root), "VQA_RAD*Public.json")
    given: dict[str, list[Question]] = {"train": [], "test": []}
    with expecting(path, "a list of VQA-RAD questions"):
        items = read_json(path)
        # The types of question and answer are no inputs, since they describe the answer.
        organs = {"image_organ": [item.get("image_organ", "").strip() for item in items]}
        for row, item in enumerate(items):
            split = "test" if item["phrase_type"].startswith("test_") else "train"
            question = Question(
                image=Path(item["image_name"]).stem,
                text=item["question"],
                answers=(str(item["answer"]),),  # A few are numbers.
                id=int(item["qid"]),
                answer_type=item["answer_type"].strip(),
                paraphrases=item.get("qid_linked_id"),
                row=row,
            )
            given[split].append(question)
    images = images_in(require(Path(root), "VQA_RAD*Folder", "images"))
    return VqaData(given, images, cells=Cells.of(str(path), range(len(items)), organs), **options)
