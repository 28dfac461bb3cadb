"""Muon against NumPy's singular value decomposition."""

import keras
import numpy as np
import pytest

import harness
from normscope.errors import UserError
from normscope.runtime.arrays import read_arrays
from normscope.runtime.groups import Group
from normscope.training.fused_adam import fuse_update
from normscope.training.muon import Muon
from normscope.training.optimizers import can_update_by_row

# A kernel's shape, and its number of units.
SHAPES = {
    "tall": ((12, 5), 5),
    "wide": ((4, 9), 9),
    "conv": ((3, 3, 4, 10), 10),
    "depthwise": ((3, 3, 16, 1), 16),
    "query": ((8, 2, 4), 8),
}


def by_svd(matrix, steps):
    left, values, right = np.linalg.svd(matrix / np.linalg.norm(matrix), full_matrices=False)
    for _ in range(steps):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return left * values @ right


def trained(optimizer, name, gradients):
    weight = keras.Variable(np.zeros(gradients.shape[1:], "f"), name=name)
    optimizer.build([weight])
    fuse_update(optimizer)
    for gradient in gradients:
        optimizer.apply([keras.ops.convert_to_tensor(gradient)], [weight])
    return weight.numpy()


def gradients_of(shape):
    return np.random.default_rng(0).normal(size=(4, *shape)).astype("f")


@pytest.mark.parametrize(("gain", "steps"), [(0.25, 3), (0.6, 5)])
@pytest.mark.parametrize(("shape", "units"), SHAPES.values(), ids=SHAPES)
def test_a_kernel_follows_its_orthogonalised_nesterov_momentum(shape, units, gain, steps):
    gradients = gradients_of(shape)
    expected, momentum = 0, 0
    for gradient in gradients.reshape(4, -1, units).astype(float):
        momentum = 0.8 * momentum + 0.2 * gradient
        direction = by_svd(0.8 * momentum + 0.2 * gradient, steps)
        expected -= 0.1 * gain * max(gradient.shape) ** 0.5 * direction
    optimizer = Muon(learning_rate=0.1, beta_1=0.8, gain=gain, orthogonal_steps=steps)
    found = trained(optimizer, "kernel", gradients)
    np.testing.assert_allclose(found, expected.reshape(shape), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "shape", "patterns"),
    [
        ("bias", (5,), []),
        ("kernel", (7, 1), []),
        ("embeddings", (6, 4), []),
        ("kernel", (6, 4), ["kern*"]),
    ],
)
def test_all_else_takes_adam_s_step(name, shape, patterns):
    settings = {"learning_rate": 0.1, "beta_1": 0.8, "beta_2": 0.9, "epsilon": 1e-2}
    found = trained(Muon(adam_variables=patterns, **settings), name, gradients_of(shape))
    expected = trained(keras.optimizers.Adam(**settings), name, gradients_of(shape))
    np.testing.assert_array_equal(found, expected)


def test_a_kernel_without_a_gradient_stays_where_it_is():
    assert not trained(Muon(), "kernel", np.zeros((2, 4, 4), "f")).any()


@pytest.mark.full
def test_patterns_name_variables_as_the_run_does_and_a_group_may_take_another_rule():
    def first_steps(*overrides):
        job = harness.job(*overrides, "collections=none")
        job.step(job.batches.at(1), 1, 0.01, recording=False)
        return read_arrays(job.network.trainable)

    adam = first_steps("optimizer=adam")
    group = "+optimizer.groups.g={variables:[hidden],_target_:keras.optimizers.Adam,epsilon:1e-8}"
    for settings, orthogonalised in (
        ((), {"hidden/kernel"}),
        (("optimizer.adam_variables=[hidden]",), {"head/kernel"}),
        ((group,), set()),
    ):
        muon = first_steps("optimizer=muon", *settings)
        assert {name for name in adam if (adam[name] != muon[name]).any()} == orthogonalised


@pytest.mark.parametrize(("name", "can"), [("muon", True), ("sgd", True), ("adafactor", False)])
def test_servers_may_cut_up_a_table_only_under_a_rule_that_keeps_rows_apart(name, can):
    assert can_update_by_row(Group("", [], harness.compose(f"optimizer={name}").optimizer)) == can


def test_a_mistyped_pattern_is_refused():
    with pytest.raises(UserError, match=r"optimizer.adam_variables: 'hiden' matches no.*hidden"):
        harness.job("optimizer=muon", "optimizer.adam_variables=[hiden]")
