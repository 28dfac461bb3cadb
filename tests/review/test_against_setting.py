"""A result against a swept setting: the rows, the figure and the page, each against NumPy."""

import csv
from itertools import product

import numpy as np
import pytest
from playwright.sync_api import expect

import normscope
from histories import HOSTILE, STEPS, write_run
from normscope.commands import report
from normscope.errors import UserError
from normscope.review.against_setting import against_setting, in_panels, with_best_points
from normscope.review.figures.setting_axes import kind_of_axis
from normscope.review.figures.setting_figure import draw_against_setting
from normscope.review.page_html import report_page
from normscope.review.report import load_report
from pages import axis_range, lines, opened, zoom
from setting_sweeps import (
    RATES,
    RUNNING,
    WIDTHS,
    loss_curve,
    seeds_at,
    write_grid,
    write_search,
)
from studies import two_sweeps

AXES = [
    ([1e-4, 3e-4, 1e-3, 3e-3], "log"),
    ([1, 2, 4], "log"),
    ([1, 2, 3, 4, 5], "linear"),
    ([0, 0.1, 0.2, 0.3], "linear"),
    ([0, 1, 2, 4], "linear"),
    ([0.9, 0.99, 0.999, 0.9999], "categories"),
    ([0, 1e-4, 1e-3, 1e-2], "categories"),
    ([1, 10, "null"], "categories"),
]


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    return write_grid(tmp_path_factory.mktemp("grid"))


def figure_of(folder, key, *tags, **options):
    loaded = load_report([folder])
    plots = [against_setting(loaded, key, tag, **options) for tag in tags or [None]]
    return draw_against_setting(plots, "seeds")


def means_in(figure):
    drawn = (line for line in figure.axes[0].lines if line.get_gid() is not None)
    return {line.get_gid(): line.get_xydata() for line in drawn}


def marked(figure, marker):
    own = [line.get_xydata() for line in figure.axes[0].lines if line.get_marker() == marker]
    return np.concatenate(own)


def test_the_rows_have_the_mean_and_spread_of_the_finished_seeds(grid):
    results = normscope.read(grid)
    rows = {
        (r["optimizer.learning_rate"], r["model.width"]): r
        for r in results.against("learning_rate")
    }
    assert list(rows) == [(rate, width) for width in WIDTHS for rate in RATES]
    for (rate, width), row in rows.items():
        seeds = seeds_at(rate, width)
        assert (row["tag"], row["n"]) == ("best eval/losses/total", len(seeds))
        expected = [seeds.mean(), seeds.std(ddof=1), *seeds]
        np.testing.assert_allclose([row["mean"], row["std"], *row["values"]], expected, rtol=1e-6)
    assert [key for key, row in rows.items() if row["failed"]] == [(1e-1, 128)]
    assert [key for key, row in rows.items() if row["unfinished"]] == [(1e-4, 128)]

    first, *_ = results.against("model.width", "norms/stem", step=110)
    assert first["mean"] == pytest.approx(2 * seeds_at(1e-4, 32, step=100).mean())
    by_seed = results.against("seed")
    assert (len(by_seed), max(row["n"] for row in by_seed)) == (24, 1)


def test_a_result_is_named_by_its_end_and_a_key_that_follows_makes_no_line(ablation):
    rows = normscope.read(ablation).against("num_steps", "accuracy")
    assert [row["mean"] for row in rows] == pytest.approx([0.61, 0.71, 0.2])
    assert [row["trainer.batch_size"] for row in rows] == [8, 16, 8]
    figure = figure_of(ablation, "num_steps")
    assert [len(points) for points in means_in(figure).values()] == [2, 1]
    assert "trainer.batch_size" in figure.legends[0].get_title().get_text()


