"""The audit's walk, against a made-up registry, since the CPU build has no GPU kernels."""

import pytest
import tensorflow as tf
from audit import placement
from tensorflow.core.framework.kernel_def_pb2 import KernelDef


@pytest.fixture(autouse=True)
def kernels(monkeypatch):
    """As in TensorFlow, int32 addition keeps its arguments on the host. Here, Cos has no kernel."""
    on_host = KernelDef(host_memory_arg=["x", "y", "z"])
    on_host.constraint.add(name="T").allowed_values.list.type.append(tf.int32.as_datatype_enum)
    special = {"AddV2": [on_host, KernelDef()], "Cos": []}
    monkeypatch.setattr(placement, "_gpu_kernels", lambda op: special.get(op, [KernelDef()]))


def audited(function):
    traced = tf.function(function, autograph=False).get_concrete_function(tf.zeros([2**15]))
    return placement.audit(traced.graph)


def test_int32_arithmetic_is_found_inside_called_functions_and_int64_is_not():
    def shifted(dtype):
        return audited(lambda x: tf.function(lambda x: tf.cast(x, dtype) + 1)(x))

    assert shifted(tf.int32).large_on_host == {"AddV2": 2 * 4 * 2**15}  # There and back.
    assert not shifted(tf.int64).large_on_host


def test_an_op_without_a_kernel_counts_unless_it_is_unused_or_constant():
    assert audited(tf.cos).without_kernel == {"Cos": 1}
    assert not audited(lambda x: [tf.cos(x), x * tf.cos(1.0)][1]).without_kernel


def test_a_branch_on_a_result_is_a_wait():
    found = audited(lambda x: tf.cond(tf.reduce_sum(x) > 0, lambda: x, lambda: tf.cos(x)))
    assert found.waits["StatelessIf"] == found.without_kernel["Cos"] == 1
