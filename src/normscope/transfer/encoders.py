"""What a transfer study must know of its sources' encoders."""

from collections.abc import Sequence

import numpy as np

from normscope.config.schema import Config
from normscope.data.images import image_size_of
from normscope.errors import UserError
from normscope.runs.directory import RunDirectory
from normscope.runtime.devices import Devices
from normscope.runtime.restoring import source_encoder


def shared_grid(sources: Sequence[RunDirectory], job: Config) -> int:
    """The side of their representations. On unequal grids, the transfers would differ in size."""
    devices = Devices(job.hardware)
    image = np.zeros((1, *image_size_of(job.data["image_size"]), 3), np.uint8)
    encoders = [source_encoder(run.path, devices)[1] for run in sources]
    grids = {
        run.path: encoder.encode(image).shape[1:3]
        for run, encoder in zip(sources, encoders, strict=True)
    }
    if len(set(grids.values())) > 1:
        listed = ", ".join(f"{path} {rows}x{columns}" for path, (rows, columns) in grids.items())
        raise UserError(f"The sources' representations should share one grid, but are: {listed}.")
    return max(grids[sources[0].path])
