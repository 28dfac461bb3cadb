"""The report page in headless Chromium. What it draws is compared with NumPy."""

import csv
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from PIL import Image
from playwright.sync_api import expect
from scipy import stats

import normscope
from histories import HOSTILE, STEPS, ablated, healthy, write_repair, write_run
from normscope.commands import report
from normscope.errors import UserError
from pages import axis_range, downloaded, drawn_runs, lines, listed, map_row, opened, press, show

pytestmark = pytest.mark.full
SHALLOW, DEEP = (f"num_steps={depth} learning_rate=0.001 (n=3)" for depth in (1, 2))


def page_of(browser, runs, folder):
    assert report.main([str(runs), "-o", str(folder / "page.html")]) == 0
    with opened(browser, (folder / "page.html").as_uri()) as page:
        yield page
        assert page.title().endswith("normscope")


@pytest.fixture(scope="module")
def sweep_page(browser, sweep, tmp_path_factory):
    yield from page_of(browser, sweep, tmp_path_factory.mktemp("page"))


@pytest.fixture(scope="module")
def ablation_page(browser, ablation, tmp_path_factory):
    yield from page_of(browser, ablation, tmp_path_factory.mktemp("page"))


@pytest.fixture
def page(sweep_page):
    return show(sweep_page)


@pytest.fixture
def study(ablation_page):
    return show(ablation_page)


def test_the_page_sorts_filters_exports_and_switches_runs(page):
    assert "(forward) in middle" in page.inner_text("#finding-list")
    assert (listed(page), page.input_value("#run")) == ("0123456", "4")
    for expected in ("0123456", "5432106"):  # A blank stays last.
        page.get_by_role("button", name="best eval/").click()
        assert listed(page) == expected
    page.fill("#filter", "learning_rate=1e-2 -killed")
    assert (listed(page), drawn_runs(page)) == ("436", ["3", "4"])
    table = downloaded(page, lambda: page.click("#export-csv"))
    with table.path().open(encoding="utf-8-sig") as file:
        assert [row["run"] for row in csv.DictReader(file)] == ["4", "3", "6"]

    page.locator("#table td.run", has_text="3").click()
    expect(page.locator("#run")).to_be_in_viewport()
    assert f"3 {HOSTILE}" in page.inner_text("#samples figure.wrong")
    assert page.evaluate("document.querySelector('#samples img').naturalWidth") == 8
    assert HOSTILE in page.locator("#heat-map .ytick").all_text_contents()
    page.locator("#collection-tabs").get_by_text("gradients").click()
    expected = healthy(0)["gradients/stem/kernel"]
    np.testing.assert_allclose(map_row(page, "stem/kernel"), expected, rtol=1e-6)
    page.check("#relative")
    np.testing.assert_allclose(map_row(page, "stem/kernel"), expected / expected[0], rtol=1e-6)
    for run in "0123456":
        page.select_option("#run", run)


def test_the_view_survives_a_reload_a_sent_address_and_back(page):
    def check_the_view(page):
        assert (page.input_value("#filter"), listed(page)) == ("seed=2", "25")
        assert (page.input_value("#run"), page.input_value("#tag-right")) == ("2", "norms/late")
        np.testing.assert_allclose(map_row(page, "late"), healthy(2)["norms/late"], rtol=1e-6)
        assert page.evaluate("$('chart-right').layout.yaxis.title.text") == "norms/late"
        assert axis_range(page, "chart-left", "x") == [100, 200]
        assert (page.input_value("#first"), page.input_value("#second")) == ("0", "3")

    page.select_option("#first", "0")
    page.select_option("#second", "3")
    page.evaluate("Plotly.relayout('chart-left', {'xaxis.range': [100, 200]}).then(() => null)")
    page.fill("#filter", "seed=2")
    page.select_option("#run", "2")
    page.select_option("#tag-right", "norms/late")
    check_the_view(page)
    page.reload()
    check_the_view(page)
    colleague = page.context.new_page()
    colleague.goto(page.url)
    check_the_view(colleague)
    colleague.close()
    page.goto("about:blank")
    page.go_back()
    check_the_view(page)
    page.select_option("#run", "5")
    page.go_back()
    expect(page.locator("#run")).to_have_value("2")
    check_the_view(page)


