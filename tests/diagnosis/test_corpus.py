"""The rules on the stored logs of real runs. docs/results.md gives these scores."""

import pytest
from diagnosis_logs import stored_parts, unpack
from diagnosis_scores import score

pytestmark = [pytest.mark.plain, pytest.mark.full]

PUBLISHED = {
    "tuning": {
        "bugs": 56,
        "flagged": 55,
        "not_named": {
            "tuning.small.xor_without_activation",
            "tuning.tabular.classes_one_and_two",
            "tuning.tabular.nothing_against_overfitting",
        },
        "healthy": 87,
        "false_alarms": set(),
    },
    "scoring": {
        "bugs": 41,
        "flagged": 38,
        "not_named": {
            "scoring.families.warm_up_longer_than_the_run",
            "scoring.generative.posterior_collapses",
            "scoring.sequences.logits_read_as_probabilities",
            "scoring.tabular.classes_one_and_two",
            "scoring.tabular.column_minus_row",
            "scoring.tabular.towers_start_at_zero",
        },
        "healthy": 63,
        "false_alarms": {
            "scoring.generative.gan_with_two_time_scales",
            "scoring.images.bytes_as_pixels",
        },
    },
}


@pytest.mark.parametrize("part", sorted({*PUBLISHED, *stored_parts()}))
def test_the_rules_score_as_published(tmp_path, part):
    scores = score(unpack(part, tmp_path), tmp_path)
    names = {"not_named": set(scores.not_named), "false_alarms": set(scores.false_alarms)}
    assert vars(scores) | names == PUBLISHED.get(part)
