"""Copying variables to and from named arrays."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import keras
import numpy as np

from normscope.errors import UserError
from normscope.interface import Array, Arrays
from normscope.runs import migrate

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
    """As `load_arrays`, for a checkpoint of any format."""
    unrecorded = migrate.unrecorded_variables(arrays, variables)
    if unrecorded:
        log.warning("%s lacks the variables of the loss, so they start afresh.", source)
        variables = {name: value for name, value in variables.items() if name not in unrecorded}
    load_arrays(variables, arrays, source)


def read_arrays(variables: Mapping[str, keras.Variable]) -> Arrays:
    return {name: np.array(variable.numpy()) for name, variable in variables.items()}


@contextmanager
def swapped_in(variables: Mapping[str, keras.Variable], arrays: Arrays) -> Iterator[None]:
    """Inside, those of the `variables` that `arrays` names have its values."""
    swapped = {name: variables[name] for name in arrays}
    live = read_arrays(swapped)
    load_arrays(swapped, arrays, "memory")
    try:
        yield
    finally:
        load_arrays(swapped, live, "memory")


def non_finite_rows(values: Array) -> Array:
    if values.dtype.kind != "f":
        return np.zeros(len(values), bool)
    return np.asarray(~np.isfinite(values).reshape(len(values), -1).all(axis=1))


def non_finite_names(arrays: Arrays) -> list[str]:
    return [k for k, v in arrays.items() if v.dtype.kind == "f" and not np.isfinite(v).all()]
