"""Generated runs with many rows. What is drawn of them is compared with the whole log."""

import io

import numpy as np
import pytest
from PIL import Image
from scipy import signal

from histories import write_run
from normscope.commands import report
from normscope.review.figures import maps
from normscope.review.figures.dashboard_views import draw_layer_views
from normscope.review.figures.series import series_of
from normscope.review.page_data.curves import file_blocks
from normscope.review.page_html import report_page
from normscope.review.report import load_report
from normscope.runs.directory import RunDirectory
from pages import axis_range, dashboard, is_the_tab, lines, opened, settled, tab_of, zoom

# Seeds a and b end at different steps, and c logs at other steps. Run d has another setting.
STEPS = {
    "a": np.arange(1, 9001),
    "b": np.arange(1, 15_001),
    "c": np.arange(7, 12_000, 7),
    "d": np.arange(1, 9001),
}
LOSS, LATE = "losses/total", "norms/late"


def history(name):
    steps, seed = STEPS[name], "abcd".index(name) % 3
    noise = np.exp(0.01 * np.random.default_rng(seed).normal(size=(3, len(steps))))
    loss = (1 + seed + 2 * np.exp(-steps / 2000)) * noise[0]
    curves = {LOSS: loss, "norms/stem": 5 * noise[1], LATE: (3 + seed + steps / 5000) * noise[2]}
    if name == "d":
        loss[steps == 4321], loss[steps == 6543] = 5, 0.5
        curves[LATE][(steps > 5001) & (steps < 5005)] *= 50
        curves[LATE][steps == 7003] /= 20
        curves["norms/stem"][steps == 2345] = np.nan
    return curves


def smoothed(values, weight):
    totals, masses = (signal.lfilter([1], [1, -weight], v) for v in (values, np.ones(len(values))))
    return totals / masses


def of_the_seeds(tag, steps, weight=0.0):
    """[seeds, steps], with NaN outside of a seed's own steps."""
    curves = [(STEPS[name], smoothed(history(name)[tag], weight)) for name in "abc"]
    return np.array([np.interp(steps, *curve, left=np.nan, right=np.nan) for curve in curves])


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    for seed, (name, steps) in enumerate(STEPS.items()):
        config = {"seed": seed, "model": {"width": 1 + (name == "d")}}
        write_run(folder / name, history(name), steps=steps, config=config)
    return folder


def line_of(page, run, chart="chart-left"):
    trace = page.evaluate(f"$('{chart}').data.find((t) => t.showlegend && t.meta === '{run}')")
    return np.array(trace["x"]), np.array(trace["y"], float)


def cells_of(page, name, chart="heat-map"):
    """By the step that hovering names, the values in a row. Those that are not finite are NaN."""
    cells = page.evaluate(f"$('{chart}').data[0]")
    row = cells["y"].index(name)
    steps = cells["hovertext"][row] if cells.get("hovertext") else map(int, cells["x"])
    return dict(zip(steps, np.array(cells["customdata"][row], float), strict=True))


def assert_are_rows(cells, values):
    np.testing.assert_allclose(list(cells.values()), values[np.array(list(cells)) - 1], rtol=1e-6)


def check_a_single_run(page):
    """What holds even where a file has reduced the curves."""
    curves = history("d")
    x, y = line_of(page, "d")
    assert len(x) < 1100
    assert {1, 4321, 6543, 9000} <= set(x)
    np.testing.assert_allclose(y, curves[LOSS][x - 1], rtol=1e-6)

    page.select_option("#run", "d")
    late, stem = cells_of(settled(page), "late"), cells_of(page, "stem")
    assert len(late) <= 300
    assert {5002 + curves[LATE][5001:5004].argmax(), 7003} <= late.keys()
    assert np.isnan(stem[2345])
    assert_are_rows(late, curves[LATE])
    page.check("#relative")
    assert_are_rows(cells_of(page, "late"), curves[LATE] / curves[LATE][0])


def check_the_mean(page, weight):
    x, y = line_of(page, "a")
    assert (x[0], x[-1]) == (1, 15_000)
    np.testing.assert_allclose(y, np.nanmean(of_the_seeds(LOSS, x, weight), axis=0), rtol=1e-6)
    return x, y


def check_the_depth(page):
    step = int(page.inner_text("#depth-step-value"))
    rows = [history(name)[LATE][STEPS[name] <= step][-1] for name in "abc"]
    (values, names), _ = lines(page, "depth-chart").values()
    assert values[names.index("late")] == pytest.approx(np.mean(rows))
    return step


