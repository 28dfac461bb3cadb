"""Differences from a baseline, against SciPy."""

import csv
import shutil
import subprocess
from itertools import product

import numpy as np
import pytest
from scipy import stats

import normscope
from histories import HOSTILE
from normscope.commands import report
from normscope.errors import UserError
from normscope.review.baseline import comparisons
from normscope.review.error_analysis.intervals import means_by
from normscope.review.figures.differences import draw_differences
from normscope.review.report import load_report
from normscope.review.significance import holm, mcnemar, paired_examples
from normscope.review.tables import difference_and_interval
from studies import answers, two_factors
from studies import tested_run as write_tested


def figures(row, prefix=""):
    return [row[prefix + name] for name in ("low", "high", "p")]


def expected(test):
    return pytest.approx([*test.confidence_interval(), test.pvalue], rel=1e-9)


def test_seeds_get_welch_s_test_and_examples_a_paired_one(tmp_path):
    right = two_factors(tmp_path)
    base, *rows = normscope.read(tmp_path).differences("kind=adam width=8")
    assert (base["role"], base["difference"], base["n"]) == ("baseline", None, 3)
    for row in rows:
        own, other = right[row["optimizer.kind"], row["model.width"]], right["adam", 8]
        assert row["difference"] == pytest.approx(own.mean() - other.mean())
        assert figures(row) == expected(
            stats.ttest_ind(own.mean(1), other.mean(1), equal_var=False)
        )
        assert figures(row, "examples ") == expected(stats.ttest_rel(own.mean(0), other.mean(0)))
    for name in ("p", "examples p"):
        least, middle, most = sorted(rows, key=lambda row: row[name])
        assert least[f"{name} adjusted"] == pytest.approx(3 * least[name])
        assert middle[f"{name} adjusted"] == pytest.approx(max(3 * least[name], 2 * middle[name]))
        assert most[f"{name} adjusted"] == max(most[name], middle[f"{name} adjusted"])


def test_holm_s_method_by_hand():
    found = holm([0.04, None, 0.01, 0.03, 0.03, 0.6])
    assert found == pytest.approx([0.12, None, 0.05, 0.12, 0.12, 0.6])


def test_of_several_baselines_a_setting_meets_the_one_that_is_otherwise_like_it(tmp_path):
    right = two_factors(tmp_path)
    rows = normscope.read(tmp_path).differences("kind=sgd")
    assert [row["baseline"] for row in rows[:2]] == ["kind=sgd width=8", "kind=sgd width=16"]
    assert rows[1]["difference"] == pytest.approx(
        right["adam", 16].mean() - right["sgd", 16].mean()
    )
    for baseline, message in (("seed=0", "every setting"), ("run=00,09", "no other one agrees")):
        with pytest.raises(UserError, match=message):
            normscope.read(tmp_path).differences(baseline)


def test_single_runs_get_mcnemar_s_test_and_none_over_seeds(tmp_path):
    right = [answers(seed, skill) for seed, skill in ((1, 0.5), (2, 0.8))]
    write_tested(tmp_path / "a", {"width": 8}, right=right[0])
    backwards = {"example": [f"row {n}" for n in reversed(range(200))]}
    write_tested(tmp_path / "b", {"width": 16}, right=right[1][::-1], columns=backwards)
    _, row = normscope.read(tmp_path).differences("width=8")
    gained, changed = (right[1] > right[0]).sum(), (right[1] != right[0]).sum()
    assert (row["method"], row["p"], row["examples method"]) == ("too few", None, "mcnemar")
    assert row["examples p"] == pytest.approx(stats.binomtest(gained, changed).pvalue)
    # Agresti and Min's (2005) interval adds a half to each cell of the table, and is Wald's.
    shares = (np.array([gained, changed - gained]) + 0.5) / 202
    error = np.sqrt((shares.sum() - np.diff(shares)[0] ** 2) / 202)
    interval = stats.norm.interval(0.95, shares[0] - shares[1], error)
    assert figures(row, "examples ")[:2] == pytest.approx(interval)
    assert mcnemar(right[0], right[0]).p == 1


