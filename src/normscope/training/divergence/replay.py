"""Taking the step again at which a run diverged. It needs the run directory, but no data."""

from normscope.config.schema import Config
from normscope.runs.directory import RunDirectory
from normscope.runs.faults import FailedStep
from normscope.runs.findings import Finding
from normscope.runtime.arrays import load_arrays
from normscope.runtime.devices import Devices
from normscope.runtime.restoring import rebuilt_network
from normscope.training.divergence.locate import FaultLocator
from normscope.training.step import TrainStep


def replay(
    run: RunDirectory, config: Config, failed: FailedStep, *, eager: bool = False
) -> Finding | None:
    hardware, replicas = config.hardware, len(failed.shards)
    # Dropout differs by replica, so their number is kept, whatever this machine has.
    hardware.devices, hardware.cpu_replicas = "cpu" if replicas > 1 else "auto", replicas
    if eager:
        hardware.eager, hardware.xla = True, False
    devices = Devices(hardware)
    # Not built on the kept batch, which may hold a frozen backbone's features in place of images.
    step = TrainStep(config, rebuilt_network(run, config, devices), devices)
    load_arrays(step.updater.state(), failed.state, f"the fault in {run.path}")
    step.network.finish_loading()
    return FaultLocator(step)(failed)