def check_all_rows(page):
    check_a_single_run(page)
    zoom(page, "heat-map", x=[165.5, 168.5])  # Columns of 30 steps.
    assert list(cells_of(page, "late")) == list(range(4981, 5071))
    assert axis_range(page, "heat-map", "x") == pytest.approx([-0.5, 89.5])
    zoom(page, "chart-left", x=[4000, 4500])
    assert list(line_of(page, "d")[0]) == list(range(3999, 4502))

    page.check("#mean")
    page.fill("#smoothing", "0.9")
    seeds = of_the_seeds(LOSS, np.arange(3999, 4502), 0.9)
    upper = page.evaluate("$('chart-left').data[0].y")[:503]
    np.testing.assert_allclose(upper, seeds.mean(axis=0) + seeds.std(axis=0, ddof=1), rtol=1e-6)
    page.evaluate("resetZoom($('chart-left'))")
    _, y = check_the_mean(page, 0.9)
    whole = np.nanmean(of_the_seeds(LOSS, STEPS["b"], 0.9), axis=0)
    assert (y.min(), y.max()) == pytest.approx((whole.min(), whole.max()))
    assert "after step 9000" in page.inner_text("#curves-hint")

    assert check_the_depth(page) == 9000
    page.fill("#depth-step", "5002")
    assert check_the_depth(settled(page)) == 5003

    page.select_option("#first", "a")
    page.select_option("#second", "d")
    ratios = cells_of(settled(page), "late", "two-runs-map")
    assert sorted(set(np.round(list(ratios.values()), 3))) == [0.05, 1, 50]
    verdict = page.inner_text("#verdict")
    assert (
        f"step 2345, in norms/stem: {history('a')['norms/stem'][2344]:.4g} against NaN" in verdict
    )
    assert "1 of 2 shared curves part at that step, and 2 by step 9000" in verdict
    page.select_option("#first", "d")
    page.select_option("#second", "a")
    ratios = cells_of(settled(page), "late", "two-runs-map")
    assert sorted(set(np.round(list(ratios.values()), 3))) == [0.02, 1, 20]
    assert "only some rows" not in page.inner_text("#page")


@pytest.mark.full
def test_a_file_draws_from_all_rows(browser, runs, tmp_path):
    (tmp_path / "page.html").write_text(report_page(load_report([runs])), encoding="utf-8")
    with opened(browser, (tmp_path / "page.html").as_uri()) as page:
        check_all_rows(page)
        page.check("#log-x")
        x, _ = check_the_mean(page, 0.9)
        assert list(x[:50]) == list(range(1, 51)), "the early rows have room now"
        zoom(page, "chart-left", x=[2, 3])
        page.uncheck("#log-x")
        assert axis_range(page, "chart-left", "x") == [100, 1000]


@pytest.mark.full
def test_the_tab_draws_from_all_rows(browser, runs):
    with dashboard(runs) as address, opened(browser, address, is_ours=is_the_tab) as page:
        check_all_rows(tab_of(page))


@pytest.mark.full
def test_a_file_without_room_keeps_the_extremes_and_says_what_it_lacks(browser, runs, tmp_path):
    html = report_page(load_report([runs]), curve_bytes=100_000)
    (tmp_path / "page.html").write_text(html, encoding="utf-8")
    with opened(browser, (tmp_path / "page.html").as_uri()) as page:
        check_a_single_run(page)
        page.check("#mean")
        page.fill("#smoothing", "0.9")
        x, _ = check_the_mean(page, 0)
        assert np.diff(x).max() <= 512
        assert "without smoothing" in page.inner_text("#curves-hint")
        assert 9000 - 512 < check_the_depth(page) <= 9000
        page.fill("#depth-step", "20")
        assert check_the_depth(page) < 8000
        page.select_option("#first", "a")
        page.select_option("#second", "d")
        ratios = list(cells_of(page, "late", "two-runs-map").values())
        assert 45 < max(ratios) <= 50.001
        assert 0.0499 <= min(ratios) < 0.055
        assert np.isnan(cells_of(page, "stem", "two-runs-map")[2345])
        for hint in ("curves", "heat", "depth", "two-runs"):
            assert "holds only some rows" in page.inner_text(f"#{hint}-hint")


@pytest.mark.plain
@pytest.mark.parametrize(
    ("budget", "whole"),
    [(100_000, set()), (400_000, {LOSS}), (600_000, {LOSS, LATE, "norms/stem"})],
)
def test_a_file_keeps_its_budget_and_gives_room_to_the_loss_first(runs, budget, whole):
    by_run = file_blocks(load_report([runs]).runs, budget)
    assert sum(len(b["values"]) + len(b.get("rows", "")) for own in by_run for b in own) <= budget
    assert {tag for block in by_run[1] if "ends" not in block for tag in block["tags"]} == whole


@pytest.mark.plain
def test_a_figure_has_the_same_mean_as_the_page(runs, tmp_path):
    assert report.main([str(runs), "-o", str(tmp_path / "curves.svg"), "--tag", LOSS]) == 0
    assert "early" in (tmp_path / "curves.svg").read_text(encoding="utf-8")
    band = series_of(load_report([runs]), joined=True)[0].band(LOSS, 0.9)
    seeds = of_the_seeds(LOSS, STEPS["b"], 0.9)
    np.testing.assert_array_equal(band.steps, STEPS["b"])
    np.testing.assert_allclose(band.mean, np.nanmean(seeds, axis=0))
    spread = seeds[:, 6:9000].std(axis=0, ddof=1)
    np.testing.assert_allclose((band.high - band.mean)[6:9000], spread)


@pytest.mark.plain
def test_the_map_for_a_dashboard_shows_a_single_row_that_is_not_finite(runs):
    picture = Image.open(io.BytesIO(draw_layer_views(RunDirectory(runs / "d")).maps["norms"]))
    is_red = (np.asarray(picture.convert("RGB")) == (0xE5, 0x20, 0x2E)).all(axis=2)
    assert is_red[: picture.height // 2].any(), "in the upper row, and not only in the legend"


@pytest.mark.plain
@pytest.mark.parametrize(("rows", "spike"), [(200, [101]), (400, [101, 102, 103])])
def test_a_map_in_a_figure_keeps_a_spike_that_fills_half_a_column_or_more(rows, spike):
    values = np.ones((1, rows))
    values[0, spike] = 50
    _, cells, _ = maps._narrowed(np.arange(rows), values, values > 0, 100, True)
    assert sorted(cells[0]) == [1] * 99 + [50]
