"""An .npz file is read only as far as it is needed."""

import tracemalloc
import zipfile

import numpy as np
import pytest

from normscope import UserError
from normscope.families.generic import arrays

X = np.random.default_rng(0).normal(size=(200, 3))
Y = np.arange(200) % 2
NAMES = np.array([f"p{number // 5}" for number in range(200)], object)


def loaded(path, **settings):
    return arrays.load(
        root=str(path), task=None, validation_fraction=0.1, test_fraction=0.1, **settings
    )


def test_unused_arrays_are_neither_refused_nor_loaded(tmp_path):
    unused = {
        "feature_names": NAMES[:3],
        "ids": NAMES,
        "y_train_raw": NAMES,
        "pictures": np.zeros((200, 10**5), np.uint8),
        "reports": np.zeros(200, "U25000"),
    }
    np.savez_compressed(tmp_path / "more.npz", x_train=X, y_train=Y, **unused)
    with zipfile.ZipFile(tmp_path / "more.npz", "a") as archive:
        archive.writestr("README.txt", "No array.")
    np.savez(tmp_path / "bare.npz", x_train=X, y_train=Y)
    expected = loaded(tmp_path / "bare.npz").fingerprint
    tracemalloc.start()
    try:
        assert loaded(tmp_path / "more.npz").fingerprint == expected
        assert tracemalloc.get_traced_memory()[1] < 5e6  # Each large array has 2e7 bytes.
    finally:
        tracemalloc.stop()


def test_a_group_that_cannot_be_read_is_named(tmp_path):
    np.savez(path := tmp_path / "mine.npz", x_train=X, y_train=Y, patients=NAMES, site=NAMES)
    with pytest.raises(UserError, match=r"patients in .* Python objects.* data.group=null"):
        loaded(path)
    with pytest.raises(UserError, match=r"site in .* Python objects"):
        loaded(path, group="site")
    assert len(loaded(path, group=None).splits) == 3


def test_the_problems_of_a_file_come_in_one_message(tmp_path):
    gaps = np.where(X > 2, np.nan, X)
    np.savez(tmp_path / "mine.npz", x_train=gaps, y_train=NAMES, x_val=X, y_val=Y[1:], x_test=X)
    with pytest.raises(UserError, match="4 problems") as refusal:
        loaded(tmp_path / "mine.npz")
    for part in ("no y_test", "y_train in", "x_train in", "[199]"):
        assert part in str(refusal.value)
