"""Telling the dashboards of a run that has ended what its own process could not."""

import logging
from collections.abc import Sequence

from normscope.config.checks import parse_stored
from normscope.config.schema import WatchedConfig
from normscope.loggers.events import findings_summary, write_events
from normscope.loggers.wandb import WandbLogger
from normscope.runs.directory import RunDirectory
from normscope.runs.findings import Finding

log = logging.getLogger(__name__)


def update_dashboards(run: RunDirectory, findings: Sequence[Finding]) -> None:
    """Adds the findings, and gives the W&B run the status in run.json. Hold the run's lock."""
    state = run.state()
    try:
        parse = WatchedConfig.model_validate if state.get("watched") else parse_stored
        config = parse(run.config())
        if run.tensorboard.is_dir():
            write_events(run.tensorboard, [(state["step"], findings_summary(findings))])
        if "wandb" in config.logger.dashboards:
            logger = WandbLogger(config, run)
            if findings:
                logger.write_findings(state["step"], findings)
            logger.close("failed" if state["status"] == "running" else state["status"])
    except Exception as error:
        log.warning("The dashboards of %s could not be updated: %r", run.path, error)
