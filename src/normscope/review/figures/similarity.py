"""The map of how alike the layers of two models are."""

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from normscope.review.figures.legend import add_legend
from normscope.review.figures.lettering import NAMES, width_of, wrapped
from normscope.review.figures.lines import LAYER_FONT_SIZE, label_layers
from normscope.review.figures.panels import laid_out
from normscope.review.similarity import Similarity

_MOST_LABELS = 100


def draw_similarity(found: Similarity) -> Figure:
    # All in inches.
    height, width = (max(2.4, 0.125 * min(size, _MOST_LABELS)) for size in found.values.shape)
    left, below = (
        max(width_of(name, LAYER_FONT_SIZE) for name in names)
        for names in (found.rows, found.columns)
    )
    figure = Figure((left + width + 1.4, below + height + 0.6), layout="constrained")
    axes = figure.subplots()
    colours = colormaps["viridis"].with_extremes(bad="#c9ced8")
    cells = axes.imshow(found.values, colours, vmin=0, vmax=1, aspect="auto", interpolation="none")
    label_layers(axes, found.rows)
    places = range(0, len(found.columns), -(-len(found.columns) // _MOST_LABELS))
    labels = [found.columns[place] for place in places]
    axes.set_xticks(places, labels, fontsize=LAYER_FONT_SIZE, rotation=90, parse_math=False)
    axes.xaxis.set_gid(NAMES)
    axes.set_ylabel(wrapped(found.first, height))
    axes.set_xlabel(wrapped(found.second, width))
    axes.grid(False)
    figure.colorbar(cells, label="linear CKA", pad=0.02, shrink=min(1, 3 / height), anchor=(0, 1))
    grey = "A grey layer has no CKA." if np.isnan(found.values).any() else ""
    add_legend(figure, [], [found.method, grey])
    return laid_out(figure)