def test_the_figure_marks_what_is_in_no_mean_and_a_huge_value_flattens_nothing(grid):
    figure = figure_of(grid, "learning_rate")
    axes = figure.axes[0]
    assert list(means_in(figure)) == ["width=32", "width=128"]
    for width, drawn in zip(WIDTHS, means_in(figure).values(), strict=True):
        expected = [(rate, min(seeds_at(rate, width).mean(), axes.get_ylim()[1])) for rate in RATES]
        np.testing.assert_allclose(drawn, expected, rtol=1e-6)
    seeds = seeds_at(1e-4, 32)
    bar = seeds.mean() + seeds.std(ddof=1) * np.array([-1, 1])
    np.testing.assert_allclose(marked(figure, "_")[:2, 1], bar, rtol=1e-6)
    every = np.concatenate([seeds_at(rate, width) for width, rate in product(WIDTHS, RATES)])
    np.testing.assert_allclose(marked(figure, ".")[:, 1], every, rtol=1e-6)
    np.testing.assert_allclose(marked(figure, "h"), [[1e-4, loss_curve(*RUNNING)[-1]]], rtol=1e-6)
    for marker in "^x":
        np.testing.assert_allclose(marked(figure, marker), [[0.1, 1]], rtol=0.1)
    assert f"{every.max():.3g}" in [text.get_text() for text in axes.texts]
    assert (axes.get_xscale(), axes.get_yscale()) == ("log", "linear")
    assert axes.get_ylim()[0] < every.min() < np.sort(every)[-2] < axes.get_ylim()[1] < 1
    assert "standard deviation over seeds (n=2 to 3)" in figure.legends[0].get_title().get_text()


def test_panels_share_their_axis_and_each_lines_best_point_is_ringed(grid):
    found = load_report([grid])
    panels = in_panels(against_setting(found, "learning_rate"), "model.width")
    figure = draw_against_setting([with_best_points(panel, found) for panel in panels], "seeds")
    for axes, width in zip(figure.axes, WIDTHS, strict=True):
        assert axes.get_title() == f"width={width}"
        assert axes.get_ylim() == figure.axes[0].get_ylim()
        (ring,) = (line for line in axes.lines if line.get_marker() == "8")
        np.testing.assert_allclose(ring.get_xydata(), [[0.01, seeds_at(0.01, width).mean()]], 1e-6)


def test_further_settings_make_further_lines_and_only_the_chosen_keys_are_averaged(tmp_path):
    jobs = list(product(("sgd", "adam"), (2, 1), (0.5, 0.0), (0, 1)))
    losses = np.random.default_rng(0).uniform(1, 2, len(jobs))
    for number, job in enumerate(jobs):
        config = dict(zip(("optimizer", "depth", "dropout", "seed"), job, strict=True))
        curves = {"eval/losses/total": np.full(len(STEPS), losses[number])}
        write_run(tmp_path / str(number), curves, config=config)
    write_run(tmp_path / "other", {"norms/stem": STEPS}, config=config | {"seed": 2})
    losses = losses.reshape(2, 2, 2, 2)[::-1, ::-1, ::-1]
    figure = figure_of(tmp_path, "optimizer", by="dropout")
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()] == ["adam", "sgd"]
    assert list(means_in(figure)) == [f"dropout={p} depth={d}" for p in (0, 0.5) for d in (1, 2)]
    drawn = np.array(list(means_in(figure).values()))[..., 1].reshape(2, 2, 2)
    np.testing.assert_allclose(drawn, losses.mean(axis=3).T, rtol=1e-6)
    assert "Runs left out, with no value or a repeated seed: other." in " ".join(
        figure.legends[0].get_title().get_text().split()
    )
    plot = against_setting(load_report([tmp_path], over=["seed", "depth"]), "optimizer")
    drawn = [[point.mean for point in line.points] for line in plot.lines]
    np.testing.assert_allclose(drawn, losses.mean(axis=(1, 3)).T, rtol=1e-6)


def test_a_line_is_named_only_by_the_settings_that_tell_it_apart(tmp_path):
    figure = figure_of(two_sweeps(tmp_path), "seed", "accuracy")
    assert list(means_in(figure)) == [
        *(f"kind=rates rate={rate}" for rate in (0.01, 0.1)),
        *(f"kind=steps depth={depth}" for depth in (1, 2)),
    ]


