"""The cause and the verdict, on generated histories that each have one known mistake."""

import json
from dataclasses import replace

import numpy as np
import pytest

import normscope
from diagnosis.generated import (
    CLASSES,
    CLASSIFIER,
    SPARSE,
    USUAL,
    at_step,
    from_step,
    history,
    with_activation,
)
from histories import STEPS, write_run
from normscope.commands import diagnose as command
from normscope.diagnosis.verdict import diagnose
from normscope.diagnosis.wording import course, from_to, number, span
from normscope.runs.directory import RunDirectory
from normscope.runs.findings import Finding, stored_findings

pytestmark = pytest.mark.plain

RAW = {"inputs_rms/stem": 120, "inputs_rms_max/stem": 130}
HASTY = {"updates/*/kernel": 0.3}
UNVALIDATED = {"eval/losses/total": 1.3}
SHIFTED = {"values": USUAL, "shift": {"validation": USUAL, "offset": 4, "scale": 1}}
IMAGES = {"input": {"values": USUAL | {"low": 0, "high": 255}, "shape": [8, 8, 1]}}
MISTAKES = [
    ("final_activation", {"term": {"functions": ["softmax"]}}),
    ("final_activation", {"term": {"functions": ["relu"]}}),
    ("final_activation", {"term": SPARSE | {"functions": ["sigmoid", "softmax"]}}),
    ("final_activation", {"term": SPARSE}),
    ("final_activation", {"term": CLASSIFIER | {"outputs": USUAL | {"mean": 1 / 32}}}),
    ("loss_function", {"term": {"ignores_pairing": True}}),
    ("loss_function", {"term": {"output_shape": [32, 5], "functions": ["softmax"]}}),
    ("loss_function", {"term": {"kind": "binary", "functions": ["sigmoid"]}}),
    ("labels", {"term": CLASSIFIER | {"targets": CLASSES | {"high": 5}}}),
    ("labels", {"term": CLASSIFIER | {"targets": CLASSES | {"whole": False}}}),
    ("labels", {"skill": 0, "term": {"linear_skill": 0}}),
    ("input_scale", {"curves": RAW}),
    ("target_scale", {"term": {"targets": USUAL | {"mean": 1e4}}}),
    ("data_order", {"term": CLASSIFIER | {"drift": 0.9}}),
    ("preprocessing_mismatch", {"curves": UNVALIDATED, "task": {"inputs": {"input": SHIFTED}}}),
    ("leakage", {"skill": 0.99, "term": {"leak": {"how": "feature", "input": "input"}}}),
    ("learning_rate_high", {"skill": 0, "curves": HASTY}),
    ("learning_rate_low", {"skill": 0.1, "curves": {"updates/*/kernel": 1e-5}}),
    ("initialization", {"curves": {"kernel_spread/middle": 0}}),
    ("initialization", {"skill": 0, "curves": {"kernel_gain/*": 0.05}}),
    ("hidden_activation", {"layers": with_activation("linear")}),
    ("hidden_activation", {"skill": 0.1, "layers": with_activation("sigmoid")}),
    ("hidden_activation", {"curves": {"saturation/late": 0.9}}),
    ("disconnected", {"curves": {"gradients/stem/kernel": 0, "gradients/stem/bias": 0}}),
    ("regularization", {"layers": {"drop": {"kind": "Dropout", "rate": 0.9}}}),
    ("regularization", {"curves": {"kernel_gain/*": STEPS**-0.5, "losses/weight_decay": 0.01}}),
    ("normalization_statistics", {"curves": UNVALIDATED | {"normalization_gap/late": 2}}),
    ("attention_scale", {"curves": {"attention_logit_max/late": 60, "attention_entropy/late": 0}}),
    ("loss_balance", {"skill": 0, "curves": {"losses/kl": STEPS**-2.0}}),
    ("unknown", {"skill": 0}),
    ("unknown", {"skill": 0, "term": {"linear_skill": 0, "neighbour_skill": 0.5}}),
    ("unknown", {"skill": 0, "term": {"linear_skill": 0}, "task": {"inputs": IMAGES}}),
    ("unknown", {"skill": 0, "term": {"linear_skill": 0}, "layers": {"stem": {"kind": "GRU"}}}),
]


