"""What a dashboard has to implement."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from normscope.interface import Sample
from normscope.measuring.summary import Histogram
from normscope.runs.directory import Status
from normscope.runs.findings import Finding


class LayerViews(NamedTuple):
    """Both are by collection."""

    maps: dict[str, bytes]  # PNG files, with a row for each layer and a column for each step.
    depths: dict[str, list[tuple[int, str, float]]]  # Each layer's depth, name and last value.


class Dashboard(Protocol):
    def write(
        self, step: int, scalars: Mapping[str, float], histograms: Mapping[str, Histogram]
    ) -> None: ...

    def write_samples(self, step: int, prefix: str, samples: Sequence[Sample]) -> None: ...

    def write_findings(self, step: int, findings: Sequence[Finding]) -> None:
        """Gets all findings so far, whenever they change, and at the end."""
        ...

    def write_layer_views(self, step: int, draw: Callable[[], LayerViews]) -> None:
        """Drawing takes seconds, so only a dashboard that needs them calls `draw`."""
        ...

    def write_result(self, metrics: Mapping[str, float | None]) -> None:
        """Where a run's result is not the last value of each curve. None stands for no result."""
        ...

    def close(self, status: Status) -> list[str]:
        """Returns the lines that tell the user how to open the dashboard."""
        ...
