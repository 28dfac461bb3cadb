"""Where two runs part and the ranking of layers, on generated runs with planted differences."""

import base64
import json
import re
from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from histories import STEPS, ablated, healthy, write_run
from normscope.commands import report
from normscope.review.layer_comparison import compare_runs, rank_layers
from normscope.review.layer_names import layers_by_collection
from normscope.review.page_data import comparisons
from normscope.review.report import load_report
from normscope.review.run_cache import RunCache

pytestmark = pytest.mark.plain
LONG = np.array([1, *range(10, 100_001, 10)])


def long_history(seed=0):
    random = np.random.default_rng(seed)
    tags = ("norms/stem", "norms/decoder", "gradients/stem/kernel", "gradients/head/kernel")
    return {tag: 5 * np.exp(0.02 * random.normal(size=len(LONG))) for tag in tags}


def write_runs(folder, histories, **options):
    for number, curves in enumerate(histories):
        write_run(folder / str(number), curves, **options)
    return load_report([folder]).runs


def in_the_file(folder):
    assert report.main([str(folder), "-o", str(folder / "page.html")]) == 0
    page = (folder / "page.html").read_text(encoding="utf-8")
    return json.loads(re.search('<script id="data"[^>]*>([^<]*)', page)[1])["answers"]


def in_the_tab(folder):
    cache = RunCache([folder])
    cache.overview()
    return cache


def test_long_runs_part_at_the_very_step_and_layer_in_the_file_and_the_tab(tmp_path):
    first, second = long_history(), long_history()
    second["norms/decoder"][LONG >= 40_010] *= 1.5
    second["norms/stem"][LONG >= 40_020] *= 3  # The effect reaches the first layer a row later.
    write_runs(tmp_path, [first, second], steps=LONG)
    decoder, stem = first["norms/decoder"][4001], first["norms/stem"][4002]
    in_the_decoder = [40_010, "norms/decoder", decoder, 1.5 * decoder, 1, 2]
    in_the_stem = [40_020, "norms/stem", stem, 3 * stem, 1, 1]
    # For the factors 1, 1.01, 1.1, 2 and 10.
    expected = [4, 100_000, [*[in_the_decoder] * 3, in_the_stem, None]]
    assert in_the_file(tmp_path)["two-runs"] == {"0 1": expected}
    assert in_the_tab(tmp_path).answer("two-runs", [["0"], ["1"]], {}) == expected
    assert in_the_tab(tmp_path).answer("two-runs", [["0"], ["../gone"]], {}) is None


def test_three_rows_that_differ_fifty_fold_are_found(tmp_path):
    first, second = long_history(), long_history()
    second["gradients/head/kernel"][5001:5004] *= 50
    runs = write_runs(tmp_path, [first, second], steps=LONG)
    found, beyond = compare_runs(*runs, [10, 51]).differences
    assert (found.step, found.tag, beyond) == (50_010, "gradients/head/kernel", None)
    assert found.second_value == pytest.approx(50 * found.first_value)


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        (["updates/stem/kernel", "gradients/head/bias", "norms/head", "norms/late"], "norms/late"),
        (["gradients/stem/kernel", "gradients/late/kernel"], "gradients/late/kernel"),
        (["weights/stem/kernel", "updates/head/kernel"], "updates/head/kernel"),
    ],
)
def test_within_a_step_the_cause_is_named_before_its_effects(tmp_path, changed, cause):
    second = healthy()
    for tag in changed:
        second[tag][STEPS >= 200] /= 2
    runs = write_runs(tmp_path, [healthy(), second])
    found, at_the_tolerance = compare_runs(*runs, [1.5, 2]).differences
    assert (found.step, found.tag, found.at_once) == (200, cause, len(changed))
    assert at_the_tolerance is None


def test_two_zeros_or_two_faults_are_alike_and_only_shared_steps_count(tmp_path):
    first, second = healthy(), healthy()
    first["norms/stem"][1] = second["norms/stem"][1] = 0
    first["norms/stem"][2], second["norms/stem"][2] = np.nan, np.inf
    second["norms/head"][4] = np.nan
    second["norms/late"][6] = 0
    write_run(tmp_path / "2", second, steps=STEPS[:4])
    write_run(tmp_path / "3", second, steps=STEPS + 1)
    one, other, short, shifted = write_runs(tmp_path, [first, second])
    (found,) = compare_runs(one, other, [10]).differences
    assert (found.step, found.tag, found.ever) == (100, "norms/head", 2)
    assert np.isnan(found.second_value)
    assert compare_runs(one, short, [1]) == (33, 75, [None])
    assert compare_runs(one, shifted, [1]) == (0, None, [None])


