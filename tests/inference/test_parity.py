import shutil

import numpy as np
import pytest

from harness import REFERENCE, ROOT, finish, start
from normscope.inference.parity import check_folder


@pytest.mark.parametrize("folder", sorted(REFERENCE.iterdir()), ids=lambda folder: folder.name)
def test_models_match_their_originals(folder):
    comparisons = check_folder(folder)
    assert {c.name.split("/")[0] for c in comparisons} == {
        "output",
        "loss",
        "norms",
        "grad",
        "extra",
    }
    assert [c for c in comparisons if not c.error <= 1e-4] == []


def test_the_script_fails_on_a_wrong_or_missing_array(tmp_path):
    folder = shutil.copytree(REFERENCE / "vqa_attention", tmp_path / "altered")
    case = dict(np.load(folder / "case.npz"))
    case |= {"norms/query": case["norms/query"] * 1.0003, "norms/invented": np.ones(4)}
    np.savez(folder / "case.npz", **case)
    out, _ = finish(start(folder, script=ROOT / "scripts" / "parity.py"), exit_code=1)
    failed = [line.split()[-1] for line in out.splitlines() if "FAIL" in line]
    assert failed == ["norms/query", "norms/invented"]