@pytest.mark.parametrize(("cause", "mistake"), MISTAKES)
def test_a_mistake_is_the_one_primary_cause(tmp_path, cause, mistake):
    findings = diagnose(history(tmp_path / "run", **mistake))
    assert [finding.cause for finding in findings if finding.primary] == [cause]
    assert findings[0].primary and {finding.cause for finding in findings} == {cause}


@pytest.mark.parametrize("oddity", [{}, RAW, HASTY, {"saturation/late": 0.9}])
def test_a_run_that_has_learnt_its_task_is_left_alone(tmp_path, oddity):
    assert diagnose(history(tmp_path / "run", skill=0.97, curves=oddity)) == []


def test_attention_over_one_position_needs_no_gradient_whatever_its_layers_are_called(tmp_path):
    idle = {"gradients/late/kernel": 0, "gradients/late/bias": 0, "attention_entropy/model": 0}
    assert diagnose(history(tmp_path / "run", curves=idle)) == []


@pytest.mark.parametrize(("entropy", "kinds"), [(6e-8, []), (0.5, ["vanishing_gradients"])])
def test_rounding_in_attention_over_one_position_is_no_vanishing_gradient(tmp_path, entropy, kinds):
    feeding = ["norm/gamma", "late/query/kernel"]
    curves = {f"gradients/{name}": 1e-7 for name in feeding} | {"attention_entropy/late": entropy}
    variables = ["stem/kernel", "middle/kernel", *feeding, "late/kernel", "head/kernel"]
    run = history(tmp_path / "run", curves=curves, variables=variables)
    assert [finding.kind for finding in diagnose(run)] == kinds


def test_a_noisy_task_is_no_finding(tmp_path):
    assert diagnose(history(tmp_path / "run", skill=0.2)) == []


def test_large_targets_are_no_finding_once_the_run_is_as_good_as_a_regression(tmp_path):
    term = {"targets": USUAL | {"std": 1e4}, "linear_skill": 0.7}
    assert diagnose(history(tmp_path / "run", skill=0.7, term=term)) == []


def test_the_floor_of_soft_targets_is_no_failure_to_learn(tmp_path):
    high = {"loss": 0.98 + 0.02 * np.exp(-STEPS / 60), "curves": HASTY}
    assert diagnose(history(tmp_path / "hard", **high))
    high["curves"] = HASTY | {"losses_floor/total": 0.979}
    assert diagnose(history(tmp_path / "soft", **high)) == []


@pytest.mark.parametrize(
    ("metric", "useless", "good"), [("f1_score", 0.1, 0.93), ("auc", 0.5, 0.9), ("acc", 0.95, 0.99)]
)
def test_a_good_metric_refutes_wrong_labels(tmp_path, metric, useless, good):
    rare = USUAL | {"low": 0, "high": 1, "mean": 0.05, "distinct": 2, "whole": True}
    term = {"kind": "binary", "functions": ["sigmoid"], "targets": rare, "linear_skill": 0}
    term["commonest_share"] = 0.95
    causes = []
    for value in (useless, good):
        curves = UNVALIDATED | {f"eval/{metric}": value}
        findings = diagnose(history(tmp_path / str(value), term=term, curves=curves))
        causes.append("labels" in {finding.cause for finding in findings})
    assert causes == [True, False]


def test_a_low_training_loss_does_not_excuse_a_rate_that_has_ruined_validation(tmp_path):
    curves = {"updates/*/kernel": from_step(50, 0.05, 1e-3), "eval/losses/total": 1 + STEPS / 12}
    curves["dead_units/late"] = from_step(25, 0.1, 0.98)
    primary, *effects = diagnose(history(tmp_path / "run", skill=0.99, curves=curves))
    assert primary.cause == "learning_rate_high" and "98% of the units of late" in primary.evidence
    assert "overfitting" in {effect.kind for effect in effects}


def test_steps_that_kill_the_units_as_the_rate_warms_up_are_no_overfitting(tmp_path):
    curves = {"updates/*/kernel": from_step(150, 0.05, 1e-3), "eval/losses/total": 1 + STEPS / 600}
    curves |= {"dead_units/late": from_step(100, 0.1, 0.94), "eval/r2": 0.35}
    primary, *_ = diagnose(history(tmp_path / "run", skill=0.6, curves=curves))
    assert primary.cause == "learning_rate_high"