def test_sampled_values_are_a_scatter_in_the_colours_of_a_chosen_one(tmp_path):
    trials = write_search(tmp_path)
    figure = figure_of(tmp_path, "learning_rate")
    for name, drawn in zip((HOSTILE, "adam"), means_in(figure).values(), strict=True):
        expected = sorted((rate, loss) for rate, own, loss in trials if own == name)
        np.testing.assert_allclose(drawn, expected, rtol=1e-6)
    assert {line.get_linestyle() for line in figure.axes[0].lines} == {"None"}
    assert figure.axes[0].get_xscale() == "log"


@pytest.mark.parametrize(("values", "kind"), AXES)
def test_the_x_axis_follows_the_values(values, kind):
    assert kind_of_axis(values) == kind


def test_a_table_is_sorted_by_the_setting(grid, tmp_path):
    outputs = ["-o", f"{tmp_path}/runs.csv", "-o", f"{tmp_path}/loss.svg"]
    assert report.main([str(grid), *outputs, "--x", "learning_rate"]) == 0
    with (tmp_path / "runs.csv").open(encoding="utf-8-sig") as file:
        rates = [float(row["optimizer.learning_rate"]) for row in csv.DictReader(file)]
    assert rates == list(np.repeat(RATES, 6))
    assert "optimizer.learning_rate" in (tmp_path / "loss.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--x rate", "no setting of these runs. They differ in .*optimizer.learning_rate"),
        ("--x beta", "a setting that all these runs share"),
        ("--x width --by model.width", "cannot also be the second setting"),
        ("--x width --tag norms", "whole collection.*norms/stem"),
        ("--x width --tag norms/stme", "Did you mean norms/stem"),
        ("--x width --step 900", "The last step is 500"),
        ("--x width --smoothing 0.5", "--smoothing is for curves"),
        ("--x seed --x-scale log", "seed is 0 in some runs"),
        ("--x width --panels width", "a setting that tells lines apart"),
        ("--tag norms/stem --best", "--best needs a setting"),
        ("--tag norms/stem --by width", "--by needs a setting"),
    ],
)
def test_a_plot_that_cannot_be_drawn_gets_a_message(grid, tmp_path, flags, message):
    with pytest.raises(UserError, match=message):
        report.main([str(grid), "-o", f"{tmp_path}/figure.pdf", *flags.split()])
    assert not list(tmp_path.iterdir())


def trace_of(page, symbol):
    traces = page.evaluate("$('against-chart').data.filter((trace) => !trace.meta)")
    (trace,) = (trace for trace in traces if trace["marker"]["symbol"] == symbol)
    return np.c_[trace["x"], trace["y"]]


def assert_alike(page, figure):
    drawn = lines(page, "against-chart")
    for on_page, in_figure in zip(drawn.values(), means_in(figure).values(), strict=True):
        np.testing.assert_allclose(np.transpose(on_page), in_figure, rtol=1e-6)
    axes = figure.axes[0]
    assert page.evaluate("$('against-chart').layout.xaxis.type") == axes.get_xscale()
    limits = np.log10(axes.get_ylim()) if axes.get_yscale() == "log" else axes.get_ylim()
    np.testing.assert_allclose(axis_range(page, "against-chart", "y"), limits, rtol=1e-5)
    assert page.locator("#against-legend > span").all_text_contents() == list(means_in(figure))


