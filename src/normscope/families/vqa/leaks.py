"""Test questions that training gives away."""

import logging
from collections.abc import Sequence

from normscope.families.vqa.questions import Question, plain

log = logging.getLogger(__name__)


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
