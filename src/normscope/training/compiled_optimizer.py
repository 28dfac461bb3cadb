"""The optimizer that a Keras model was compiled with, as the config of a new run."""

import keras

from normscope.config.schema import Config


def adopt(config: Config, optimizer: keras.Optimizer) -> None:
    """Changes `config`. It is here, and not in a family, since those know nothing of configs."""
