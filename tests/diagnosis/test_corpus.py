"""The rules on the stored logs of real runs. docs/results.md gives these scores."""

import pytest
from diagnosis_logs import stored_parts, unpack
from diagnosis_scores import score

pytestmark = [pytest.mark.plain, pytest.mark.full]

PUBLISHED = {
    "tuning": {
        "bugs": 202,
        "flagged": 193,
        "refused": 2,
        "not_named": {
            "tuning.everyday.first_steps.xor_in_too_few_epochs.train",
            "tuning.everyday.first_steps.xor_in_too_few_epochs.watch",
            "tuning.everyday.rates.convnet_stopped_after_two_epochs.train",
            "tuning.everyday.rates.convnet_stopped_after_two_epochs.watch",
            "tuning.everyday.rates.forecast_left_unfinished.train",
            "tuning.everyday.rates.forecast_left_unfinished.watch",
            "tuning.everyday.rates.two_spirals_left_unfinished.train",
            "tuning.everyday.rates.two_spirals_left_unfinished.watch",
            "tuning.first.tabular.nothing_against_overfitting.watch",
            "tuning.second.images.images_shuffled_alone.watch",
            "tuning.second.sequences.logits_read_as_probabilities.watch",
        },
        "healthy": 334,
        "false_alarms": set(),
    },
    "scoring": {
        "bugs": 89,
        "flagged": 84,
        "refused": 0,
        "not_named": {
            "scoring.data_bugs.images_shuffled_without_labels.train",
            "scoring.data_bugs.images_shuffled_without_labels.watch",
            "scoring.data_bugs.vocabulary_for_each_split.train",
            "scoring.data_bugs.vocabulary_for_each_split.watch",
            "scoring.loop_bugs.discriminator_wins.watch",
            "scoring.optimization_bugs.heavy_l2_penalty.train",
            "scoring.optimization_bugs.heavy_l2_penalty.watch",
            "scoring.optimization_bugs.three_epochs.train",
            "scoring.optimization_bugs.three_epochs.watch",
            "scoring.output_bugs.percentage_error_around_zero.train",
            "scoring.output_bugs.percentage_error_around_zero.watch",
        },
        "healthy": 161,
        "false_alarms": {
            "scoring.tables.collaborative_filtering.train",
            "scoring.text.masked_lstm.train",
        },
    },
}


@pytest.mark.parametrize("part", sorted({*PUBLISHED, *stored_parts()}))
def test_the_rules_score_as_published(tmp_path, part):
    scores = score(unpack(part, tmp_path), tmp_path)
    names = {"not_named": set(scores.not_named), "false_alarms": set(scores.false_alarms)}
    assert vars(scores) | names == PUBLISHED.get(part)