def test_examples_of_one_group_count_as_one(tmp_path):
    """Each of 40 images has five questions that are answered alike."""
    right = [answers(seed, skill, 40) for seed, skill in ((1, 0.5), (2, 0.8))]
    for width, own in enumerate(right):
        groups = {"group": [f"image {n // 5}" for n in range(200)]}
        write_tested(tmp_path / str(width), {"width": width}, right=own.repeat(5), columns=groups)
    _, row = normscope.read(tmp_path).differences("width=0")
    assert figures(row, "examples ") == expected(stats.ttest_rel(right[1], right[0]))


def test_intervals_hold_their_level_where_a_few_groups_have_most_examples():
    """With the plain cluster-robust variance, one in five misses the true mean of zero."""
    random, trials = np.random.default_rng(0), 1000
    groups = np.repeat(range(10), [100, 40, 20, 10, 10, 5, 5, 4, 3, 3])
    values = 0.6 * random.normal(size=(trials, 10))[:, groups] + random.normal(size=(trials, 200))
    claims = [paired_examples(own, np.zeros(200), groups).p < 0.05 for own in values]
    assert 0.02 < np.mean(claims) < 0.07
    categories, all_groups = np.arange(trials).repeat(200), np.tile(groups, trials)
    for scores, truth in ((values, 0), (1.0 * (values > 0), 0.5)):
        found = means_by(categories, trials, scores.ravel(), all_groups, are_shares=bool(truth))
        assert 0.93 < np.mean((found.low < truth) & (truth < found.high)) < 0.995


@pytest.mark.parametrize(
    ("changes", "method"),
    [
        ({"fingerprint": "other"}, "other examples"),
        ({"fingerprint": "other", "columns": {"target": ["a", "b"] * 100}}, "mcnemar"),
        ({"fingerprint": "other", "columns": {"target": ["b", "a"] * 100}}, "other examples"),
        ({"columns": {"example": range(200)}}, "other examples"),
        ({"result": 0.1}, "no scores"),
        ({"columns": {"accuracy": ["damaged"] * 200}}, "no scores"),
    ],
)
def test_only_the_same_examples_are_paired(tmp_path, changes, method):
    targets = {"target": ["a", "b"] * 100}
    write_tested(tmp_path / "a", {"width": 8}, right=answers(1, 0.5), columns=targets)
    write_tested(tmp_path / "b", {"width": 16}, right=answers(2, 0.5), **changes)
    assert normscope.read(tmp_path).differences("width=8")[1]["examples method"] == method


@pytest.mark.parametrize("key", ["data.fold", "data.task"])
def test_folds_and_any_other_averaged_key_pair_the_runs(tmp_path, key):
    random = np.random.default_rng(0)
    results = random.normal(0.7, 0.01, (2, 5, 2)) + np.arange(5)[:, None] / 20  # Width, key, seed.
    for place in product(*map(range, results.shape)):
        if place[:2] != (1, 4):  # The baseline's last value has no partner.
            settings = dict(zip(("width", key, "seed"), place, strict=True)) | {"data.folds": 5}
            write_tested(tmp_path / "".join(map(str, place)), settings, results[place])
    over = () if key == "data.fold" else "seed, task"
    _, row = normscope.read(tmp_path, over=over).differences("width=0")
    test = stats.ttest_rel(results[1, :4].mean(1), results[0, :4].mean(1))
    if key == "data.task":
        assert figures(row) == expected(test)
    else:  # The variance is that of 1/4 + 1/(5 - 1) folds, in place of 1/4.
        assert row["p"] == pytest.approx(2 * stats.t.sf(abs(test.statistic) / np.sqrt(2), 3))


def test_a_baseline_needs_a_finished_run_and_the_figure_counts_those_that_failed(tmp_path):
    runs, diverged = tmp_path / "runs", [(4, 0), (4, 1), (4, 2), (16, 2)]
    for width, seed in product((4, 8, 16), range(3)):
        status = "diverged" if (width, seed) in diverged else "finished"
        settings = {"width": width, "seed": seed}
        write_tested(runs / f"{width}-{seed}", settings, seed / 10, status=status)
    with pytest.raises(UserError, match="There are such runs of width=8, width=16"):
        normscope.read(runs).differences("width=4")
    assert report.main([str(runs), "--baseline", "width=8", "-o", f"{tmp_path}/d.svg"]) == 0
    assert "width=16 (n=2, 1 failed)" in (tmp_path / "d.svg").read_text()


