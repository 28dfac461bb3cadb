"""easy-VQA (Victor Zhou, MIT): generated pictures of one coloured shape, from its own package."""

from pathlib import Path
from typing import Any

import easy_vqa

from normscope.families.vqa.questions import Question
from normscope.families.vqa.source import VqaData

_ANSWER_TYPES = {
    **dict.fromkeys(("yes", "no"), "yes_no"),
    **dict.fromkeys(("circle", "rectangle", "triangle"), "shape"),
}


def load(**options: Any) -> VqaData:
    given = {}
    paths: dict[str, Path] = {}
    for split in ("train", "test"):
        texts, answers, image_ids = getattr(easy_vqa, f"get_{split}_questions")()
        given[split] = [
            Question(f"{split}/{i}", text, (answer,), None, _ANSWER_TYPES.get(answer, "color"))
            for text, answer, i in zip(texts, answers, image_ids, strict=True)
        ]
        files = getattr(easy_vqa, f"get_{split}_image_paths")()
        paths |= {f"{split}/{i}": Path(file) for i, file in files.items()}
    data = VqaData(given, paths.__getitem__, **options)
    data.is_public = True
    return data
