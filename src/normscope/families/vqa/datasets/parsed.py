"""Parsing a large data set's JSON once. Later launches read its questions from the cache."""

import json
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from normscope.data.cache import digest
from normscope.data.cached_rows import cached_arrays
from normscope.data.fingerprints import content_digest
from normscope.families.vqa.questions import Question
from normscope.interface import Arrays

_PARSING_VERSION = 1  # Part of the cache key: raise it when a reader changes its result.

Parsed = tuple[list[Question], list[str]]  # With the names of whatever the reader has left out.


def parsed_once(reader: str, paths: Sequence[Path], parse: Callable[[], Parsed]) -> Parsed:
    key = digest(reader, content_digest(paths), _PARSING_VERSION)
    arrays = cached_arrays("questions", key, lambda: _as_arrays(*parse()))
    (images, texts, *rest), answer_names, left_out = json.loads(arrays["json"].tobytes())
    given = np.array(answer_names, object)[arrays["answers"]].tolist()
    answers = (tuple(given[start:end]) for start, end in pairwise(arrays["starts"].tolist()))
    return list(map(Question, images, texts, answers, *rest)), left_out


def _as_arrays(questions: list[Question], left_out: list[str]) -> Arrays:
    numbers: dict[str, int] = {}
    answers = [numbers.setdefault(answer, len(numbers)) for q in questions for answer in q.answers]
    fields = ("image", "text", "id", "answer_type", "question_type")
    columns = [[getattr(question, name) for question in questions] for name in fields]
    return {
        "json": np.frombuffer(json.dumps([columns, list(numbers), left_out]).encode(), np.uint8),
        "answers": np.array(answers, np.int32),
        "starts": np.cumsum([0, *(len(question.answers) for question in questions)]),
    }
