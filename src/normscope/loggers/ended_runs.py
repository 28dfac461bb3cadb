"""Telling the dashboards of a run that has ended what its own process could not."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from normscope.config.checks import parse_stored
from normscope.config.schema import LoggedConfig, WatchedConfig
from normscope.errors import UserError
from normscope.loggers.dashboard import LayerViews
from normscope.loggers.wandb import WandbLogger
from normscope.loggers.wandb_client import WandbClient, mode_so_far
from normscope.loggers.wandb_verdict import COLUMNS, FINDINGS_TABLE, findings_rows, verdict_summary
from normscope.runs.directory import RunDirectory
from normscope.runs.findings import Finding, stored_findings, write_findings
from normscope.runs.repairs import Repair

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
        config = _config_of(run)
        if run.tensorboard.is_dir():
            from normscope.loggers.events import EventFile, findings_summary  # Slow to import.

            summary = findings_summary(run, findings)
            EventFile(run.tensorboard).write(state["step"], summary=summary)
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


def announce_repair(run: RunDirectory, repair: Repair, folder: Path) -> list[str]:
    """Adds the outcome to the summary of the run's W&B run, if it has one. Returns hints.

    The client's files go below `folder`, so that the run's directory stays as it is.
    """
    try:
        state = run.state()
        if not state.get("wandb_id"):
            return []
        config, findings = _config_of(run), stored_findings(run)
        if mode_so_far(run) != "online":
            config.logger.wandb.mode = "offline"
        summary, rows = verdict_summary(run, findings, repair), findings_rows(findings, repair)
        client = WandbClient(config, run, state["wandb_id"], folder.absolute())
        try:
            table = client.wandb.Table(list(COLUMNS), rows)
            client.run.summary.update(summary | {FINDINGS_TABLE: table})
        finally:
            client.finish(state["status"])  # As the run itself ended.
        return client.hints()
    except Exception as error:
        log.warning("W&B could not be told the outcome for %s: %r", run.path, error)
        return []


def _config_of(run: RunDirectory) -> LoggedConfig:
    if run.state().get("watched"):
        return WatchedConfig.model_validate(run.config())
    return parse_stored(run.config())
