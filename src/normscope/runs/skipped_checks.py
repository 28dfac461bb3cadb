"""The note that a run whose targets were never seen ends with. It is no finding."""

from normscope.runs.directory import RunDirectory
from normscope.runs.task import stored_task

_SKIPPED = (
    "No targets were seen, so the checks of the last activation, the labels and the shapes were "
    "skipped, and so was the comparison with a constant prediction. If the loss has targets, "
)


def skipped_checks(run: RunDirectory) -> str | None:
    """None where there is nothing to declare, as for a GAN or for a loss of normscope's own."""
    task, state = stored_task(run), run.state()
    if task.terms or task.has_players or not task.layers:
        return None
    if state["status"] == "running" or not state["step"] or state.get("model_unseen"):
        return None
    if state.get("watched"):
        return f"{_SKIPPED}add this to the step: watcher.declare(outputs, targets, loss_function)"
    if run.config().get("loss", {}).get("_target_", "normscope.").startswith("normscope."):
        return None
    return f'{_SKIPPED}give it the attribute supervision = Supervision("OUTPUT", "TARGET")'
