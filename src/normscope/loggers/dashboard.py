"""What a dashboard has to implement."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from normscope.interface import Sample
from normscope.recording.summary import Histogram
from normscope.runs.directory import Status
from normscope.runs.findings import Finding


class Dashboard(Protocol):
    def write(
        self, step: int, scalars: Mapping[str, float], histograms: Mapping[str, Histogram]
    ) -> None: ...

    def write_samples(self, step: int, prefix: str, samples: Sequence[Sample]) -> None: ...

    def write_findings(self, step: int, findings: Sequence[Finding]) -> None:
        """Gets all findings so far, whenever they change."""
        ...

    def close(self, status: Status) -> list[str]:
        """Returns the lines that tell the user how to open the dashboard."""
        ...
