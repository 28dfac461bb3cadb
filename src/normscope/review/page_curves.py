"""A run's curves, as the page's scripts get them."""

from collections.abc import Collection
from typing import Any

from normscope.review.loaded_run import LoadedRun
from normscope.review.page_encoding import as_float32


def blocks(run: LoadedRun, tags: Collection[str]) -> list[dict[str, Any]]:
    """Thinned, to be drawn. `values` is [tags, steps]."""
    found = []
    for block in run.blocks:
        rows = [row for row, tag in enumerate(block.tags) if tag in tags]
        if rows:
            drawn = block.thinned()
            names, values = [drawn.tags[row] for row in rows], as_float32(drawn.values[rows])
            found.append({"steps": drawn.steps.tolist(), "tags": names, "values": values})
    return found
