"""What the page leaves to Python. The tab asks when it needs an answer, and a file holds some."""

from collections.abc import Callable
from typing import Any, NamedTuple

from normscope.review.page_data import baseline, comparisons, coordinates, depth, errors
from normscope.review.report import Report


class Question(NamedTuple):
    answer: Callable[..., Any]  # Takes a list of runs for each side, and options as keywords.
    held: Callable[[Report], dict[str, Any]]  # The answers for a file, by `held_key`.


QUESTIONS = {
    "depth": Question(depth.profiles, lambda report: {}),  # A file has the curves themselves.
    "coordinates": Question(coordinates.checks, coordinates.held_checks),
    "over-examples": Question(baseline.over_examples, baseline.held_over_examples),
    "two-runs": Question(comparisons.two_runs, comparisons.held_two_runs),
    "two-settings": Question(comparisons.two_settings, comparisons.held_two_settings),
    "errors": Question(errors.errors, errors.held_errors),
    "error-examples": Question(errors.examples, errors.held_examples),
    "disagreements": Question(errors.disagreements, errors.held_disagreements),
}
