import re
import shutil

import numpy as np
import pytest
from originals.harness import check_folder

from harness import REFERENCE, ROOT, finish, start_warm, tiered

RESULT = (
    r"^(output|loss|norms|grad|grad_norm|extra|training|end_points|greedy|target)/"
    r"|/(value|in_total|output)|gradient/"
)
LARGE = ("inception", "pnasnet", "efficientnet", "taskonomy_colorization", "learned_optimizer")
FOLDERS = [folder.name for folder in sorted(REFERENCE.iterdir())]


@pytest.mark.parametrize("name", tiered(FOLDERS, [n for n in FOLDERS if not n.startswith(LARGE)]))
def test_models_match_their_originals(name):
    folder = REFERENCE / name
    comparisons = check_folder(folder)
    results = {n for n in np.load(folder / "case.npz") if re.search(RESULT, n)}
    assert results
    assert {c.name for c in comparisons} >= results
    assert [c for c in comparisons if not c.error <= 1e-4] == []


def test_a_result_that_nothing_computes_fails_in_a_folder_without_a_model(tmp_path):
    case = dict(np.load(REFERENCE / "taskonomy_losses" / "case.npz"))
    np.savez(tmp_path / "case.npz", **case | {"mse/value": 1.0, "mse/invented": 1.0})
    assert [c.name for c in check_folder(tmp_path) if not c.passed] == ["mse/value", "mse/invented"]


@pytest.mark.full
def test_the_script_fails_on_a_wrong_or_missing_array(tmp_path):
    folder = shutil.copytree(REFERENCE / "vqa_attention", tmp_path / "altered")
    case = dict(np.load(folder / "case.npz"))
    case |= {"norms/query": case["norms/query"] * 1.0003, "norms/invented": np.ones(4)}
    np.savez(folder / "case.npz", **case)
    out, _ = finish(start_warm(folder, script=ROOT / "scripts" / "parity.py"), exit_code=1)
    failed = [line.split()[-1] for line in out.splitlines() if "FAIL" in line]
    assert failed == ["norms/query", "norms/invented"]
