"""VQA-RAD (Lau et al. 2018): clinicians' questions on radiology images."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from normscope.data.text import read_json
from normscope.families.columns.cells import Cells
from normscope.families.vqa.datasets.layout import expecting, images_in, require
from normscope.families.vqa.questions import Question
from normscope.families.vqa.source import VqaData

log = logging.getLogger(__name__)


def load(
    root: str, protocol: Literal["official", "published"] = "official", **options: Any
) -> VqaData:
    """The official test split holds other questions on mostly the same images.

    The `published` protocol also trains on every row's `question_frame`. That includes the rows
    of the test split, and those that go to validation, so that both leak alike.
    """
    path = require(Path(root), "VQA_RAD*Public.json")
    given: dict[str, list[Question]] = {"train": [], "test": []}
    rewordings: list[Question] = []
    reworded = 0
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
            frame = item["question_frame"] if protocol == "published" else None
            if frame not in (None, "NULL"):
                rewordings.append(replace(question, text=frame))
                reworded += split == "test"
    if protocol == "published":
        log.warning(
            "data.protocol=published trains on rewordings of %d of the %d test questions, with "
            "their answers. Compare its scores only with papers that do the same.",
            reworded,
            len(given["test"]),
        )
    images = images_in(require(Path(root), "VQA_RAD*Folder", "images"))
    cells = Cells.of(str(path), range(len(items)), organs)
    return VqaData(given, images, cells=cells, always_trained=rewordings, **options)
