"""A question as every data set's reader gives it, and the test questions that training leaks."""

import logging
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

log = logging.getLogger(__name__)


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


def warn_of_shared_answers(train: Sequence[Question], test: Sequence[Question]) -> None:
    """An image's open answer can be learnt by heart, whatever the question's wording."""
    images = {q.image for q in test}
    seen = {(q.image, plain(answer)) for q in train if q.image in images for answer in q.answers}
    if not seen:
        return
    asked = [q for q in test if _open_answers(q)]
    shared = [q for q in asked if any((q.image, answer) in seen for answer in _open_answers(q))]
    if shared:
        log.warning(
            "%d of the %d open test questions have the same image and answer as a training "
            "question, such as %r on %s. A model can get those right from memory.",
            len(shared),
            len(asked),
            shared[0].text,
            shared[0].image,
        )


def _open_answers(question: Question) -> set[str]:
    if (question.answer_type or "").lower() == "closed":
        return set()
    return set(map(plain, question.answers)) - {"yes", "no"}
