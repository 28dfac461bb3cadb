"""`trainer.eval_batches` cuts a pass short, and every place that shows the score says so."""

import json

import pytest

import harness
import normscope
from normscope.commands import evaluate, report
from normscope.diagnosis.curves import Curves
from normscope.review.entries import best_monitored


def test_a_partial_score_is_marked_and_evaluate_scores_the_whole_split(train, tmp_path, capsys):
    run = train("trainer.eval_batches=1")
    out = capsys.readouterr().out
    assert "(on 76% of the split, best)" in out
    assert "took 76% of the validation split and 43% of the test split" in out
    assert run.state["metrics"]["test/scored_share"] == pytest.approx(16 / 37)
    best = best_monitored(harness.compose().model_dump(), Curves(run.path / "metrics.jsonl"))
    assert best.text.endswith("(on 76% of the split)")
    assert report.main([str(run.path), "-o", str(tmp_path / "runs.tex")]) == 0
    assert "test/scored\\_share" in (tmp_path / "runs.tex").read_text()

    capsys.readouterr()
    assert evaluate.main([str(run.path), "hardware.threads=1", "--json"]) == 0
    whole = json.loads(capsys.readouterr().out)
    assert (whole["test/seen"], "test/scored_share" in whole) == (37, False)
    assert normscope.load(run.path).evaluate("trainer.eval_batches=2")["test/seen"] == 32
