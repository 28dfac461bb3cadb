"""`normscope compare` and `Results.compare`: against NumPy, and against the page's sentences."""

import csv
import json
import shutil

import numpy as np
import pytest
from scipy import stats

import normscope
from histories import HOSTILE, STEPS, ablated, healthy
from normscope.commands import compare
from normscope.errors import UserError

SHALLOW, DEEP = "num_steps=1 learning_rate=1e-3", "num_steps=2"


def printed(capsys, *arguments):
    capsys.readouterr()
    assert compare.main(list(map(str, arguments))) == 0
    return capsys.readouterr().out


@pytest.mark.plain
def test_two_runs_part_where_the_difference_was_planted(sweep, tmp_path, capsys):
    pair, late = (sweep / "0", sweep / "3"), healthy(0)["norms/late"][STEPS == 200][0]
    found = json.loads(printed(capsys, *pair, "--json", "-o", tmp_path / "parted.csv"))
    assert (found["step"], found["tag"], found["last_step"]) == (200, "norms/late", 500)
    first, second = found["curves"]
    expected = {"tag": "norms/late", "step": 200, "first": late, "second": 3 * late}
    assert first == pytest.approx(expected | {"largest_factor": 3})
    assert (second["tag"], second["step"]) == ("norms/stem", 300)
    with (tmp_path / "parted.csv").open(encoding="utf-8-sig") as file:
        assert [row["step"] for row in csv.DictReader(file)] == ["200", "300"]
    assert normscope.read(*pair).compare() == found
    assert normscope.read(sweep).compare("0", "3")["curves"] == found["curves"]
    assert f"at step 200, in norms/late: {late:.4g} against {3 * late:.4g}." in printed(
        capsys, *pair
    )
    assert "They agree in every layer up to step 500" in printed(capsys, *pair, "--factor", "3.1")
    with pytest.raises(UserError, match="--overwrite"):
        printed(capsys, *pair, "-o", tmp_path / "parted.csv")

    diverged = json.loads(printed(capsys, sweep, "1", "4", "--json"))["curves"]
    assert [(c["tag"], c["step"], c["second"]) for c in diverged] == [("norms/middle", 500, "NaN")]
    assert HOSTILE in printed(capsys, sweep, "0", "1", "--factor", "1")


@pytest.mark.plain
def test_filters_and_folders_of_seeds_give_the_ranking(ablation, tmp_path, capsys):
    found = json.loads(printed(capsys, ablation, SHALLOW, DEEP, "--json", "--step", "400"))
    assert (found["first"]["runs"], found["second"]["runs"]) == (list("012"), list("345"))
    window = (STEPS >= 200) & (STEPS <= 400)
    rows = {row["tag"]: row for row in found["curves"]}
    assert list(rows)[:2] == ["norms/added", "norms/late"]
    assert (rows["norms/added"]["first"], rows["norms/added"]["score"]) == (None, None)
    tag = "gradients/head/kernel"
    a, b = ([ablated(depth, seed)[tag][window].mean() for seed in range(3)] for depth in (1, 2))
    score = abs(stats.ttest_ind(np.log(a), np.log(b)).statistic) * np.sqrt(2 / 3)
    noise = np.expm1(np.sqrt(np.log([a, b]).var(axis=1, ddof=1).mean()))
    expected = [*stats.gmean([a, b], axis=1), stats.gmean(b) / stats.gmean(a), noise, score]
    assert list(rows[tag].values())[1:] == pytest.approx(expected, rel=1e-4)
    assert normscope.read(ablation).compare(SHALLOW, DEEP, step=400) == found

    for number in range(6):
        shutil.copytree(ablation / str(number), tmp_path / "ab"[number // 3] / str(number))
    shutil.copytree(ablation / "5", tmp_path / "b" / "again")
    arguments = tmp_path / "a", tmp_path / "b", "--step", "400"
    assert json.loads(printed(capsys, *arguments, "--json"))["curves"] == found["curves"]
    text = printed(capsys, *arguments, "--collection", "gradients")
    assert "a repeated seed: b/5 (finished)" in text
    assert ("of the 8 shared curves" in text, "norms/" in text) == (True, False)


@pytest.mark.plain
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("{0} {0}/1", "both hold the run"),
        ("{0} num_steps=1 num_steps=2", "holds 2 settings.*'num_steps=1 learning_rate=0.001'"),
        ("{0} 0 num_steps=2", r"holds 0 \(finished\), but a ranking needs two"),
        ("{0} 0 num_steps=3", "The second side has num_steps=3, but model.num_steps is 1, 2"),
        ("{0}/0 {0}/1 --factor 0.5", "should be 1 or more"),
        ("{0}/0 {0}/1 --step 5", "these are two runs"),
        ("{0}/0 {0}/9", "does not exist"),
    ],
)
def test_what_cannot_be_compared_gets_a_message(ablation, arguments, message):
    with pytest.raises(UserError, match=message):
        compare.main([word.format(ablation) for word in arguments.split()])