@pytest.mark.full
def test_the_page_opens_on_the_setting_and_draws_what_the_figure_does(browser, grid, tmp_path):
    write_search(tmp_path / "search")
    paths = [str(grid), str(tmp_path / "search")]
    assert report.main([*paths, "-o", f"{tmp_path}/page.html", "--x", "width"]) == 0
    with opened(browser, (tmp_path / "page.html").as_uri()) as page:
        expect(page.locator("#against-chart")).to_be_in_viewport()
        assert page.input_value("#against-x") == "model.width"
        assert "Left out, with no value" in page.inner_text("#against-hint")
        page.fill("#filter", "width>0")
        page.select_option("#against-x", "optimizer.learning_rate")
        figure = figure_of(grid, "learning_rate")
        assert_alike(page, figure)
        symbols = {"circle": ".", "hexagon-open": "h", "triangle-up": "^", "x": "x"}
        for symbol, marker in symbols.items():
            np.testing.assert_allclose(trace_of(page, symbol), marked(figure, marker), rtol=1e-6)
        bars = page.evaluate("$('against-chart').data.at(-1).error_y.array")
        np.testing.assert_allclose(bars, [seeds_at(r, 128).std(ddof=1) for r in RATES], rtol=1e-5)

        page.check("#against-log")
        zoom(page, "against-chart", x=[-3.5, -1.5], y=[-0.5, 0])  # In decades.
        assert axis_range(page, "against-chart", "x") == pytest.approx([-3.5, -1.5])
        assert axis_range(page, "against-chart", "y") == pytest.approx([-0.5, 0])
        page.select_option("#against-x", "model.width")
        assert axis_range(page, "against-chart", "x")[1] > 128, "the zoom was on another setting"
        colours = "$('against-chart').data.filter((t) => t.meta).map((t) => t.line.color)"
        before = page.evaluate(colours)
        page.fill("#filter", "width>0 learning_rate>1e-4")
        assert page.evaluate(colours) == before[1:]
        page.fill("#filter", "width>0")
        page.select_option("#against-x", "optimizer.learning_rate")

        page.select_option("#against-tag", "norms/stem")
        page.fill("#against-step", "110")
        page.reload()
        expected = [2 * seeds_at(rate, 128, step=100).mean() for rate in RATES]
        np.testing.assert_allclose(lines(page, "against-chart")["width=128"][1], expected, 1e-6)
        assert_alike(page, figure_of(grid, "learning_rate", "norms/stem", step=110))

        page.fill("#filter", "dropout>0")
        assert "No drawn run" in page.inner_text("#against-hint")
        page.select_option("#against-tag", "eval/losses/total")
        assert_alike(page, figure_of(tmp_path / "search", "learning_rate", step=110))
        assert page.evaluate("$('against-chart').data.at(-1).mode") == "markers"
        kinds = page.evaluate(
            "(all) => all.map((own) => kindOfSettingAxis(own))", [values for values, _ in AXES]
        )
        assert kinds == [kind for _, kind in AXES]

    assert report.main([str(grid / "0"), str(grid / "1"), "-o", f"{tmp_path}/seeds.html"]) == 0
    with opened(browser, (tmp_path / "seeds.html").as_uri()) as page:
        expect(page.locator("#table")).to_be_visible()
        expect(page.locator("#against-setting")).to_be_hidden()


@pytest.mark.full
def test_a_file_that_lacks_the_rows_of_a_step_names_the_step_that_it_shows(browser, tmp_path):
    steps = np.arange(1, 3001)
    for depth in (1, 2):
        curves = {"norms/stem": depth * steps}
        write_run(
            tmp_path / str(depth), curves, steps=steps, config={"depth": depth, "width": 8 * depth}
        )
    view = {"against-tag": "norms/stem", "against-step": "1100"}
    content = report_page(load_report([tmp_path]), curve_bytes=1, view=view)
    (tmp_path / "page.html").write_text(content, encoding="utf-8")
    with opened(browser, (tmp_path / "page.html").as_uri()) as page:
        assert "Also changing along the x axis: width." in page.inner_text("#against-hint")
        assert "this is step 1024, and not 1100" in page.inner_text("#against-hint")
        assert page.evaluate("$('against-chart').data[0].y") == [1024, 2048]
        assert page.text_content("#against-chart .ytitle") == "norms/stem at step 1024"
