"""The page's filter, labels, colours and tables in a browser, against SciPy and the command."""

import csv
import re
from itertools import product

import numpy as np
import pytest
from playwright.sync_api import expect
from scipy import stats

import normscope
from histories import HOSTILE, ablated, write_run
from normscope.commands import report
from normscope.review.against_setting import against_setting
from normscope.review.report import load_report
from pages import PATIENCE, dashboard, downloaded, is_the_tab, opened, tab_of
from studies import FILTERS, MISTAKEN_FILTERS, two_factors, two_sweeps
from studies import tested_run as write_tested

pytestmark = pytest.mark.full


def page_of(browser, runs, *options):
    assert report.main([str(runs), "-o", f"{runs}.html", *options]) == 0
    return opened(browser, runs.with_suffix(".html").as_uri())


def saved(page, button, frame=None):
    return downloaded(page, (frame or page).locator(button).click).path().read_text("utf-8-sig")


def written(runs, kind, *options):
    assert report.main([str(runs), "-o", f"{runs}.{kind}", "--overwrite", *options]) == 0
    return runs.with_suffix(f".{kind}").read_text("utf-8-sig")


def test_the_filter_leaves_the_runs_that_the_command_does_or_says_why_not(browser, tmp_path):
    two_factors(runs := tmp_path / "runs")
    good = [int(row["run"]) for row in normscope.read(runs).runs if row["test/accuracy"] > 0.7]
    with page_of(browser, runs) as page:
        for text, left in (FILTERS | {"accuracy>0.7": good}).items():
            page.fill("#filter", text)
            assert list(map(int, page.locator("#table td.run").all_inner_texts())) == left, text
            assert not page.inner_text("#filter-fault")
        for text, reason in MISTAKEN_FILTERS.items():
            page.fill("#filter", text)
            assert re.search(reason, page.inner_text("#filter-fault")), text


def test_labels_and_columns_follow_the_shown_rows_and_results_come_first(browser, tmp_path):
    runs = two_sweeps(tmp_path / "runs")
    with page_of(browser, runs) as page:
        labels = page.locator("#run option").all_inner_texts()
        assert labels[1::4] == ["rates/1: rate=0.1 seed=1", "steps/1: depth=1 seed=1"]
        expect(page.locator("#table td.metric").first).to_be_in_viewport(ratio=1)
        page.select_option("#against-x", "seed")
        legend = page.locator("#against-legend > span").all_text_contents()
        plot = against_setting(load_report([runs]), "seed")
        assert legend == [line.label for line in plot.lines]
        page.fill("#filter", "kind=steps seed=0")
        assert page.locator("#run option").all_inner_texts()[4] == "steps/0: depth=1"
        headings = page.locator("#table th button").all_inner_texts()
        assert headings == ["run", "status", "test/accuracy", "model.depth", "step"]
        page.fill("#filter", "kind=steps")
        page.get_by_role("button", name="Over seeds").click()
        assert saved(page, "#export-tex") == written(runs, "tex", "--filter", "kind=steps")


def test_means_join_loggers_count_a_seed_once_and_can_be_over_any_key(browser, tmp_path):
    runs = tmp_path / "runs"
    for name, seed, result, day in (("a", 0, 0.9, 2), ("b", 0, 0.1, 1), ("c", 1, 0.7, 3)):
        settings = {"seed": seed, "logger.samples": day, "width": 8}
        write_tested(runs / name, settings, result, created=f"2026-01-0{day}")
    write_tested(runs / "d", {"seed": 1, "logger.samples": 1, "width": 16}, 0.5)
    with page_of(browser, runs, "--over", "width") as page:
        page.get_by_role("button", name="Over width").click()
        assert saved(page, "#export-md") == written(runs, "md", "--over", "width")
        assert "0.60 ± 0.14" in page.inner_text("#table")
        page.select_option("#over", label="seeds")
        first = page.locator("#table tbody").first.locator("td").all_inner_texts()
        assert first[1:] == ["8", "0.80 ± 0.14", "2", "1"]
        assert page.inner_text("#table-hint").endswith("the same settings and seed: b.")


def check_against_scipy(table, right):
    rows = list(csv.DictReader(table.splitlines()))
    for row in (row for row in rows if not row["role"]):
        own, other = (right[kind, int(row["model.width"])] for kind in ("adam", "sgd"))
        tests = {"": stats.ttest_ind(own.mean(1), other.mean(1), equal_var=False)}
        tests["examples "] = stats.ttest_rel(own.mean(0), other.mean(0))
        for prefix, test in tests.items():
            found = [float(row[prefix + name]) for name in ("low", "high", "p")]
            assert found == pytest.approx([*test.confidence_interval(), test.pvalue], rel=1e-6)
    assert [row["role"] for row in rows] == ["", "", "baseline", "baseline"]


