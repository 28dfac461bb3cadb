"""faults/step-N/: all that is needed to run the step again at which a run diverged."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from normscope.data.batches import joined
from normscope.data.strings import packed, unpacked
from normscope.errors import UserError
from normscope.files import write_json
from normscope.interface import Arrays
from normscope.runs.checkpoints import write_arrays
from normscope.runs.directory import RunDirectory, new_folder
from normscope.runs.findings import Finding


@dataclass(frozen=True)
class FailedStep:
    """A step's inputs. `state` is from before the step, named as in a checkpoint."""

    step: int
    learning_rate: float
    state: Arrays
    shards: dict[int, Arrays]  # The global batch, by replica.


def keep_fault(run: RunDirectory, finding: Finding, failed: FailedStep) -> None:
    folder = new_folder(run.path / "faults" / f"step-{failed.step:08d}")
    batch, replicas = joined(failed.shards), len(failed.shards)
    write_arrays(folder / "state.safetensors", failed.state)
    write_arrays(folder / "batch.safetensors", packed(batch))
    facts = {"step": failed.step, "learning_rate": failed.learning_rate, "replicas": replicas}
    write_json(folder / "fault.json", facts | {"finding": finding.to_json()})
    run.update_state(fault=folder.name)


def fault_folder(run: RunDirectory) -> Path | None:
    """Of the fault that ended the run, if one did and it was kept."""
    name = run.state().get("fault")
    return run.path / "faults" / Path(str(name)).name if name else None


def fault_finding(run: RunDirectory) -> Finding | None:
    try:
        folder = fault_folder(run)
        if folder:
            return Finding.from_json(json.loads((folder / "fault.json").read_bytes())["finding"])
    except (OSError, ValueError, KeyError, TypeError):
        pass  # The history still tells some of it.
    return None


def read_failed_step(run: RunDirectory) -> FailedStep:
    folder = fault_folder(run)
    if folder is None:
        raise UserError(
            f"{run.path} has the status {run.status()} and no kept fault, so there is nothing to "
            "replay."
        )
    try:
        facts = json.loads((folder / "fault.json").read_bytes())
        state, batch = (load_file(folder / f"{name}.safetensors") for name in ("state", "batch"))
        parts = {key: np.split(value, facts["replicas"]) for key, value in unpacked(batch).items()}
        shards = {i: {key: parts[key][i] for key in parts} for i in range(facts["replicas"])}
        return FailedStep(facts["step"], facts["learning_rate"], state, shards)
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        raise UserError(f"{folder} is not a whole fault: {error}") from None
