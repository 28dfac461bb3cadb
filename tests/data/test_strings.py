"""Strings mean the same in each of NumPy's types for them."""

import numpy as np
import pytest
from safetensors.numpy import load, save

from normscope.data.example_keys import row_keys
from normscope.data.strings import dtype_name, packed, unpacked
from normscope.runs import migrate

pytestmark = pytest.mark.plain

TEXTS = [["ab", "c"], ["a", "bc"], ["", "naïve"], ["ab", "c"]]
ENCODED = [[text.encode() for text in row] for row in TEXTS]
FORMS = [np.array(TEXTS, kind) for kind in (str, "U40", object, "T")]
FORMS += [np.array(ENCODED, kind) for kind in (bytes, object)]


@pytest.mark.parametrize("array", FORMS, ids=lambda array: str(array.dtype))
def test_strings_are_named_hashed_and_stored_by_value(array):
    assert dtype_name(array) == "string"
    keys = row_keys(array).tolist()
    assert keys == row_keys(FORMS[0]).tolist()
    assert keys[0] == keys[3]
    assert len(set(keys)) == 3
    assert unpacked(load(save(packed({"a/b": array}))))["a/b"].tolist() == ENCODED


def test_any_bytes_survive_storing():
    arrays = {"raw": np.array([b"\xff\0", b"", b"\0"], object), "none": np.array([b""], object)}
    np.testing.assert_equal(unpacked(load(save(packed(arrays)))), arrays)


def test_a_stored_run_may_name_strings_as_numpy_does():
    batch = {name: {"shape": [], "dtype": name} for name in ("str288", "bytes64", "object", "int8")}
    found = migrate.data_description({"batch": batch, "assets": {}})["batch"]
    assert [layout["dtype"] for layout in found.values()] == ["string"] * 3 + ["int8"]