def test_units_that_are_off_for_a_single_example_are_not_dead(tmp_path):
    curves = {"dead_units/late": 0.9, "examples_seen": STEPS}
    assert diagnose(history(tmp_path / "one", skill=0.45, curves=curves)) == []
    assert diagnose(
        history(tmp_path / "many", skill=0.45, curves=curves | {"examples_seen": 32 * STEPS})
    )


def test_a_weight_that_starts_near_zero_does_not_make_a_low_rate_look_high(tmp_path):
    size = 1e-8 + 1e-5 * STEPS
    curves = {"weights/*/kernel": size, "kernel_gain/*": None, "updates/*/kernel": 1000 / STEPS**2}
    (primary, *_) = diagnose(history(tmp_path / "run", skill=0.02, curves=curves))
    assert primary.cause == "learning_rate_low"


@pytest.mark.parametrize("status", ["running", "interrupted", "failed"])
def test_a_run_that_was_cut_short_is_judged_as_when_it_ran(tmp_path, status):
    """No process holds this run, so `running` is that of one that was killed."""
    assert diagnose(history(tmp_path / "cut", skill=0, status=status)) == []
    assert diagnose(history(tmp_path / "whole", skill=0))


def test_a_fit_whose_batches_are_all_short_has_no_spike(tmp_path):
    assert diagnose(history(tmp_path / "run", curves={"losses_max_share/total": 0.25})) == []


@pytest.mark.parametrize(("heaviest", "kinds"), [(0.7, ["loss_spike"]), (3, [])])
def test_a_hard_example_of_a_heavily_weighted_class_is_no_spike(tmp_path, heaviest, kinds):
    curves = {"losses_max/total": at_step(300, 0.1, 15)}
    curves["losses_constant/total"] = at_step(100, 0.4, heaviest)
    run = history(tmp_path / "run", loss=0.01 + 0 * STEPS, term=CLASSIFIER, curves=curves)
    assert [finding.kind for finding in diagnose(run)] == kinds


def term_with(low, high, distinct, **more):
    whole = distinct < 50
    return {
        "targets": USUAL | {"low": low, "high": high, "distinct": distinct, "whole": whole}
    } | more


BINARY = {"kind": "binary", "functions": ["sigmoid"]}


@pytest.mark.parametrize(
    ("term", "advice"),
    [
        (term_with(0, 1, 2, functions=["softmax"]), 'Give head activation="sigmoid".'),
        (term_with(-3, 3, 500, functions=["softmax"]), "Take the softmax out of head."),
        (term_with(1, 2, 2, **BINARY), "Code the classes 1 and 2 as 0 and 1."),
        (
            term_with(0, 9, 10, **BINARY),
            "Use sparse_categorical_crossentropy, with 10 softmax units in head.",
        ),
        (term_with(-3, 3, 500, **BINARY), "Use mean_squared_error, with no activation in head."),
        (
            term_with(0, 1, 2, kind="categorical"),
            "Use binary_crossentropy, with one sigmoid unit in head.",
        ),
        (CLASSIFIER | term_with(1, 5, 5), "Subtract 1 from the labels, so that they start at 0."),
        (CLASSIFIER | term_with(0, 7, 8), "Give head 8 units, one for each class."),
    ],
)
def test_the_one_fix_suits_the_targets(tmp_path, term, advice):
    primary, *_ = diagnose(history(tmp_path / "run", term=term))
    assert primary.advice == advice and "step" not in primary.headline


@pytest.mark.parametrize(("inputs", "word"), [(IMAGES, "255"), ({}, "Standardise")])
def test_only_pixels_are_to_be_divided_by_255(tmp_path, inputs, word):
    (found,) = diagnose(history(tmp_path / "run", curves=RAW, task={"inputs": inputs}))
    assert [one for one in ("255", "Standardise") if one in found.advice] == [word]


def test_numbers_have_sensible_digits():
    values = 1.5218e19, 15218.09, 0.012345, -0.0, 7
    assert list(map(number, values)) == ["1.52e+19", "15,200", "0.0123", "0", "7"]
    assert from_to(0.69314, 0.69302) == "from 0.6931 to 0.693"
    assert (course(0, 0), span(0, 0)) == ("stayed at 0", "are all 0")