def test_a_finding_brings_back_its_run_and_zooms_to_its_step(page):
    page.fill("#filter", "seed=0")
    page.locator("#finding-list").get_by_text("(forward) in middle").click()
    assert "4" in drawn_runs(page)
    expect(page.locator("#run-findings")).to_be_in_viewport()
    low, high = axis_range(page, "chart-left", "x")
    assert 350 < low < 500 < high < 550
    press(page, "chart-left", "Reset axes")
    assert axis_range(page, "chart-left", "x")[0] < 25
    note = page.locator("#table td.note div", has_text="in middle")
    assert note.evaluate("(e) => e.scrollWidth <= e.clientWidth")
    assert note.evaluate("(e) => e.getBoundingClientRect().right") <= 1280


def test_the_page_names_the_layer_and_step_at_which_two_runs_part(page):
    page.select_option("#first", "0")
    page.select_option("#second", "3")
    assert "step 200, in norms/late" in page.inner_text("#verdict")
    assert "1 of 34 shared curves part at that step, and 2 by" in page.inner_text("#verdict")
    page.select_option("#tolerance", "10")
    assert "agree in every layer up to step 500" in page.inner_text("#verdict")


def test_the_page_compares_layers_as_the_command_does(study, ablation):
    results, shallow, deep = (
        normscope.read(ablation),
        *(s.rpartition(" ")[0] for s in (SHALLOW, DEEP)),
    )
    for first, second, factor in (("3", "0", 1.01), ("0", "1", 2), ("0", "6", 1)):
        study.select_option("#first", first)
        study.select_option("#second", second)
        study.select_option("#tolerance", str(factor))
        verdict = results.compare(first, second, factor=factor)["verdict"]
        assert study.inner_text("#verdict") == verdict
    assert study.inner_text("#ranking-verdict") == results.compare(shallow, deep)["verdict"]
    study.select_option("#setting-a", "3")
    study.locator("#ranking-tabs").get_by_text("updates").click()
    found = results.compare(deep, shallow, collection="updates")
    assert study.inner_text("#ranking-verdict") == found["verdict"]
    tags = study.locator("#ranking-table td:first-child").all_inner_texts()
    assert tags == [row["tag"] for row in found["curves"]]
    study.locator("#ranking-table tbody tr").first.press("Enter")
    assert study.input_value("#tag-right") == tags[0]


def test_every_section_names_what_is_averaged(study, ablation, tmp_path):
    study.select_option("#over", label="seeds and optimizer.learning_rate")
    for part in ("label:has(#mean)", "label:has(#depth-mean)", "#depth-hint"):
        assert "over seeds and optimizer.learning_rate" in study.inner_text(part)
    assert "This file ranks only means over seeds." in study.inner_text("#ranking-verdict")
    show(study, "#over=seed,model.num_steps,trainer.batch_size&mean=1")
    assert len(lines(study, "chart-left")) == 2
    study.select_option("#axis", "examples_seen")
    ends = [x[-1] for x, _ in lines(study, "chart-left").values()]
    assert ends == [size * 500 for size in (8, 8, 8, 16, 16, 16, 8)], "no mean over batch sizes"
    assert "No mean" in study.inner_text("#curves-hint")
    flags = ["--over", "seed,num_steps,batch_size", "--x", "examples_seen", "--tag", "losses/total"]
    with pytest.raises(UserError, match="from 4000 to 8000 examples at step 500"):
        report.main([str(ablation), "-o", f"{tmp_path}/curves.svg", *flags])


def test_means_over_seeds_and_their_exports_follow_the_filter(study, ablation, tmp_path):
    study.get_by_role("button", name="test/").click()
    assert listed(study) == "5432106", "the first sort puts the best run first"
    study.fill("#filter", "1e+6")
    assert listed(study) == "6"
    study.fill("#filter", "-seed=0")
    study.get_by_role("button", name="Over seeds").click()
    assert study.locator("#table tbody").count() == 2
    assert "0.7150 ± 0.0071" in study.inner_text("#table")
    table = downloaded(study, lambda: study.click("#export-tex"))
    assert "$0.7150 \\pm 0.0071$" in table.path().read_text()

    study.fill("#filter", "")
    study.get_by_role("button", name="Each run").click()
    study.locator("#table tbody", has=study.locator("td.run", has_text="5")).get_by_role(
        "checkbox"
    ).uncheck()
    study.get_by_role("button", name="Over seeds").click()
    table = downloaded(study, lambda: study.click("#export-md"))
    assert "| 0.7050 ± 0.0071 |" in table.path().read_text()

    study.goto(study.url.partition("#")[0] + "#table=seeds")
    expect(study.locator("#table tbody")).to_have_count(3)
    for kind in ("md", "tex"):
        assert report.main([str(ablation), "--over-seeds", "-o", f"{tmp_path}/t.{kind}"]) == 0
        table = downloaded(study, study.locator(f"#export-{kind}").click)
        assert table.path().read_text() == (tmp_path / f"t.{kind}").read_text()


