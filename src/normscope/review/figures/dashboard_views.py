"""One run's maps and norms by depth, for a dashboard that cannot draw them from the scalars."""

import numpy as np

from normscope.loggers.dashboard import LayerViews
from normscope.review.figures.lines import depth_names, depth_profile
from normscope.review.figures.series import Series
from normscope.review.layer_names import LEADING
from normscope.review.loaded_run import load_run
from normscope.runs.directory import RunDirectory

_DOTS_PER_INCH = 130


def draw_layer_views(run: RunDirectory) -> LayerViews:
    # Imported here, so that only a run that logs to W&B pays for matplotlib.
    from normscope.review.figures.document import FigureRequest, figure_bytes

    loaded, views = load_run(run, findings=[]), LayerViews({}, {})
    for collection in (name for name in LEADING if name in loaded.layers):
        series, request = [Series("", [loaded])], FigureRequest([collection])
        views.maps[collection] = figure_bytes(series, request, "png", _DOTS_PER_INCH)
        names = depth_names([loaded], collection)
        last = max(loaded.curves[f"{collection}/{name}"].steps[-1] for name in names)
        depths, values = depth_profile(loaded, collection, names, last)
        views.depths[collection] = [
            (int(depth), names[depth], float(value))
            for depth, value in zip(depths, values, strict=True)
            if np.isfinite(value)
        ]
    return views
