"""Taking the step again at which a run diverged. It needs the run directory, but no data."""

import tensorflow as tf

from normscope.config.schema import Config
from normscope.runs.directory import RunDirectory
from normscope.runs.faults import FailedStep
from normscope.runs.findings import Finding
from normscope.runtime.devices import Devices
from normscope.runtime.network import Network, load_arrays
from normscope.runtime.objective import Objective
from normscope.runtime.restoring import stored_data
from normscope.training.divergence.locate import FaultLocator
from normscope.training.step import TrainStep
from normscope.training.updates import Updater


def replay(run: RunDirectory, config: Config, scene: FailedStep) -> Finding | None:
    devices = Devices(config.hardware)
    # The kept batch may hold a frozen backbone's features, which would leave it unbuilt.
    layout = stored_data(run)["batch"]
    example = {key: tf.zeros([2, *v["shape"]], v["dtype"]) for key, v in layout.items()}
    network = Network(config, stored_data(run)["sizes"], example, devices)
    objective, updater = Objective(config, network), Updater(config, network, devices)
    load_arrays(updater.state(), scene.state, f"the fault in {run.path}")
    network.finish_loading()
    step = TrainStep(config, network, objective, updater, devices)
    return FaultLocator(config, network, objective, updater, devices, step)(scene)
