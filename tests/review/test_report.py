"""The report's tables and `normscope.read`, against answers worked out by hand or by NumPy."""

import csv
import io
import shutil
import statistics
import subprocess
import sys
from itertools import product

import numpy as np
import pandas as pd
import pytest

import normscope
from histories import HOSTILE, STEPS, ablated, healthy, write_run
from normscope.commands import report
from normscope.errors import UserError
from normscope.review.tables import mean_and_spread


def exported(sweep, path, *flags):
    assert report.main([str(sweep), "-o", str(path), *flags]) == 0
    return path.read_text(encoding="utf-8-sig")


def test_the_csv_has_what_differs_and_no_formula(sweep, tmp_path):
    rows = list(csv.DictReader(io.StringIO(exported(sweep, tmp_path / "runs.csv"))))
    assert [row["status"] for row in rows[3:]] == ["finished", "diverged", "killed", "not started"]
    assert [row["seed"] for row in rows] == list("0120123")
    assert "optimizer.beta" not in rows[0]
    assert rows[1]["name"] == f"'{HOSTILE}"
    assert rows[4]["note"] == "Non-finite value at step 500 (forward) in middle"


def test_a_job_that_waits_is_listed_from_a_folder_above_its_sweep(sweep, tmp_path):
    shutil.copytree(sweep, tmp_path / "outputs" / "sweeps" / "first")
    assert normscope.read(tmp_path / "outputs").runs[-1]["status"] == "not started"
    assert len(normscope.read(tmp_path / "outputs/sweeps/first/0").runs) == 1


def test_a_job_that_waits_is_listed_if_the_sweep_is_given_by_its_plan(sweep):
    assert normscope.read(sweep / "sweep.json").runs[-1]["status"] == "not started"


def test_means_over_seeds_leave_out_and_count_the_runs_that_did_not_finish(sweep, tmp_path):
    low, high = csv.DictReader(io.StringIO(exported(sweep, tmp_path / "s.csv", "--over-seeds")))
    scores = [healthy()["eval/losses/total"].min() * (1 + number / 100) for number in range(4)]
    assert float(low["best eval/losses/total mean"]) == pytest.approx(statistics.mean(scores[:3]))
    assert float(low["best eval/losses/total std"]) == pytest.approx(np.std(scores[:3], ddof=1))
    assert float(high["best eval/losses/total mean"]) == pytest.approx(scores[3])
    assert [high[key] for key in ("n", "failed", "unfinished")] == ["1", "2", "1"]


def test_folds_are_one_setting_whatever_their_sizes_have_decided(tmp_path):
    for number, (width, fold) in enumerate(product([8, 16], range(3))):
        model = {"width": width, "spec": {"fitted": ["optimizer.weight_decay_gradient"]}}
        config = {"model": model, "data": {"fold": fold}}
        config["optimizer"] = {"weight_decay_gradient": 0.1 if fold else 0.2}
        write_run(tmp_path / "runs" / str(number), healthy(), config=config)
    text = exported(tmp_path / "runs", tmp_path / "s.csv", "--over-seeds")
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [(row["model.width"], row["n"]) for row in rows] == [("8", "3"), ("16", "3")]
    assert "optimizer.weight_decay_gradient" not in rows[0]


def test_markdown_keeps_its_columns_and_shows_markup_as_text(sweep, tmp_path):
    lines = exported(sweep, tmp_path / "runs.md").splitlines()
    assert len({line.replace("\\|", "").count("|") for line in lines}) == 1
    assert "\\<img" in lines[3]


@pytest.mark.parametrize(
    ("mean", "spread", "text"),
    [
        (0.94833, 0.005774, "0.9483 ± 0.0058"),
        (0.41914, 0.00997, "0.419 ± 0.010"),
        (10.8123, 1.26, "10.8 ± 1.3"),
        (1234.5, 250.0, "1234 ± 250"),
        (0.5, 0.0, "0.5000 ± 0.0000"),
        (2.345e13, 1.2e12, "(2.35 ± 0.12)e13"),
        (0.123456, None, "0.1235"),
        (float("nan"), None, "NaN"),
    ],
)
def test_a_mean_has_as_many_digits_as_its_spread_allows(mean, spread, text):
    assert mean_and_spread(mean, spread) == text


def test_a_latex_table_has_the_markdown_table_s_means_over_seeds(ablation, tmp_path):
    latex = exported(ablation, tmp_path / "table.tex")
    markdown = exported(ablation, tmp_path / "table.md", "--over-seeds")
    assert all(f"\\{rule}rule\n" in latex for rule in ("top", "mid", "bottom"))
    assert "model.num\\_steps &" in latex
    for mean in ("0.610", "0.710"):
        assert f"${mean} \\pm 0.010$" in latex
        assert f"| {mean} ± 0.010 |" in markdown
    assert "$10^{6}$" in latex
    assert exported(ablation, tmp_path / "runs.tex", "--each-run").count(" \\\\\n") == 1 + 7


