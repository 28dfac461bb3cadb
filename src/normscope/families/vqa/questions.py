"""A question as every data set's reader gives it."""

import unicodedata
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Question:
    image: str  # A name that does not depend on where the data set lies.
    text: str
    answers: tuple[str, ...]  # One per annotator; none in an unlabelled test set.
    id: int | str | None = None
    answer_type: str | None = None
    question_type: str | None = None
    paraphrases: str | None = None  # Shared by the wordings of one question.
    row: int = 0  # Its place in the table that has its further columns.


def plain(answer: str) -> str:
    """The form in which answers are counted and matched: lower case, with single spaces."""
    return " ".join(unicodedata.normalize("NFC", answer).lower().split())
