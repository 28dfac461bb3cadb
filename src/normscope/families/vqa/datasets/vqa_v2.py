"""VQA v2 (Goyal et al. 2017): COCO photos with ten answers per question."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from normscope.data import accounting
from normscope.data.text import read_json
from normscope.errors import UserError
from normscope.families.vqa.bottom_up import BottomUpFeatures, find_feature_files
from normscope.families.vqa.datasets.layout import expecting, find, image_names, require
from normscope.families.vqa.datasets.parsed import Parsed, parsed_once
from normscope.families.vqa.questions import Question
from normscope.families.vqa.source import VqaData

_QUESTIONS = "v2_OpenEnded_mscoco_{}_questions.json"
_ANNOTATIONS = "v2_mscoco_{}_annotations.json"


def load(
    root: str,
    *,
    features: str | None,
    train_splits: Sequence[str],
    test_split: str | None,
    **options: Any,
) -> VqaData:
    """Takes `features` if given, else the image folders, else feature files found in `root`."""
    folder = Path(root)
    if test_split is None and "val2014" not in train_splits:
        test_split = "val2014" if find(folder, _QUESTIONS.format("val2014")) else None
    if test_split in train_splits:
        raise UserError(f"data.test_split is {test_split}, which data.train_splits also holds.")
    given = {"train": [q for name in train_splits for q in _read_split(folder, name)]}
    if test_split:
        given["test"] = _read_split(folder, test_split)
    # The test-dev questions are about test2015's images.
    image_sets = [name.replace("-dev", "") for name in (*train_splits, test_split) if name]
    if features is None and find(folder, image_sets[0]):
        return VqaData(given, _coco_images(folder, image_sets), **options)
    files = find_feature_files(Path(features or root))
    if files:
        return VqaData(given, BottomUpFeatures(files), **options)
    raise UserError(
        f"{features or root} should hold the image folder {image_sets[0]}, or bottom-up features "
        "as TSV or zip, but has neither."
    )


def _read_split(root: Path, name: str) -> list[Question]:
    paths = [require(root, _QUESTIONS.format(name))]
    if not name.startswith("test"):
        paths.append(require(root, _ANNOTATIONS.format(name)))
    questions, unasked = parsed_once("vqa_v2", paths, lambda: _parse(*paths))
    accounting.leave_out("annotations", "without a question", unasked)
    return questions


def _parse(questions_path: Path, labels_path: Path | None = None) -> Parsed:
    labels: dict[int, dict[str, Any]] = {}
    if labels_path:
        with expecting(labels_path, "VQA v2 annotations"):
            for item in read_json(labels_path)["annotations"]:
                labels[item["question_id"]] = {
                    "answers": tuple(sys.intern(str(a["answer"])) for a in item["answers"]),
                    "answer_type": sys.intern(item["answer_type"]),
                    "question_type": sys.intern(item["question_type"]),
                }
    questions = []
    with expecting(questions_path, "VQA v2 questions"):
        for item in read_json(questions_path)["questions"]:
            number = item["question_id"]
            if labels_path and number not in labels:
                raise UserError(f"{labels_path} has no annotation for question {number}.")
            own = labels.get(number, {"answers": ()})
            questions.append(Question(str(item["image_id"]), item["question"], id=number, **own))
    unasked = sorted(labels.keys() - {question.id for question in questions})
    return questions, list(map(str, unasked))


def _coco_images(root: Path, image_sets: Sequence[str]) -> Callable[[str], Path]:
    """COCO's ids are unique across its sets."""
    folders = {name: require(root, name) for name in image_sets}
    files = {name: image_names(folder) for name, folder in folders.items()}

    def locate(image_id: str) -> Path:
        for name, folder in folders.items():
            found = files[name].get(f"COCO_{name}_{image_id.zfill(12)}")
            if found:
                return folder / found
        return folders[image_sets[0]] / f"COCO_{image_sets[0]}_{image_id.zfill(12)}.jpg"

    return locate