def test_latex_shows_users_text_as_text(sweep, tmp_path):
    expected = (
        r"=1+1 \textbar{} \textless{}/script\textgreater{}\textless{}img src=x onerror="
        r"\texttt{\char34}document.title=1\texttt{\char34}\textgreater{} é \$5 \$ "
        r"\textbackslash{}b\_\%\{x\}\&"
    )
    assert f" {expected} & " in exported(sweep, tmp_path / "runs.tex", "--each-run")


def test_latex_sets_greek_as_formulas_and_says_what_other_scripts_need(tmp_path):
    for number, name in enumerate(["λ≥Δ é", "模型"]):
        write_run(tmp_path / str(number), healthy(), config={"name": name})
    needs, *lines = exported(tmp_path, tmp_path / "runs.tex").splitlines()
    assert needs.endswith("XeLaTeX or LuaLaTeX with a font that has 模型")
    assert any(r"$\lambda$$\geq$$\Delta$ é" in line for line in lines)


def test_watched_models_are_told_apart_by_name_and_not_by_keras_numbering(tmp_path):
    rates = (0.9999, 0.99999)
    for number, (name, rate, seed) in enumerate(product(("big", "small"), rates, (0, 1))):
        optimizer = {"name": f"sgd_{number}", "learning_rate": float(np.float32(rate))}
        config = {"name": name, "optimizer": optimizer, "seed": seed}
        write_run(tmp_path / str(number), healthy(), config=config, watched=True)
    rows = exported(tmp_path, tmp_path / "seeds.md", "--over-seeds").splitlines()[2:]
    cells = [row.strip("| ").split(" | ") for row in rows]
    assert [(name, rate, count) for name, rate, _, count in cells] == [
        (name, str(rate), "2") for name, rate in product(("big", "small"), rates)
    ]


def test_read_gives_rows_that_pandas_joins(ablation):
    results = normscope.read(str(ablation))
    runs, metrics = pd.DataFrame(results.runs), pd.DataFrame(results.metrics)
    assert runs["test/accuracy"][:3].tolist() == pytest.approx([0.6, 0.61, 0.62])
    assert runs["cause"].notna().tolist() == [False] * 6 + [True]
    joined = metrics.merge(pd.DataFrame(results.settings), on="run")
    deep = joined[joined["model.num_steps"] == 2].groupby("step")
    expected = np.mean([ablated(2, seed)["norms/added"] for seed in range(3)], axis=0)
    np.testing.assert_allclose(deep["norms/added"].mean(), expected, rtol=1e-12)
    np.testing.assert_array_equal(deep["examples_seen"].mean(), 16 * STEPS)
    assert {row["run"] for row in results.findings} == {"6"}


def test_read_takes_several_paths_and_patterns_for_tags(ablation):
    results = normscope.read([ablation / "0"], ablation / "3", tags="losses/*")
    assert set(results.metrics[0]) == {"run", "step", "examples_seen", "losses/total"}
    assert len(results.metrics) == 2 * len(STEPS)
    with pytest.raises(UserError, match=r"'loss/total' matches no logged tag.*losses/total"):
        normscope.read(ablation, tags="loss/total")


def test_only_an_earlier_page_is_overwritten(sweep, tmp_path):
    assert exported(sweep, tmp_path / "page.html") and exported(sweep, tmp_path / "page.html")
    (tmp_path / "notes.html").write_text("mine")
    with pytest.raises(UserError, match="is not a report page"):
        exported(sweep, tmp_path / "notes.html")
    assert exported(sweep, tmp_path / "notes.html", "--overwrite").startswith("<!doctype")
    with pytest.raises(UserError, match="holds no run"):
        exported(tmp_path, tmp_path / "page.html")


@pytest.mark.full
def test_damaged_and_empty_runs_are_listed_and_tensorflow_is_never_imported(sweep, tmp_path):
    shutil.copytree(sweep, copy := tmp_path / "copy")
    (copy / "0" / "run.json").write_text("{")
    (copy / "1" / "metrics.jsonl").unlink()
    code = (
        "import sys; from normscope.commands import diagnose, report; report.main(sys.argv[1:]); "
        "import normscope; assert normscope.read(sys.argv[1]).metrics; "
        "diagnose.main([sys.argv[1] + '/1']); assert not {'tensorflow', 'keras'} & set(sys.modules)"
    )
    command = [sys.executable, "-c", code, copy, "-o", tmp_path / "page.html"]
    command += ["-o", tmp_path / "figure.pdf", "--tag", "losses/total"]
    assert "1 unreadable, 3 finished" in subprocess.check_output(command, text=True)
