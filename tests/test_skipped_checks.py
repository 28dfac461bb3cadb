"""The note on checks that were skipped, for a run of `train`."""

import pytest

from normscope.runs.directory import RunDirectory
from normscope.runs.skipped_checks import skipped_checks
from normscope.runs.task import Layer, TaskDescription, write_task


@pytest.mark.parametrize(("package", "is_noted"), [("mine", True), ("normscope", False)])
def test_only_a_loss_of_the_users_is_asked_for_its_supervision(package, is_noted, tmp_path):
    with RunDirectory.create(tmp_path, {"loss": {"_target_": f"{package}.Loss"}}) as run:
        write_task(run, TaskDescription(layers={"model": Layer(kind="Net")}))
        run.update_state(status="finished", step=10)
    assert ("Supervision(" in (skipped_checks(run) or "")) == is_noted
