"""Figures for a paper: what is drawn, against NumPy, and the files."""

from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import colormaps
from matplotlib.colors import to_rgba
from PIL import Image

from histories import HOSTILE, LAYERS, STEPS, ablated, healthy, write_run
from normscope.commands import report
from normscope.errors import UserError
from normscope.review.figures.document import FigureRequest, draw_figure
from normscope.review.figures.series import series_of
from normscope.review.report import load_report


def drawn(folder, *tags, joined=True, **options):
    series = series_of(load_report([folder]), joined=joined)
    return draw_figure(series, FigureRequest(tags, **options))


def line_of(figure, label):
    (line,) = (line for line in figure.axes[0].lines if label in (line.get_gid() or ""))
    return line


def row_names(axes):
    return [label.get_text() for label in axes.get_yticklabels()]


def test_a_curve_is_the_mean_over_seeds_within_one_standard_deviation(ablation):
    figure = drawn(ablation, "norms/late", x="examples_seen")
    seeds = np.array([ablated(2, seed)["norms/late"] for seed in range(3)])
    mean, spread = seeds.mean(axis=0), seeds.std(axis=0, ddof=1)
    line = line_of(figure, "num_steps=2")
    np.testing.assert_allclose(line.get_xydata(), np.c_[16 * STEPS, mean], rtol=1e-6)
    outline = figure.axes[0].collections[1].get_paths()[0].vertices
    edges = np.unique(outline[outline[:, 0] == 16 * STEPS[4], 1])
    np.testing.assert_allclose(edges, [mean[4] - spread[4], mean[4] + spread[4]], rtol=1e-5)
    axes = figure.axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("examples seen", "norms/late")


def test_smoothing_is_a_weighted_mean_of_the_steps_so_far(ablation):
    figure = drawn(ablation / "0", "losses/total", smoothing=0.6)
    losses = ablated(1, 0)["losses/total"]
    expected = [np.average(losses[:n], weights=0.6 ** np.arange(n)[::-1]) for n in range(1, 22)]
    np.testing.assert_allclose(figure.axes[0].lines[0].get_ydata(), expected, rtol=1e-6)


def test_runs_that_blow_up_are_marked_and_flatten_no_other(ablation, sweep):
    axes = drawn(ablation, "losses/total").axes[0]
    assert axes.get_ylim()[1] < 5
    assert [list(mark.get_xdata()) for mark in axes.lines if mark.get_marker() == "^"] == [[300]]
    figure = drawn(sweep, "losses/total")
    assert [list(m.get_xdata()) for m in figure.axes[0].lines if m.get_marker() == "x"] == [[500]]
    assert "diverges" in [text.get_text() for text in figure.legends[0].get_texts()]


def test_the_best_run_stays_on_the_axis_although_it_has_a_finding(tmp_path):
    slow, fast = healthy(), healthy(1)
    slow["losses/total"] = 2.4 + 0.05 * slow["losses/total"]
    fast["updates/late/kernel"] *= 1000
    write_run(tmp_path / "0", slow)
    write_run(tmp_path / "1", fast, config={"rate": 1})
    assert [bool(run.findings) for run in load_report([tmp_path]).runs] == [False, True]
    assert drawn(tmp_path, "losses/total").axes[0].get_ylim()[0] < fast["losses/total"].min()


def test_a_map_of_a_few_steps_names_those_that_were_logged(tmp_path):
    write_run(tmp_path / "0", healthy(), steps=[1, 25, 30])
    ticks = drawn(tmp_path, "norms").axes[0].get_xticklabels()
    assert [tick.get_text() for tick in ticks] == ["1", "25", "30"]


def test_a_curve_that_leaves_at_the_bottom_is_marked_also_on_a_log_x_axis(tmp_path):
    fallen = healthy(1)
    fallen["losses/total"][STEPS >= 300] = -1e6
    write_run(tmp_path / "0", healthy())
    write_run(tmp_path / "1", fallen, status="failed", config={"seed": 1})
    for scale in ("linear", "log"):
        figure = drawn(tmp_path, "losses/total", scale=scale, x_scale="log")
        axes = figure.axes[0]
        assert [list(m.get_xdata()) for m in axes.lines if m.get_marker() == "v"] == [[300]]
        assert (axes.get_xscale(), axes.get_ylim()[0] > -1) == ("log", True)
        assert "below the chart" in [text.get_text() for text in figure.legends[0].get_texts()]


