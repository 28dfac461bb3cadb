"""What a transfer study must know of its sources' encoders."""

from collections.abc import Sequence

import numpy as np

from normscope.config.schema import Config
from normscope.data.images import image_size_of
from normscope.errors import UserError
from normscope.runs.directory import RunDirectory
from normscope.runtime.devices import Devices
from normscope.runtime.restoring import encoder_of


def shared_grid(sources: Sequence[RunDirectory], job: Config) -> int:
    """The side of their representations. On unequal grids, the transfers would differ in size."""
    devices = Devices(job.hardware)
    image = np.zeros((1, *image_size_of(job.data["image_size"]), 3), np.uint8)
    grids = {run.path: encoder_of(run.path, devices).encode(image).shape[1:3] for run in sources}
    if len(set(grids.values())) > 1:
        listed = ", ".join(f"{path} {rows}x{columns}" for path, (rows, columns) in grids.items())
        raise UserError(f"The sources' representations should share one grid, but are: {listed}.")
    return max(grids[sources[0].path])
