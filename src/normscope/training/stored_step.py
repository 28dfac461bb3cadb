"""The batch of one step of a stored run, with each example's loss."""

import logging

from normscope.config.schema import Config
from normscope.data.accounting import taking_account
from normscope.data.batches import joined
from normscope.errors import UserError
from normscope.measuring.spikes import by_falling_loss
from normscope.runs import checkpoints
from normscope.runs.directory import RunDirectory
from normscope.runs.examples import Example
from normscope.runs.faults import fault_finding, read_failed_step
from normscope.runtime.arrays import load_arrays
from normscope.runtime.devices import Devices
from normscope.runtime.example_scorer import ExampleScorer, described, names_in_batch
from normscope.runtime.freezing import offer_frozen_encoders
from normscope.runtime.objective import Objective
from normscope.runtime.restoring import example_batch, restored_network
from normscope.training import setup

log = logging.getLogger(__name__)


def examples_of_step(run: RunDirectory, config: Config, step: int) -> tuple[list[Example], int]:
    """From the highest loss down, and the step of the weights that scored them.

    Those are the last that the run has kept from before the step, or else its best.
    """
    parent = run.state().get("parent") or {}
    if step <= parent.get("other_batches_until", 0):
        raise UserError(
            f"Step {step} was taken before the fork changed the batches. Ask the run that it "
            f"comes from: {parent['run']}"
        )
    devices = Devices(config.hardware)
    with taking_account():
        data, _ = setup.open_data(config, run, devices)
    earlier = [saved for saved in checkpoints.saved_steps(run.checkpoints) if saved < step]
    path = checkpoints.checkpoint_path(run.checkpoints, earlier[-1]) if earlier else run.path
    checkpoint = checkpoints.find_checkpoint(path, "best")
    network = restored_network(run, config, devices, checkpoint, example_batch(data))
    offer_frozen_encoders(network, data)
    batches, fault = setup.open_batches(config, data, devices), fault_finding(run)
    if not data.stream:
        last = checkpoints.find_checkpoint(run.path, "last").progress
        batches.continue_from(last.step, last.stream_position)
    if fault and fault.step == step:
        failed = read_failed_step(run)
        load_arrays(network.weights, checkpoints.weights_in(failed.state, ema=False), "the fault")
        network.trained_steps, shards = step - 1, failed.shards
    else:
        if data.stream:
            log.info("The stream is read again, which gives the step's batch only if it repeats.")
        shards = batches.everywhere(step)
    scored = ExampleScorer(network, Objective(config, network), devices)(joined(shards))
    names = names_in_batch(data, step, batches.examples_of(step), len(scored.losses))
    examples = described(data, names, scored)
    return [examples[place] for place in by_falling_loss(scored.losses)], network.trained_steps
