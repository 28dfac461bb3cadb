"""What the page leaves to Python. The tab asks when it needs an answer, and a file holds some."""

from collections.abc import Callable
from typing import Any, NamedTuple

from normscope.review import page_baseline, page_comparisons, page_depth, page_errors
from normscope.review.report import Report


class Question(NamedTuple):
    answer: Callable[..., Any]  # Takes a list of runs for each side, and options as keywords.
    held: Callable[[Report], dict[str, Any]]  # The answers for a file, by `held_key`.


QUESTIONS = {
    "depth": Question(page_depth.profiles, lambda report: {}),  # A file has the curves themselves.
    "over-examples": Question(page_baseline.over_examples, page_baseline.held_over_examples),
    "two-runs": Question(page_comparisons.two_runs, page_comparisons.held_two_runs),
    "two-settings": Question(page_comparisons.two_settings, page_comparisons.held_two_settings),
    "errors": Question(page_errors.errors, page_errors.held_errors),
    "error-examples": Question(page_errors.examples, page_errors.held_examples),
    "disagreements": Question(page_errors.disagreements, page_errors.held_disagreements),
}
