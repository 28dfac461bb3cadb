"""The zoom, the marks and the faults in the page's charts, on generated runs."""

import json

import numpy as np
import pytest

from histories import STEPS, healthy, write_run
from normscope.commands import report
from pages import axis_range, lines, opened, show, zoom

pytestmark = pytest.mark.full
# By run: the phase and the place of its fault, the map that shows it, and the rows to mark.
# As in `train`, the finding's own tag is the total loss. `gate` is a layer that logs nothing.
FAULTS = {
    "input": ("input", "gate", "gradients", ["stem/kernel"]),
    "forward": ("forward", "middle", "norms", ["middle"]),
    "unlogged": ("forward", "gate", "norms", ["middle"]),
    "backward": ("backward", "middle", "gradients", ["middle/kernel", "middle/bias"]),
    "weightless": ("backward", "gate", "gradients", ["middle/bias"]),
    "update": ("update", "late/kernel", "updates", ["late/kernel"]),
    "loss": ("loss", "losses/total", "losses", ["total"]),
}
LONG_TAG = "gradients/" + "encoder/block/self_attention/" * 3 + "output/kernel"
NOT_FINITE = {
    "input": ("gradients/stem/kernel", "updates/stem/kernel"),  # A ReLU hides it from the norms.
    "forward": ("norms/middle", "norms/late", "norms/head", "losses/", "gradients/", "updates/"),
    "loss": ("losses/", "gradients/", "updates/"),
    "backward": ("gradients/stem", "gradients/middle", "updates/stem", "updates/middle"),
    "update": ("updates/late/kernel", "weights/late/kernel"),
}


def write_diverged(path, phase, where):
    curves = healthy()
    for tag in (tag for tag in curves if tag.startswith(NOT_FINITE[phase])):
        curves[tag][-1] = np.nan
    write_run(path, curves, status="diverged", fault="step", config={"name": path.name})
    finding = {"kind": "non_finite", "step": 500, "where": where, "evidence": "", "advice": ""}
    (path / "faults" / "step").mkdir(parents=True)
    fault = {"finding": finding | {"tag": "losses/total", "phase": phase}}
    (path / "faults" / "step" / "fault.json").write_text(json.dumps(fault))


@pytest.fixture(scope="module")
def shared_page(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("charts")
    for name, (phase, where, _, _) in FAULTS.items():
        write_diverged(folder / name, phase, where)
    dips = np.where(STEPS == 250, 1e-3, 1 + STEPS / 500)
    for name, status, scores in (("sound", "finished", 1), ("sinking", "failed", -1e6)):
        curves = healthy() | {"dips": dips, "score": dips * np.where(STEPS >= 300, scores, 1)}
        curves[LONG_TAG] = dips
        curves["norms/stem"][3] *= name == "sound"
        write_run(folder / name, curves, status=status, config={"name": name})
    assert report.main([str(folder), "-o", str(folder / "page.html")]) == 0
    with opened(browser, (folder / "page.html").as_uri()) as page:
        yield page


def test_a_non_finite_finding_opens_the_map_that_shows_it_and_marks_its_row(shared_page):
    page = show(shared_page, "#collection=weights")
    for name, (_, where, collection, rows) in FAULTS.items():
        label = page.evaluate(f"runWithId('{name}').label")
        page.locator("#finding-list button", has_text=f"{label} →").first.dispatch_event("click")
        ticks = page.locator("#heat-map .ytick").all_text_contents()
        assert [tick[2:] for tick in ticks if tick.startswith("▶")] == rows
        assert page.evaluate("$('chart-row').layout.yaxis.title.text") == f"{collection}/{rows[0]}"
        cells, red = page.evaluate("$('heat-map').data")[:2]
        assert red["text"][cells["y"].index(rows[0])][-1] == "NaN"
        assert ("has no row of its own" in page.inner_text("#heat-hint")) == (where == "gate")


def test_a_zoom_outlasts_smoothing_but_not_its_run(shared_page):
    page = show(shared_page, "#tag-left=dips&run=sound")
    zoom(page, "chart-left", x=[200, 300], y=[-3.2, -2])  # On the dip, in decades.
    page.fill("#smoothing", "0.9")
    low, high = 10 ** np.array(axis_range(page, "chart-left", "y"))
    assert axis_range(page, "chart-left", "x") == [200, 300]
    assert all(low < min(y) < max(y) < high for _, y in lines(page, "chart-left").values())

    zoom(page, "heat-map", x=[2, 5], y=[3, 1])
    zoom(page, "chart-row", x=[50, 100])
    page.select_option("#run", "sinking")
    assert axis_range(page, "heat-map", "x") == [-0.5, len(STEPS) - 0.5]
    assert axis_range(page, "heat-map", "y")[1] == -0.5
    assert axis_range(page, "chart-row", "x")[1] >= 500
    zoom(page, "two-runs-map", x=[2, 5])
    page.select_option("#second", "update")
    assert axis_range(page, "two-runs-map", "x") == [-0.5, len(STEPS) - 0.5]


def test_a_long_tag_fits_its_chart_and_a_zero_is_not_taken_for_a_divergence(shared_page):
    page = show(shared_page, f"#tag-left={LONG_TAG}&first=sinking&second=sound")
    title = page.locator("#chart-left .ytitle")
    assert title.text_content() == LONG_TAG
    assert title.bounding_box()["height"] < page.locator("#chart-left").bounding_box()["height"]
    assert page.inner_text("#two-runs-hint").endswith("Grey is zero in one run.")
    assert "Red" not in page.inner_text("#two-runs-hint")


@pytest.mark.parametrize(("is_log", "words"), [(0, "falls to -2e+6"), (1, "log scale cannot")])
def test_a_curve_that_leaves_at_the_bottom_is_marked(shared_page, is_log, words):
    page = show(shared_page, f"#tag-left=score&log-left={is_log}")
    marks = page.evaluate("$('chart-left').data.filter((t) => t.marker?.symbol == 'triangle-down')")
    assert [(mark["meta"], mark["x"], mark["y"]) for mark in marks] == [("sinking", [300], [0])]
    assert words in marks[0]["hovertemplate"]
    assert axis_range(page, "chart-left", "y")[0] > -4, "it fits the sound run"
    assert "▼" in page.inner_text("#curves-hint")
