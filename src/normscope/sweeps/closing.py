"""`python -m normscope.sweeps.closing RUN`: diagnoses a failed job and closes its dashboards."""

import sys

from normscope.diagnosis.verdict import diagnose
from normscope.loggers.ended_runs import update_dashboards
from normscope.review.figures.dashboard_views import draw_layer_views
from normscope.runs.directory import RunDirectory
from normscope.runs.findings import write_findings

if __name__ == "__main__":
    with RunDirectory.reopen(sys.argv[1]) as run:
        findings = diagnose(run)
        write_findings(run, findings)
        update_dashboards(run, findings, lambda: draw_layer_views(run))