def test_the_ranking_counts_every_row_and_agrees_with_scipy(tmp_path):
    histories = [long_history(seed) for seed in range(5)]
    for seed, curves in enumerate(histories):
        curves["norms/stem"] *= 1 + seed % 2 / 10
    for curves in histories[2:]:
        curves["norms/decoder"][9001:9004] *= 1000  # In rows that the page does not draw.
    runs = write_runs(tmp_path, histories, steps=LONG)
    ranking = rank_layers(runs[:2], runs[2:])
    assert (ranking.since, ranking.until, ranking.tags[0]) == (50_000, 100_000, "norms/decoder")

    def levels_of(tag):
        levels = [np.log(curves[tag][LONG >= 50_000].mean()) for curves in histories]
        return levels[:2], levels[2:]

    first, second = levels_of("norms/decoder")
    difference = np.mean(second) - np.mean(first)
    assert ranking.ratio[0] == pytest.approx(np.exp(difference), rel=1e-6)
    assert ranking.score[0] == pytest.approx(difference / 0.01, rel=1e-6), "the least noise"
    scale = np.sqrt(1 / 2 + 1 / 3)
    t = stats.ttest_ind(*levels_of("norms/stem")).statistic
    assert ranking.score[ranking.tags.index("norms/stem")] == pytest.approx(abs(t) * scale, 1e-5)
    np.testing.assert_allclose(ranking.chance, 2 * stats.t.sf(4 / scale, 3))
    assert rank_layers(runs[:2], runs[2:], until=90_000).score.max() < 4


def test_curves_without_a_score_come_first_and_a_fault_is_left_out_of_a_mean(tmp_path):
    histories = [ablated(depth, seed) for depth in (1, 2) for seed in range(2)]
    histories[0]["norms/stem"][:] = 0
    histories[3]["norms/late"][-1] = np.nan
    for curves in histories:
        curves["norms/middle"][:] = 0
    runs = write_runs(tmp_path, histories)
    ranking = rank_layers(runs[:2], runs[2:])
    assert ranking.tags[:3] == ["norms/added", "norms/stem", "norms/late"]
    assert "norms/middle" not in ranking.tags
    assert np.isnan(ranking.score).nonzero()[0].tolist() == [0, 1]
    means = [np.nanmean(curves["norms/late"][STEPS >= 250]) for curves in histories[2:]]
    assert ranking.second_mean[2] == pytest.approx(stats.gmean(means))


def test_a_file_holds_the_rankings_that_the_tab_gives(ablation):
    held = comparisons.held_two_settings(load_report([ablation]))
    windows = held["0,1,2 3,4,5"]
    assert [window["until"] for window in windows] == [500, 250, 125, 63]
    cache = in_the_tab(ablation)
    for window in windows:
        named = window | {"tags": [held["tags"][number] for number in window["tags"]]}
        assert named == cache.answer(
            "two-settings", [list("012"), list("345")], {"until": window["until"]}
        )
        values = np.frombuffer(base64.b64decode(window["values"]), "<f4").reshape(-1, 5)
        assert values[named["tags"].index("norms/late"), 2] == pytest.approx(3, rel=0.05)


def test_a_file_of_too_many_runs_keeps_the_nearest_pairs(ablation, monkeypatch):
    monkeypatch.setattr(comparisons, "_MOST_RUN_PAIRS", 7)
    held = comparisons.held_two_runs(load_report([ablation]))
    seeds = [*combinations((0, 1, 2), 2), *combinations((3, 4, 5), 2)]
    one_setting_apart = [*seeds, (0, 6)]  # The depth brings another batch size with it.
    assert held.keys() == {f"{a} {b}" for a, b in one_setting_apart}


def test_attention_layers_are_in_the_order_of_the_variables_inside_them():
    names = ["encoder/attention", "decoder/self_attention", "decoder/cross_attention"]
    early = f"{names[2]}/key/kernel"  # The keys of the encoder's output are computed beforehand.
    order = {"variables": [early, *(f"{name}/query/kernel" for name in names)]}
    found = layers_by_collection([f"attention_entropy/{name}" for name in names], order)
    assert found == {"attention_entropy": names}
