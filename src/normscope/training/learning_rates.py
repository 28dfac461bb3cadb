"""The learning rate of each step."""

from normscope.config.compiled import KERAS_SCHEDULE
from normscope.config.components import build
from normscope.runtime.network import Network
from normscope.training.compiled_parts import optimizer_of
from normscope.training.updates import Updater


class LearningRates:
    def __init__(self, network: Network, updater: Updater) -> None:
        self._config, self._updater = network.config.optimizer, updater
        component = network.config.schedule
        self._is_of_keras = component["_target_"] == KERAS_SCHEDULE
        of_the_model = {"compiled": optimizer_of(network)} if self._is_of_keras else {}
        self._schedule = build("schedule", component, **of_the_model)

    def at(self, step: int, total: int) -> float:
        """Of the step that comes next. Keras' schedules do not count the steps that overflowed."""
        done = step - 1
        if self._is_of_keras:
            done += self._config.earlier_steps
            if self._updater.scales_loss:
                done -= int(self._updater.skipped_steps.numpy())
        return self._config.learning_rate * self._schedule(done, total)