def test_one_row_of_a_long_run_shows_in_its_curve_and_in_its_map(tmp_path):
    steps, random = np.arange(1, 20_001), np.random.default_rng(0)
    curves = {f"norms/{layer}": random.uniform(4, 5, len(steps)) for layer in LAYERS}
    curves["norms/stem"][7_777], curves["norms/late"][12_345] = 250, 0.1
    curves["norms/head"][15_001] = np.nan
    write_run(tmp_path / "0", curves, steps=steps)
    for tag, row in (("norms/stem", 7_777), ("norms/late", 12_345)):
        axes = drawn(tmp_path, tag).axes[0]
        assert dict(axes.lines[0].get_xydata())[steps[row]] == pytest.approx(curves[tag][row])
        assert axes.get_ylim()[0] < curves[tag][row] < axes.get_ylim()[1]
    write_run(
        tmp_path / "1", {"norms/stem": np.full(len(steps), 4)}, steps=steps, config={"seed": 1}
    )
    outline = drawn(tmp_path, "norms/stem").axes[0].collections[0].get_paths()[0].vertices
    assert len(outline) < 5_000
    assert outline[:, 1].max() == pytest.approx(np.mean([250, 4]) + np.std([250, 4], ddof=1))
    figure = drawn(tmp_path / "0", "norms")
    cells = figure.axes[0].images[0].get_array()
    assert cells.shape[1] < figure.axes[0].bbox.width, "each column has a pixel"
    highest, lowest = colormaps["viridis"]([1.0, 0.0])
    for layer, row, colour in ((0, 7_777, highest), (2, 12_345, lowest), (3, 15_001, "#e5202e")):
        assert tuple(cells[layer, row // 70]) == to_rgba(colour)  # 70 steps to a column.
    assert "most extreme" in figure.get_supxlabel()


def test_against_depth_keeps_the_layers_that_only_one_setting_has(ablation):
    figure = drawn(ablation, "norms", step=260)
    names = row_names(figure.axes[0])
    assert names[:4] == list(LAYERS)
    values = {names[int(row)]: x for x, row in line_of(figure, "num_steps=2").get_xydata()}
    for name in ("late", "added"):
        seeds = [ablated(2, seed)[f"norms/{name}"][STEPS == 250] for seed in range(3)]
        assert values[name] == pytest.approx(np.mean(seeds))
    shallow = line_of(figure, "num_steps=1 learning_rate=0.001")
    assert names.index("added") not in shallow.get_ydata()


def test_a_map_has_the_colours_of_its_bar_and_red_where_a_value_is_not_finite(sweep):
    figure = drawn(sweep / "4", "norms")
    axes, bar = figure.axes
    cells, names = axes.images[0].get_array(), row_names(axes)
    assert tuple(cells[names.index("middle"), -1]) == to_rgba("#e5202e")
    low, high = np.log(bar.get_ylim())
    places = (np.log(healthy(1)["norms/late"]) - low) / (high - low)
    np.testing.assert_allclose(cells[names.index("late")], colormaps["viridis"](places), atol=0.01)


def test_the_files_are_fit_for_print_and_users_text_stays_text(sweep, tmp_path):
    outputs = [f"--output={tmp_path}/figure.{kind}" for kind in ("pdf", "svg", "png")]
    assert report.main([str(sweep), *outputs, "--tag", f"norms/{HOSTILE}"]) == 0
    pdf = (tmp_path / "figure.pdf").read_bytes()
    assert pdf.startswith(b"%PDF")
    assert b"/Type3" not in pdf
    with Image.open(tmp_path / "figure.png") as picture:
        assert picture.info["dpi"] == pytest.approx((300, 300), abs=0.1)
    texts = list(ElementTree.parse(tmp_path / "figure.svg").getroot().itertext())
    assert {f"norms/{HOSTILE}", "step", "learning_rate=0.001 (n=3)"} <= set(texts)
    assert report.main([str(sweep / "0"), "-o", f"{tmp_path}/map.svg", "--tag", "norms"]) == 0
    texts = list(ElementTree.parse(tmp_path / "map.svg").getroot().itertext())
    assert [text for text in texts if "$" in text] == [HOSTILE], "the colour bar shows numbers"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "needs a --tag"),
        ("--tag losses/totl", "'losses/totl', which no run logged.*losses/total"),
        ("--tag losses/total --step 5", "--step needs a collection"),
        ("--tag norms --step 900", "The last step is 500"),
        ("--tag norms --tag losses/total", "beside single tags"),
        ("--tag norms --smoothing 0.5", "are for curves"),
        ("--tag losses/total --smoothing 1", "from 0 to below 1"),
        ("--tag losses/total --x examples_seen", "did not log examples_seen"),
    ],
)
def test_a_figure_that_cannot_be_drawn_gets_a_message_and_no_file(sweep, tmp_path, flags, message):
    outputs = ["-o", f"{tmp_path}/runs.md", "-o", f"{tmp_path}/figure.pdf"]
    with pytest.raises(UserError, match=message):
        report.main([str(sweep), *outputs, *flags.split()])
    assert not list(tmp_path.iterdir())
