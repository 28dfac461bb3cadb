"""In every kind of figure, all text is whole, inside the picture and clear of other text."""

from itertools import combinations

import matplotlib
import numpy as np
import pytest
from matplotlib.text import Text

from histories import write_run
from normscope.review.against_setting import against_setting
from normscope.review.figures.document import FigureRequest, draw_figure
from normscope.review.figures.panels import STYLE
from normscope.review.figures.series import series_of
from normscope.review.figures.setting_figure import draw_against_setting
from normscope.review.report import load_report

LONG = "gradients/encoder/block/self_attention/output/kernel"
LONGER = "gradients/" + "WIDE_MODULE_NAME/" * 8 + "W" * 30
STEPS = np.arange(1, 31) * 123_457


@pytest.fixture(scope="module")
def wordy(tmp_path_factory):
    """Long names, large steps, rates that crowd, and values within one decade or so."""
    folder, random = tmp_path_factory.mktemp("wordy"), np.random.default_rng(0)
    for number in range(8):
        setting, noise = number // 2, random.uniform(1, 1.2, len(STEPS))
        curves = {LONG: 2e-4 * noise, LONGER: 9e-4 * noise, "eval/losses/total": noise}
        curves |= {f"weights/layer_{n}/kernel": noise * (n > 0) for n in range(15)}
        config = {
            "seed": number % 2,
            "backbone": f"efficientnet_with_a_much_longer_name_than_any_{setting}",
            "optimizer": {"beta_2": (0.9, 0.99, 0.999, 0.9999)[setting]},
        }
        write_run(folder / str(number), curves, steps=STEPS, config=config)
    return load_report([folder])


def drawn_texts(figure, monkeypatch):
    """Each with its box. A figure also holds labels that it never draws, of ticks off the axis."""
    boxes, draw = {}, Text.draw

    def noting(text, renderer):
        if text.get_visible() and text.get_text():
            boxes[text] = text.get_window_extent(renderer)
        draw(text, renderer)

    monkeypatch.setattr(Text, "draw", noting)
    figure.set_dpi(300)
    figure.draw_without_rendering()
    return boxes


def curves(report, *tags, **options):
    return draw_figure(series_of(report, joined=True), FigureRequest(tags, **options))


def against(report, key, *tags):
    return draw_against_setting([against_setting(report, key, tag) for tag in tags], "seeds")


BAND = "mean over seeds, and its band ± 1 standard deviation"
FIGURES = {
    "curve": (lambda r: curves(r, LONG, smoothing=0.9), [LONG, BAND, "average of weight 0.9"]),
    "curves": (lambda r: curves(r, LONGER, LONG, "eval/losses/total", LONG, scale="log"), [LONGER]),
    "log x": (lambda r: curves(r, "eval/losses/total", x_scale="log"), ["eval/losses/total"]),
    "maps": (lambda r: curves(r, "gradients"), [LONG[10:], LONGER[10:], "mean over seeds"]),
    "full maps": (lambda r: curves(r, "weights", "gradients"), ["layer_1/", "layer_2/", "zero"]),
    "full depth": (lambda r: curves(r, "weights", step=10**6), ["layer_1/", "layer_2/"]),
    "depth": (lambda r: curves(r, "gradients", step=10**6, scale="log"), [LONGER[10:], BAND]),
    "numbers": (lambda r: against(r, "beta_2", LONG), [LONG, "optimizer.beta_2", "deviation"]),
    "texts": (lambda r: against(r, "backbone", LONGER, LONG), [f"any_{n}" for n in range(4)]),
}


@pytest.mark.parametrize("kind", FIGURES)
def test_no_text_is_cut_off_or_touches_another(wordy, kind, monkeypatch):
    draw, wanted = FIGURES[kind]
    with matplotlib.rc_context(STYLE):
        figure = draw(wordy)
        boxes = drawn_texts(figure, monkeypatch)
    outside = [text for text, box in boxes.items() if figure.bbox.count_contains(box.corners()) < 4]
    assert outside == []
    assert [(a, b) for a, b in combinations(boxes, 2) if boxes[a].overlaps(boxes[b])] == []
    everything = "|".join("".join(text.get_text().split()) for text in boxes)
    assert [text for text in wanted if text.replace(" ", "") not in everything] == []
    labels = [label for label in figure.axes[0].get_xticklabels(which="both") if label in boxes]
    assert len(labels) >= 2