def test_the_page_tests_differences_as_scipy_and_the_command_do(browser, tmp_path):
    right = two_factors(runs := tmp_path / "runs")
    with page_of(browser, runs, "--baseline", "kind=sgd") as page:
        check_against_scipy(saved(page, "#baseline-csv"), right)
        page.select_option("#baseline-filter", label="kind=adam width=16")
        for kind in ("md", "tex"):
            assert saved(page, f"#baseline-{kind}") == written(runs, kind, "--baseline", "run=03")
        assert page.locator("#baseline-table .worse").count() == 2
        page.fill("#filter", "-seed=0")
        assert "tests over examples only for whole settings" in page.inner_text("#baseline-hint")
        page.fill("#filter", "kind=sgd")
        assert page.inner_text("#baseline-filter option:checked") == "kind=adam width=16"
        assert "not among the drawn runs" in page.inner_text("#baseline-hint")

        cases = list(product((1, 1.01, 1.5, 2, 3.7, 10, 58, 400), (0.01, 1, 2.5, 8, 30)))
        script = "(cases) => cases.map(([freedom, t]) => tTest('', t, 1, freedom, [1]))"
        for (freedom, t), found in zip(cases, page.evaluate(script, cases), strict=True):
            assert found["p"] == pytest.approx(2 * stats.t.sf(t, freedom), rel=1e-4, abs=1e-12)
            assert found["high"] - t == pytest.approx(stats.t.isf(0.025, freedom), rel=1e-6)


def test_the_page_pairs_folds_as_the_command_does(browser, tmp_path):
    runs, results = tmp_path / "runs", np.random.default_rng(0).normal(0.7, 0.02, (2, 3, 2))
    for place in product(*map(range, results.shape)):
        width, fold, seed = place
        settings = {"width": ("[8, 8]", HOSTILE)[width], "data.fold": fold, "seed": seed}
        settings["data.folds"] = 5
        write_tested(runs / "".join(map(str, place)), settings, results[place])
    with page_of(browser, runs, "--baseline", "run=000") as page:
        assert "Nadeau" in page.inner_text("#baseline-hint")
        assert saved(page, "#baseline-md") == written(runs, "md", "--baseline", "run=000")
        tables = saved(page, "#baseline-csv"), written(runs, "csv", "--baseline", "run=000")
        ours, theirs = (list(csv.DictReader(table.splitlines())) for table in tables)
        for name in ("width", "baseline", "method"):
            assert [row[name] for row in ours] == [row[name] for row in theirs]
        assert (ours[1]["width"], ours[1]["baseline"]) == (f"'{HOSTILE}", "width=[8, 8]")


def test_several_sweeps_lead_with_what_was_swept_and_pair_only_the_same_folds(browser, tmp_path):
    runs = tmp_path / "runs"
    for number, (folds, decay, fold) in enumerate(product((3, 5), (1, 0.99999), range(3))):
        settings = {"data.folds": folds, "a": [f"x{folds}"], "b": folds + 2, "decay": decay}
        write_tested(runs / f"{number:02}", settings | {"data.fold": fold}, number**2 / 200)
    baseline = "a=x3 decay=1"
    rows = normscope.read(runs).differences(baseline)
    assert [row["method"] for row in rows] == [None, "folds", "too few", "too few"]
    table = written(runs, "md", "--baseline", baseline)
    assert table.startswith("| data.folds | decay | test/accuracy |")
    with page_of(browser, runs, "--baseline", baseline) as page:
        assert saved(page, "#baseline-md") == table


def test_the_tab_tests_differences_and_keeps_its_colours_when_a_run_is_added(browser, tmp_path):
    right = two_factors(runs := tmp_path / "runs")
    colours = "Object.fromEntries(RUNS.map((run) => [run.id, styleOf(run)]))"
    config = {"optimizer": {"kind": "muon"}, "model": {"width": 8}}
    write_run(runs / "layers", ablated(1, 0), config=config, created="2026-01-01")
    with dashboard(tmp_path) as address, opened(browser, address, is_ours=is_the_tab) as page:
        tab = tab_of(page)
        tab.fill("#filter", "kind=adam,sgd")
        tab.select_option("#baseline-filter", label="each with kind=sgd")
        expect(tab.locator("#baseline-table")).to_contain_text("over examples", timeout=PATIENCE)
        check_against_scipy(saved(page, "#baseline-csv", tab), right)
        before = tab.evaluate(colours)
        settings = {"optimizer.kind": "adam", "model.width": 4}
        write_tested(runs / "0-first", settings, 0.5, created="2026-01-02")
        expect(tab.locator("#table")).to_contain_text("0-first", timeout=PATIENCE)
        after = tab.evaluate(colours)
        assert after == before | {"runs/0-first": after["runs/0-first"]}
        assert after["runs/0-first"]["color"] not in {style["color"] for style in before.values()}
        page.reload()
        tab = tab_of(page)
        assert tab.evaluate(colours) == after

        tab.select_option("#baseline-filter", label="kind=sgd width=8")
        write_tested(tmp_path / "later" / "0", settings, 0.5)  # Now each name has its folder.
        expect(tab.locator("#table")).to_contain_text("runs/00", timeout=PATIENCE)
        expect(tab.locator("#baseline-table tr", has_text="baseline")).to_contain_text("sgd8")
