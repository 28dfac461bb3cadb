"""The benchmark's arithmetic and its handling of absent peers. Nothing here is timed."""

import sys
from pathlib import Path

import pytest
from benchmark import headline, lacking
from benchmarks.contest import Contender, contest

pytestmark = pytest.mark.plain


def test_a_logging_step_counts_once_in_twenty_five_and_warm_up_not_at_all(tmp_path, monkeypatch):
    (tmp_path / "fake.py").write_text(
        "from benchmarks.worker import serve\n"
        "steps = iter([99, 1, 2, 6])\n"
        "serve(lambda _: {'step': [s := next(steps)], 'recording': [s + 3], 'writing': [2]})"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    fake = Contender("fake", Path(sys.executable), "fake")
    fake._command[-1] = "fake"
    absent = Contender("absent", tmp_path / "python", "t2t_peer")
    broken = Contender("broken", Path(sys.executable), "nothing")
    found = contest([fake, absent, broken], repeats=3, steps=1)
    assert found["fake"]["seconds"] == pytest.approx(2 + (3 + 2) / 25)
    assert "is not installed" in found["absent"]["skipped"]
    assert "exit code 1" in found["broken"]["failed"]
    assert [line.split(":")[0] for line in lacking({"vqa": found}, "failed")] == ["vqa broken"]


def test_the_headline_has_the_worst_of_each_and_nothing_unmeasured():
    ratios = headline(
        {
            "vqa": {"speedup": 1.5, "collections_overhead": 0.001},
            "default": {"collections_overhead": 0.01},
            "input": {"a": {"share": 0.02}, "b": {"share": 0.01}, "c": {"skipped": "no data"}},
        }
    )
    keys = ("vqa_speedup", "depth_speedup", "collections_overhead", "input_wait")
    assert [ratios[key] for key in keys] == [1.5, None, 0.01, 0.02]
