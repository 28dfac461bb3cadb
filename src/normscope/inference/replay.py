"""Taking the step again at which a run diverged. It needs the run directory, but no data."""

import tensorflow as tf

from normscope.config.schema import Config
from normscope.runs.directory import RunDirectory
from normscope.runs.faults import Scene
from normscope.runs.findings import Finding
from normscope.training.earlier_runs import stored_data
from normscope.training.hardware import Devices
from normscope.training.inquest import Inquest
from normscope.training.network import Network, load_arrays
from normscope.training.objective import Objective
from normscope.training.step import TrainStep
from normscope.training.updater import Updater


def replay(run: RunDirectory, config: Config, scene: Scene) -> Finding | None:
    devices = Devices(config.hardware)
    # The kept batch may hold a frozen backbone's features, which would leave it unbuilt.
    layout = stored_data(run)["batch"]
    example = {key: tf.zeros([2, *v["shape"]], v["dtype"]) for key, v in layout.items()}
    network = Network(config, stored_data(run)["sizes"], example, devices)
    objective, updater = Objective(config, network), Updater(config, network, devices)
    load_arrays(updater.state(), scene.state, f"the fault in {run.path}")
    network.finish_loading()
    step = TrainStep(config, network, objective, updater, devices)
    return Inquest(config, network, objective, updater, devices, step)(scene)
