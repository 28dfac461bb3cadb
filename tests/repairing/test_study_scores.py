"""The rules by which the repair study counts, against hand calculations."""

import math

import pytest
from repair_scores import Outcome, summary

pytestmark = pytest.mark.plain


def bug(error: float, repaired: float, **others: str) -> Outcome:
    return Outcome(name="b", healthy=[0.2], bug=error, constant=1.0, repaired=repaired, **others)


@pytest.mark.parametrize(("error", "share"), [(0.6, 0.5), (1000, 0.75), (math.nan, 0.75)])
def test_a_gap_starts_no_higher_than_a_constants_error(error, share):
    stored = Outcome.model_validate_json(bug(error, 0.4).model_dump_json())
    assert stored.closed() == pytest.approx(share)


def test_neither_a_useless_model_nor_a_failure_mends_a_bug():
    bugs = [bug(0.6, 0.25), bug(1000, 1.0), bug(0.6, math.nan, failure="refused")]
    mendable, everything = summary(bugs, [], [])
    assert "1 (33%) closed 80% of the gap, or 2 without the cap" in mendable
    assert "1 repairs failed" in everything


@pytest.mark.parametrize(("repaired", "is_worse"), [(0.21, False), (0.23, True), (math.nan, True)])
def test_a_healthy_program_is_worse_only_if_it_trails_every_seed(repaired, is_worse):
    assert Outcome(name="h", healthy=[0.1, 0.2, 0.1], repaired=repaired).is_worse() == is_worse
