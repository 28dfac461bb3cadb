"""The score of a trial, the sum of several changes, and the reading of a range test."""

import numpy as np
import pytest

from histories import write_run
from normscope.diagnosis.curves import Curves
from normscope.repairing.changes import Change, overrides_of, with_change
from normscope.repairing.range_test import RangeTest, rate_overrides
from normscope.repairing.scores import Score
from normscope.runs.directory import RunDirectory
from normscope.runs.task import Optimizer, TaskDescription, Term, Values, write_task

pytestmark = pytest.mark.plain

FLAGS = Values(low=0, high=1, mean=0.5, std=0.5, whole=True, distinct=2)
AMOUNTS = Values(low=-3, high=3, mean=0, std=1, whole=False, distinct=99)


def task_of(**targets):
    shared = {"loss": "l", "kind": "squared", "layer": "head", "outputs": AMOUNTS}
    shapes = {"output_shape": [8, 1], "target_shape": [8, 1]}
    return TaskDescription(
        terms={n: Term(targets=t, **shared, **shapes) for n, t in targets.items()}
    )


def curves_of(folder, **metrics):
    logged = {f"eval/{name.replace('__', '/')}": values for name, values in metrics.items()}
    logged = {"eval/losses/total": [5.0, 4.0]} | logged
    return Curves(write_run(folder, logged, steps=[10, 20]) / "metrics.jsonl")


@pytest.mark.parametrize(
    ("task", "metrics", "errors"),
    [
        (task_of(l=AMOUNTS), {"mse": [9, 4], "mae": [3, 2]}, [3, 2]),
        (task_of(l=FLAGS), {"accuracy": [0.5, 1], "brier": [0.25, 0.125]}, [0.25, 0.125]),
        (task_of(), {"accuracy": [0.5, 0.75]}, [0.5, 0.25]),
        (task_of(), {"photometric_error": [8, np.nan]}, [8, np.inf]),
        (task_of(a=AMOUNTS, b=FLAGS), {"a__mae": [8, 2], "b__brier": [0.5, 0.5]}, [2, 1]),
        (task_of(), {"losses__weight_decay": [1, 2]}, [4, 2]),
    ],
)
def test_an_error_does_not_depend_on_the_loss_or_its_penalty(tmp_path, task, metrics, errors):
    curves = curves_of(tmp_path / "run", **metrics)
    np.testing.assert_allclose(Score.of(curves, task).errors(curves).values, errors)


def test_flags_that_become_classes_under_another_loss_stay_comparable(tmp_path):
    as_amounts = curves_of(tmp_path / "a", mse=[0.5, 0.25], mae=[0.75, 0.5])
    as_classes = curves_of(tmp_path / "b", brier=[0.25, 0.125])
    score = Score.of(as_amounts, task_of(l=FLAGS))
    assert [score.errors(curves).last for curves in (as_amounts, as_classes)] == [0.25, 0.125]
    assert Score.of(as_amounts, task_of(l=AMOUNTS)).errors(as_classes).last == np.inf


def test_an_output_that_may_be_a_distance_is_judged_by_its_own_loss(tmp_path):
    curves, task = curves_of(tmp_path / "run", mse=[0.25, 2], mae=[0.5, 1]), task_of(l=FLAGS)
    task.terms["l"].kind, task.terms["l"].prefers_errors = "other", True
    assert Score.of(curves, task).errors(curves).values.tolist() == [5, 4]
    assert Score.of(curves, task, is_loss_blamed=True).errors(curves).values.tolist() == [0.25, 2]


@pytest.mark.parametrize(
    ("texts", "groups"),
    [
        (["optimizer.learning_rate=1", "optimizer.learning_rate=2"], ["optimizer.learning_rate=2"]),
        (
            ["optimizer=adam optimizer.learning_rate=1", "seed=1", "optimizer.learning_rate=2"],
            ["seed=1", "optimizer=adam optimizer.learning_rate=2"],
        ),
        (
            ["optimizer.momentum=0.9 optimizer.clip_value=1", "optimizer=adam"],
            ["optimizer.clip_value=1", "optimizer=adam"],
        ),
    ],
)
def test_a_later_change_takes_the_place_of_what_it_contradicts(texts, groups):
    changes = ()
    for text in texts:
        changes = with_change(changes, Change("", tuple(text.split())))
    assert [" ".join(change.overrides) for change in changes] == groups
    assert overrides_of(changes) == " ".join(groups).split()


def test_a_group_keeps_its_share_of_the_rate():
    settings = {"optimizer.learning_rate": 0.5, "optimizer.groups.body.learning_rate": 0.05}
    assert rate_overrides(settings, 0.01) == [
        "optimizer.learning_rate=0.01",
        "optimizer.groups.body.learning_rate=0.001",
    ]


def range_test_on(folder, losses):
    path = write_run(folder, {"losses/total": losses}, steps=range(1, len(losses) + 1))
    write_task(RunDirectory(path), TaskDescription(optimizers=[Optimizer(kind="SGD")]))
    return RangeTest.of(RunDirectory(path))


@pytest.mark.parametrize("curvature", [1, 30, 1000])
def test_the_suggested_rate_is_stable_and_near_the_limit_of_gradient_descent(tmp_path, curvature):
    """On a quadratic, a rate above 2 over the largest curvature diverges."""
    curvatures, losses = curvature * np.logspace(-3, 0, 20), []
    place = curvatures**-0.5
    for rate in 1e-6 * 1e7 ** (np.arange(100) / 100):
        losses.append(min(curvatures @ place**2, 1e30))
        place = place * (1 - rate * curvatures)
    assert 0.2 < range_test_on(tmp_path / "run", losses).best_rate * curvature < 2


def test_noise_suggests_no_rate(tmp_path):
    losses = 2 + 0.2 * np.random.default_rng(0).normal(size=80)
    assert range_test_on(tmp_path / "run", losses).best_rate is None