@pytest.mark.parametrize("results", [(0.1, 0.1, 0.1), (0.1, np.nan, 0.2), (0.1, np.inf, 0.2)])
def test_results_without_a_spread_get_no_p(tmp_path, results):
    for seed, result in enumerate(results):
        write_tested(tmp_path / f"a{seed}", {"width": 8, "seed": seed}, 0.7)
        write_tested(tmp_path / f"b{seed}", {"width": 16, "seed": seed}, result)
    _, row = normscope.read(tmp_path).differences("width=8")
    assert (row["method"], row["p"], row["low"]) == ("no spread", None, None)
    assert report.main([str(tmp_path), "--baseline", "width=8", "-o", f"{tmp_path}/t.tex"]) == 0


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        ((0.1, 0.07733, 0.12267), "+0.100 [0.077, 0.123]"),
        ((-0.00412, -0.0101, 0.00186), "-0.0041 [-0.0101, 0.0019]"),
        ((2e-6, 1e-6, 3e-6), "(+2.0 [1.0, 3.0])e-6"),
        ((0.123456, None, None), "+0.1235"),
    ],
)
def test_a_difference_has_as_many_digits_as_its_interval_allows(numbers, text):
    assert difference_and_interval(*numbers) == text


def test_the_command_prints_and_writes_what_read_gives(tmp_path, capsys):
    two_factors(tmp_path / "runs")
    outputs = [f"-o{tmp_path}/table.{kind}" for kind in ("csv", "md")]
    assert report.main([str(tmp_path / "runs"), "--baseline", "kind=sgd", *outputs]) == 0
    row = normscope.read(tmp_path / "runs").differences("kind=sgd")[0]
    with (tmp_path / "table.csv").open() as file:
        assert float(next(csv.DictReader(file))["p adjusted"]) == row["p adjusted"]
    cell = difference_and_interval(row["difference"], row["low"], row["high"])
    for text in (capsys.readouterr().out, (tmp_path / "table.md").read_text()):
        assert all(part in text for part in (cell, f"{row['p adjusted']:.3f}", "Holm", "Welch"))


def test_the_figure_draws_the_intervals_of_the_table(tmp_path):
    right = two_factors(runs := tmp_path / "runs")
    found = load_report([runs])
    (axes,) = draw_differences(comparisons(found, "kind=sgd"), found.group_labels, "seeds").axes
    assert [label.get_text() for label in axes.get_yticklabels()] == found.group_labels[:2]
    own, other = right["adam", 16].mean(1), right["sgd", 16].mean(1)
    drawn = [line.get_xdata() for line in axes.lines if list(line.get_ydata()) == [1, 1]]
    np.testing.assert_allclose(
        drawn, [stats.ttest_ind(own, other, equal_var=False).confidence_interval()]
    )
    assert report.main([str(runs), "--baseline", "kind=sgd", "-o", f"{tmp_path}/d.svg"]) == 0
    p = normscope.read(runs).differences("kind=sgd")[1]["p adjusted"]
    assert f"p = {p:.3f}" in (tmp_path / "d.svg").read_text()


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdfLaTeX with booktabs")
def test_latex_compiles_every_table_and_a_comparison_fits_the_page(tmp_path, sweep):
    two_factors(tmp_path / "runs")
    for number, name in enumerate([HOSTILE, "[λ≥Δ] *a--b ~^`'"]):
        write_tested(tmp_path / "odd" / str(number), {"name": name, "rate": 1e-7 * number}, np.nan)
    tables = {
        "baseline": [tmp_path / "runs", "--baseline", "kind=sgd"],
        "means": [sweep],
        "runs": [sweep, "--each-run"],
        "odd": [tmp_path / "odd"],
    }
    for name, arguments in tables.items():
        assert report.main([*map(str, arguments), "-o", f"{tmp_path}/{name}.tex"]) == 0
    body = "".join(rf"\sbox0{{\input{{{n}}}}}\typeout{{{n}=\the\wd0}}\box0 " for n in tables)
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}\footnotesize"
    (tmp_path / "paper.tex").write_text(rf"{preamble} {body}\end{{document}}")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    assert "Missing character" not in (tmp_path / "paper.log").read_text(errors="replace")
    assert float(done.stdout.partition("baseline=")[2].partition("pt")[0]) < 6.5 * 72.27