def test_a_run_that_goes_on_is_told_of_mistakes_but_not_of_slow_progress(tmp_path):
    assert diagnose(history(tmp_path / "slow", skill=0), has_ended=False) == []
    (found,) = diagnose(history(tmp_path / "raw", skill=0, curves=RAW), has_ended=False)
    assert (found.step, found.cause) == (1, "input_scale")


@pytest.mark.parametrize(
    ("watched", "ending"), [(False, " (optimizer.learning_rate=0.0001)."), (True, ".")]
)
def test_effects_give_no_advice_against_the_verdict(tmp_path, watched, ending):
    wrecked = {"updates/*/kernel": np.where(STEPS < 50, 0.8, 1e-8), "dead_units/late": 0.9}
    primary, *effects = diagnose(history(tmp_path / "r", skill=0, curves=wrecked, watched=watched))
    assert primary.advice == f"Lower the optimizer's learning_rate from 0.001 to 0.0001{ending}"
    assert {"stuck", "dead_units", "no_learning"} <= {effect.kind for effect in effects}
    assert all("mend that first" in effect.advice and not effect.remedies for effect in effects)


def test_the_command_prints_one_verdict_and_a_second_mistake_apart(tmp_path, capsys):
    run = history(tmp_path / "run", skill=0, term={"functions": ["relu"]}, curves=RAW)
    command.main([str(run.path)])
    out = capsys.readouterr().out
    parts = [
        "(final_activation)",
        "Unreachable",
        "With the same cause",
        "- No learning",
        "Large in",
    ]
    places = [out.index(part) for part in parts]
    assert places == sorted(places) and out.count("Verdict") == 1


def test_remedies_reach_the_json_the_stored_findings_and_the_results(tmp_path, capsys):
    run = history(tmp_path / "run", curves={"gradients/stem/kernel": from_step(250, 0.5, 99)})
    command.main([str(run.path), "--json"])
    (printed,) = json.loads(capsys.readouterr().out)
    lower = "Lower the optimizer's learning_rate from 0.001 to 0.0001"
    assert printed["remedies"] == [
        {"sentence": f"{lower}.", "overrides": ["optimizer.learning_rate=0.0001"]},
        {"sentence": "Clip the gradients.", "overrides": []},  # This config has no such key.
        {"sentence": "Normalise the input of stem.", "overrides": []},
    ]
    assert printed["advice"] == (
        f"{lower} (optimizer.learning_rate=0.0001). Or clip the gradients. Or normalise the "
        "input of stem."
    )
    assert stored_findings(run) == diagnose(run)
    assert normscope.read(run.path).findings[0]["remedies"] == printed["remedies"]


def test_a_kept_fault_gets_remedies_even_if_the_logs_are_lost(tmp_path):
    run = history(tmp_path / "run", status="diverged")
    run.metrics_path.write_text("")
    fault = Finding("non_finite", 7, "late", "It overflowed.", "", None, "forward")
    (found,) = diagnose(run, fault=fault)
    assert found.cause == "unknown" and "without a guard" in found.advice
    (found,) = diagnose(run, fault=replace(fault, cause="learning_rate_high"))
    assert found.remedies[0].overrides == ["optimizer.learning_rate=0.0001"]


def test_a_label_that_stopped_tensorflow_is_named(tmp_path):
    error = "Received a label value of 10 which is outside the valid range of [0, 10)."
    write_run(tmp_path / "run", {}, steps=[0], status="failed", error=error)
    (tmp_path / "run" / "metrics.jsonl").write_text("")
    (found,) = diagnose(RunDirectory(tmp_path / "run"))
    assert (found.step, found.cause) == (1, "labels") and "from 0 to 9" in found.advice


@pytest.mark.parametrize(
    ("decay", "skill", "kinds"),
    [(0.01, 0.4, []), (0.01, 0.1, ["shrinking_weights"]), (0, 0.4, ["large_updates"])],
)
def test_a_layer_that_decay_has_pruned_matters_only_below_a_linear_model(
    decay, skill, kinds, tmp_path
):
    size = from_step(25, 1, 1e-3 if decay else 1)
    curves = {"kernel_gain/*": size, "weights/*/kernel": 8 * size, "updates/*/kernel": 0.05}
    config = {"optimizer": {"learning_rate": 1e-3, "weight_decay_gradient": decay}}
    run = history(tmp_path / "run", skill=skill, curves=curves, config=config)
    assert [finding.kind for finding in diagnose(run)][:1] == kinds
