"""All findings of a run: the fault that ended it, and what the rules see in its history."""

import numpy as np

from normscope.review.curves import Curves
from normscope.runs.directory import RunDirectory
from normscope.runs.faults import fault_finding
from normscope.runs.findings import NON_FINITE, Finding


def diagnose(run: RunDirectory, curves: Curves | None = None) -> list[Finding]:
    fault = fault_finding(run)
    return [fault] if fault else []