def test_curves_have_a_mean_a_band_smoothing_and_marks(study):
    marks = study.evaluate("$('chart-left').data.filter((t) => t.marker?.symbol)")
    assert [(mark["meta"], mark["x"]) for mark in marks] == [("6", [300])]
    assert axis_range(study, "chart-left", "y")[1] < 5
    study.check("#mean")
    study.fill("#search-left", "norms lat")
    assert study.locator("#tag-left option").all_inner_texts() == ["norms/late"]
    study.select_option("#axis", "examples_seen")
    seeds = np.array([ablated(2, seed)["norms/late"] for seed in range(3)])
    np.testing.assert_allclose(lines(study, "chart-left")[DEEP], [16 * STEPS, seeds.mean(0)], 1e-6)
    upper = study.evaluate("$('chart-left').data[1].y")[: len(STEPS)]
    np.testing.assert_allclose(upper, seeds.mean(0) + seeds.std(0, ddof=1), 1e-6)
    study.fill("#smoothing", "0.5")
    last = np.average(seeds.mean(0), weights=0.5 ** np.arange(len(STEPS))[::-1])
    assert lines(study, "chart-left")[DEEP][1][-1] == pytest.approx(last)

    study.evaluate("Plotly.relayout('chart-left', {'yaxis.range': [0, 1]}).then(() => null)")
    press(study, "chart-left", "Reset axes")
    low, high = axis_range(study, "chart-left", "y")
    assert 4 < low < 5 < 15 < high < 17, "the range of this tag, not of the first one"


def test_an_ablation_shows_the_added_layer_and_ranks_the_changed_one_first(study):
    study.fill("#depth-step", "10")  # The eleventh logged step.
    (values, names), (_, fewer) = (lines(study, "depth-chart")[key] for key in (DEEP, SHALLOW))
    assert set(names) - set(fewer) == {"added"}
    expected = np.mean([ablated(2, seed)["norms/added"][10] for seed in range(3)])
    assert values[names.index("added")] == pytest.approx(expected)

    window = (STEPS >= 125) & (STEPS <= 250)
    norms = [[ablated(d, s)["norms/late"][window] for s in range(3)] for d in (1, 2)]
    levels = np.log(np.mean(norms, axis=2))
    difference = levels[1].mean() - levels[0].mean()
    noise = max(np.sqrt(levels.var(axis=1, ddof=1).mean()), 0.01)
    rows = [row.split("\t") for row in study.locator("#ranking-table tbody tr").all_inner_texts()]
    assert (rows[0][0], rows[0][5]) == ("norms/added", "only in one")
    assert rows[1][0] == "norms/late"
    assert float(rows[1][3][1:]) == pytest.approx(np.exp(difference), abs=0.005)
    assert float(rows[1][5]) == pytest.approx(difference / noise, abs=0.05)
    by_chance = 34 * 2 * stats.t.sf(4 / np.sqrt(2 / 3), 4)
    assert f"Chance alone would give up to {by_chance:.2g}." in study.inner_text("#ranking-verdict")
    study.select_option("#setting-a", "3")
    assert f"it is {np.exp(-difference):.3g} times as large" in study.inner_text("#ranking-verdict")
    study.fill("#filter", "-seed=0")
    assert "count although they are not drawn: 3, 0." in study.inner_text("#ranking-hint")

    study.select_option("#first", "0")
    study.select_option("#second", "3")
    assert "Only the second has norms/added" in study.inner_text("#verdict")
    assert "added" in study.locator("#two-runs-map .ytick").all_text_contents()


