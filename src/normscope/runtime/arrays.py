"""Copying variables to and from named arrays."""

import logging
from collections.abc import Mapping

import keras
import numpy as np

from normscope.errors import UserError
from normscope.interface import Arrays

log = logging.getLogger(__name__)


class MisshapenError(UserError):
    pass


def load_arrays(variables: Mapping[str, keras.Variable], arrays: Arrays, source: object) -> None:
    """Assigns every variable from `arrays`, or none if one is missing or misshapen."""
    for name, variable in variables.items():
        if name not in arrays:
            raise UserError(f"{source} has no variable {name}, which the model needs.")
        if arrays[name].shape != tuple(variable.shape):
            raise MisshapenError(
                f"{name} has shape {list(arrays[name].shape)} in {source}, but the model needs "
                f"{list(variable.shape)}."
            )
    for name, variable in variables.items():
        variable.assign(arrays[name])


def load_stored(variables: Mapping[str, keras.Variable], arrays: Arrays, source: object) -> None:
    """As `load_arrays`, for a checkpoint that may be from before a loss's variables were kept."""
    of_the_loss = {name for name in variables if "loss" in name.split("/")[:2]}
    if of_the_loss and not of_the_loss & arrays.keys():
        log.warning("%s lacks the variables of the loss, so they start afresh.", source)
        variables = {name: value for name, value in variables.items() if name not in of_the_loss}
    load_arrays(variables, arrays, source)


def read_arrays(variables: Mapping[str, keras.Variable]) -> Arrays:
    return {name: np.array(variable.numpy()) for name, variable in variables.items()}


def non_finite_names(arrays: Arrays) -> list[str]:
    return [k for k, v in arrays.items() if v.dtype.kind == "f" and not np.isfinite(v).all()]
