"""Telling the dashboards of a run that has ended what its own process could not."""

import logging
from collections.abc import Callable, Sequence

from normscope.config.checks import parse_stored
from normscope.config.schema import WatchedConfig
from normscope.errors import UserError
from normscope.loggers.dashboard import LayerViews
from normscope.loggers.wandb import WandbLogger
from normscope.runs.directory import RunDirectory
from normscope.runs.findings import Finding, stored_findings, write_findings

log = logging.getLogger(__name__)


def store_findings(run: RunDirectory, findings: list[Finding]) -> list[str]:
    """Sends nothing, and returns how to upload them. A run that is still going stores its own."""
    is_news = findings != stored_findings(run)
    if run.is_being_written() or (not is_news and (run.path / "diagnosis.json").exists()):
        return []
    try:
        with RunDirectory.reopen(run.path):
            write_findings(run, findings)
            if is_news:
                return update_dashboards(run, findings, offline=True)
    except (UserError, OSError) as error:
        log.warning("The findings were not stored: %s", error)
    return []


def update_dashboards(
    run: RunDirectory,
    findings: Sequence[Finding],
    draw: Callable[[], LayerViews] | None = None,
    *,
    offline: bool = False,
) -> list[str]:
    """Adds the findings, and gives the W&B run the status in run.json. Hold the run's lock."""
    state = run.state()
    try:
        parse = WatchedConfig.model_validate if state.get("watched") else parse_stored
        config = parse(run.config())
        if run.tensorboard.is_dir():
            from normscope.loggers.events import EventFile, findings_summary  # Slow to import.

            EventFile(run.tensorboard).write(state["step"], summary=findings_summary(findings))
        if "wandb" in config.logger.dashboards:
            if offline:
                config.logger.wandb.mode = "offline"
            logger = WandbLogger(config, run)
            logger.write_findings(state["step"], findings)
            if draw:
                logger.write_layer_views(state["step"], draw)
            return logger.close("failed" if state["status"] == "running" else state["status"])
    except Exception as error:
        log.warning("The dashboards of %s could not be updated: %r", run.path, error)
    return []