def test_a_stopped_seed_and_a_stray_zero_do_not_spoil_the_comparisons(browser, ablation, tmp_path):
    runs = shutil.copytree(ablation, tmp_path / "runs")
    config = yaml.safe_load((runs / "5" / "config.yaml").read_text())
    write_run(runs / "7", ablated(2, 3), steps=STEPS[:2], status="interrupted", config=config)
    curves = ablated(2, 2)
    curves["norms/late"][-2], curves["norms/stem"][:] = 0, 0
    shutil.rmtree(runs / "5")
    write_run(runs / "5", curves, config=config)
    for page in page_of(browser, runs, tmp_path):
        assert page.inner_text("#depth-step-value") == "500"
        assert re.search(r"250 to 500.*did not finish: 7\.", page.inner_text("#ranking-hint"))
        verdict = page.inner_text("#ranking-verdict")
        assert re.search("not in all: norms/stem.*norms/late differs most", verdict)


def test_a_verdict_ends_with_its_test_or_with_the_trials_of_its_repair(browser, sweep, tmp_path):
    for name in ("tested", "un tested"):
        shutil.copytree(sweep / "4", tmp_path / "runs" / name)
    write_repair(tmp_path / "runs" / "tested")
    (write_run(tmp_path / "runs" / "worn", healthy()) / "run.json").write_text("{")
    for page in page_of(browser, tmp_path / "runs", tmp_path):
        assert "run.json cannot be read" in page.inner_text("#finding-list")
        assert str(tmp_path) not in page.text_content("#data"), "the page may be passed on"
        assert page.locator("#table td.status").all_inner_texts()[1::2] == ["confirmed", "", ""]
        assert page.locator("#finding-list .badge").all_inner_texts() == ["confirmed"]
        page.select_option("#run", "tested")
        text = page.inner_text("#run-findings")
        for part in ("It stays finite", "diverged before, 0.25 after", "Clipping does", HOSTILE):
            assert part in text
        cells = page.locator("#trials tbody tr").first.locator("td").all_inner_texts()
        assert cells[2:6] == ["500", "0.25", "2.5", "kept"]
        page.select_option("#run", "un tested")
        assert page.inner_text("#repair").endswith(": normscope repair 'un tested'")


def test_a_map_explains_only_the_colours_that_it_uses(page):
    assert "Red is not finite" in page.inner_text("#heat-hint")
    labels = page.locator("#heat-map .cbaxis text").all_text_contents()
    assert (labels[0][0], labels[-1][0]) == ("≤", "≥")
    page.locator("#collection-tabs select").select_option("dead_units")
    assert "Grey" not in page.inner_text("#heat-hint")


def test_saved_charts_have_a_legend_axis_names_a_name_and_print_resolution(study):
    picture = downloaded(study, lambda: press(study, "chart-left", "Save as PNG"))
    assert picture.suggested_filename.startswith("losses_total_ablation")
    with Image.open(picture.path()) as image:
        assert image.width == 2700
    drawing = downloaded(study, lambda: press(study, "chart-left", "Save as SVG"))
    assert "leaves the chart" in ElementTree.parse(drawing.path()).getroot().itertext()
    drawing = downloaded(study, lambda: press(study, "depth-chart", "Save as SVG"))
    texts = set(ElementTree.parse(drawing.path()).getroot().itertext())
    assert {DEEP, SHALLOW, "activation norm at step 500", "added"} <= texts


def test_a_notebook_shows_the_page_in_a_frame_that_cannot_reach_it(browser, sweep, tmp_path):
    output = normscope.read(sweep)._repr_html_()
    assert len(output) < 2_500_000
    (tmp_path / "notebook.html").write_text(f"<!doctype html>{output}<p style='height: 200vh'>")
    with opened(browser, (tmp_path / "notebook.html").as_uri()) as notebook:
        page, visited = notebook.frames[1], notebook.evaluate("history.length")
        expect(page.locator("#finding-list")).to_contain_text("(forward) in middle")
        page.fill("#filter", "learning_rate=1e-2 -killed")
        assert (listed(page), drawn_runs(page)) == ("346", ["3", "4"])
        table = downloaded(notebook, lambda: page.locator("#export-csv").dispatch_event("click"))
        assert len(table.path().read_text().splitlines()) == 4
        page.locator("button.finding").first.dispatch_event("click")
        assert page.evaluate("scrollY") > 0
        assert notebook.evaluate("[scrollY, history.length]") == [0, visited]
        assert page.evaluate("origin") == "null"
