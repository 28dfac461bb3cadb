"""The rules on the stored logs of real runs. docs/results.md gives these scores."""

import pytest
from diagnosis_logs import stored_parts, unpack
from diagnosis_scores import score

pytestmark = [pytest.mark.plain, pytest.mark.full]

PUBLISHED = {
    "tuning": {
        "bugs": 97,
        "flagged": 93,
        "refused": 0,
        "not_named": {
            "tuning.first.small.xor_without_activation.watch",
            "tuning.first.tabular.classes_one_and_two.watch",
            "tuning.first.tabular.nothing_against_overfitting.watch",
            "tuning.second.families.warm_up_longer_than_the_run.train",
            "tuning.second.generative.posterior_collapses.watch",
            "tuning.second.sequences.logits_read_as_probabilities.watch",
            "tuning.second.tabular.classes_one_and_two.watch",
            "tuning.second.tabular.column_minus_row.watch",
            "tuning.second.tabular.towers_start_at_zero.watch",
        },
        "healthy": 150,
        "false_alarms": {
            "tuning.second.generative.gan_with_two_time_scales.watch",
            "tuning.second.images.bytes_as_pixels.watch",
        },
    },
}


@pytest.mark.parametrize("part", sorted({*PUBLISHED, *stored_parts()}))
def test_the_rules_score_as_published(tmp_path, part):
    scores = score(unpack(part, tmp_path), tmp_path)
    names = {"not_named": set(scores.not_named), "false_alarms": set(scores.false_alarms)}
    assert vars(scores) | names == PUBLISHED.get(part)
