"""Each rule on a generated history, in which the fault's place and onset are known."""

import numpy as np
import pytest

from histories import LAYERS, STEPS, healthy, write_run
from normscope.diagnosis.curves import Curves
from normscope.diagnosis.verdict import diagnose
from normscope.runs.directory import RunDirectory

pytestmark = pytest.mark.plain

LATE = STEPS >= 250


def scale(curves, factor, *prefixes, rows=LATE):
    for tag in (tag for tag in curves if tag.startswith(prefixes)):
        curves[tag][rows] *= factor


def found(tmp_path, curves, **options):
    findings = diagnose(RunDirectory(write_run(tmp_path / "run", curves, **options)))
    assert all(finding.evidence and finding.advice for finding in findings)
    return [(finding.kind, finding.step, finding.where) for finding in findings]


@pytest.mark.parametrize("seed", range(5))
def test_a_healthy_history_has_no_findings(tmp_path, seed):
    assert found(tmp_path, healthy(seed)) == []


BELOW = ("gradients/stem", "gradients/middle")


@pytest.mark.parametrize(
    ("kind", "where", "factor", "prefixes"),
    [
        ("exploding_gradients", "middle", 300, BELOW),
        ("vanishing_gradients", "middle", 1e-7, BELOW),
        ("no_gradient", "middle", 0, BELOW),
        ("dead_units", "middle", 0, (*BELOW, "gradients/late/kernel")),
        ("stuck", "late", 1e-5, ("updates/late",)),
        ("large_updates", "late", 1e3, ("updates/late",)),
        ("recurrent_growth", "cell", 5, ("norms/cell/step_3",)),
        ("depth_collapse", "disparity", 1e-3, ("norms/disparity",)),
        ("embedding_collapse", "embedding", 1e-2, ("norms_spread",)),
    ],
)
def test_a_fault_is_found_with_its_place_and_onset(tmp_path, kind, where, factor, prefixes):
    scale(curves := healthy(), factor, *prefixes)
    assert found(tmp_path, curves) == [(kind, 250, where)]


def test_a_gradient_that_is_far_larger_below_some_layer_from_the_start_explodes(tmp_path):
    scale(curves := healthy(), 1e5, *BELOW, rows=STEPS > 0)
    assert found(tmp_path, curves) == [("exploding_gradients", 1, "middle")]


def test_most_units_dying_is_found(tmp_path):
    (curves := healthy())["dead_units/late"][LATE] = 0.9
    assert found(tmp_path, curves) == [("dead_units", 250, "late")]


def test_a_spike_between_logging_steps_is_dated_to_its_own_step(tmp_path):
    (curves := healthy())["losses_max/total"][STEPS == 300] = 4
    assert found(tmp_path, curves) == [("loss_spike", 293, "losses/total")]


def test_a_spike_is_found_when_every_step_is_logged(tmp_path):
    steps = np.arange(1, 201)
    losses = (
        1 + np.exp(-steps / 50) + 0.1 * np.random.default_rng(0).random(200) + 5 * (steps == 133)
    )
    assert found(tmp_path, {"losses/total": losses}, steps=steps) == [
        ("loss_spike", 133, "losses/total")
    ]


def test_overfitting_is_dated_to_the_last_clear_gain(tmp_path):
    curves = healthy()
    curves["eval/losses/total"] += np.maximum(STEPS - 150, 0) / 100
    assert found(tmp_path, curves) == [("overfitting", 150, "eval/losses/total")]


def test_the_tail_of_a_schedule_and_one_odd_batch_are_no_findings(tmp_path):
    scale(curves := healthy(), 1e-5, "updates/", "optimizer/")
    scale(curves, 0, *BELOW, rows=STEPS == 100)
    scale(curves, 50, *BELOW, rows=STEPS == 200)
    assert found(tmp_path, curves) == []


def test_a_diverged_run_without_a_kept_fault_is_placed_from_its_logs(tmp_path):
    curves = healthy()
    spoilt = ("losses/", "gradients/", *(f"norms/{layer}" for layer in LAYERS[2:]))
    scale(curves, np.nan, *spoilt, rows=STEPS == 500)
    assert found(tmp_path, curves, status="diverged") == [("non_finite", 500, "late")]


def test_a_torn_line_and_a_repeated_step_are_read_as_a_crash_left_them(tmp_path):
    path = tmp_path / "metrics.jsonl"
    path.write_text(
        '{"step": 1, "a": 1}\n{"step": 2, "a": "NaN", "b": 3}\n{"step": 1, "a": 5}\n{"st'
    )
    curves = Curves(path)
    np.testing.assert_equal(tuple(curves["a"]), ([1, 2], [5, np.nan]))
    np.testing.assert_equal(tuple(curves["b"]), ([2], [3]))
