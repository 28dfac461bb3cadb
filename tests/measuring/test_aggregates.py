import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from normscope import collect
from normscope.measuring.aggregates import aggregate_recorded, merge, summarize
from normscope.measuring.recorder import Recorder


def aggregate(collection, values, mask=None):
    recorder = Recorder()
    with recorder.recording([collection]):
        collect(collection, "x", values, mask)
    return aggregate_recorded(recorder, histograms=[collection])


@pytest.mark.parametrize("xla", [False, True])
def test_uneven_parts_merge_into_the_masked_statistics_of_the_whole(xla):
    random = np.random.default_rng(0)
    x = random.lognormal(size=(10, 7, 4)).astype(np.float32)
    mask = random.random((10, 7)) < np.linspace(0, 1, 10)[:, None]
    x[~mask] = np.nan  # Padding may hold anything.
    norms = np.linalg.norm(x, axis=-1)[mask]

    part = tf.function(lambda x, mask: aggregate("norms", x, mask), jit_compile=xla)
    summary = summarize(merge(part(x[:3], mask[:3]), part(x[3:], mask[3:])), "eval/")

    assert summary.scalars == pytest.approx(
        {"eval/norms/x": norms.mean(), "eval/norms_max/x": norms.max()}, rel=1e-5
    )
    counts, edges = summary.histograms["eval/histograms/norms/x"]
    assert (edges[0], edges[-1]) == pytest.approx((norms.min(), norms.max()), rel=1e-5)
    np.testing.assert_array_equal(counts, np.histogram(norms, [0, *edges[1:-1], np.inf])[0])


@given(st.lists(st.floats(-(2.0**30), 2.0**30, width=32, allow_subnormal=False), min_size=1))
def test_a_histogram_holds_each_value_once_in_a_bin_that_covers_it(numbers):
    values = np.array(numbers, np.float32)
    counts, edges = summarize(aggregate("mine", values)).histograms["histograms/mine/x"]
    assert counts.sum() == len(values)
    assert len(counts) <= 48
    assert (np.diff(edges) >= 0).all()
    below = np.cumsum(counts)
    assert ((values[:, None] < edges[1:]).sum(axis=0) <= below).all()
    assert ((values[:, None] <= edges[1:]).sum(axis=0) >= below).all()


def test_activations_log_their_share_of_zeros():
    summary = summarize(aggregate("activations", np.float32([[0, 0, 0, 2], [0, 0, 0, 0]]), [1, 0]))
    assert summary.scalars == {"activations_zeros/x": 0.75}


def test_non_finite_values_show_in_the_mean_and_stay_out_of_the_histogram():
    summary = summarize(aggregate("mine", np.float32([1, 2, np.nan, np.inf])))
    counts, edges = summary.histograms["histograms/mine/x"]
    assert np.isnan(summary.scalars["mine/x"])
    assert counts.sum() == 2
    assert np.isfinite(edges).all()


def test_a_fully_masked_tensor_logs_nothing():
    assert summarize(aggregate("norms", np.ones((2, 3), np.float32), [0, 0])) == ({}, {})
