"""The inputs and outputs of a Keras model, and which of the data's arrays goes with each."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any, NamedTuple

import keras

from normscope.data.column_names import column_name
from normscope.errors import UserError, some_of
from normscope.families.generic.entries import flattened, nested
from normscope.interface import Tensors
from normscope.internals.keras import is_optional


class Port(NamedTuple):
    """An input or an output. The data may name it as Keras lets `fit` do: in any of three ways."""

    name: str  # Its key in a dict, or else its layer's name.
    layer: str
    position: str

    def find_in(self, names: Collection[str]) -> str | None:
        """Failing all else as a table's column, whose name has lost its capitals."""
        ways = (*self, column_name(self.name), column_name(self.layer))
        return next((way for way in ways if way and way in names), None)


def declared_inputs(model: keras.Layer) -> dict[Port, keras.KerasTensor]:
    """Empty for a model without a `keras.Input`."""
    declared = None
    with suppress(AttributeError):
        declared = model.inputs[0] if isinstance(model, keras.Sequential) else model.input
    is_declared = isinstance(model, keras.Sequential | keras.Function) and declared is not None
    tensors = keras.tree.flatten(declared) if is_declared else []
    return dict(zip(_ports(declared, [t.name for t in tensors]), tensors, strict=False))


class Inputs:
    """Hands the arrays that the data has under `names` to the model, as it takes them."""

    def __init__(self, model: keras.Layer, names: Sequence[str], label: str) -> None:
        declared = declared_inputs(model)
        self.taken = list(names)
        # Both are by the data's name. The first has the model's name, and a dtype.
        self.declared: dict[str, tuple[str, str]] = {}
        self.tensors: dict[str, keras.KerasTensor] = {}
        self.arranged: Callable[[Tensors], Any] = nested
        if not declared:
            if isinstance(model, keras.Sequential) and len(names) == 1:
                self.arranged = itemgetter(names[0])
            return
        found = [port.find_in(names) for port in declared]
        if len(declared) == len(names) == 1:
            found = list(names)
        missing = [
            port.name
            for port, name in zip(declared, found, strict=True)
            if name is None and not is_optional(declared[port])
        ]
        if missing:
            raise UserError(
                f"The model of {label} takes {some_of(port.name for port in declared)}, but the "
                f"data has {some_of(names) or 'one input, without a name'}. In an .npz file, "
                f"that input is x_train.{missing[0]}."
            )
        self.taken = [name for name in names if name in found]
        for (port, tensor), name in zip(declared.items(), found, strict=True):
            if name is not None:
                self.declared[name], self.tensors[name] = (port.name, tensor.dtype), tensor
        nest = None if isinstance(model, keras.Sequential) else model.input
        self.arranged = lambda given: keras.tree.pack_sequence_as(
            nest, [None if name is None else given[name] for name in found]
        )


def output_ports(model: keras.Layer, outputs: Any) -> list[Port]:
    """In the order of `keras.tree.flatten`."""
    count, layers = len(keras.tree.flatten(outputs)), getattr(model, "output_names", None) or []
    ports = _ports(outputs, layers if len(set(layers)) == count else [""] * count)
    return [port._replace(name=port.name.replace("/", "_")) for port in ports]


def sources_by_output(
    ports: Sequence[Port],
    targets: Sequence[str],
    trained: Collection[str],
    label: str,
    *,
    joins: bool,
) -> dict[str, list[str]]:
    """The data's `targets` for each output that has any. Empty is all of them.

    `trained` are the outputs that have a compiled loss. A model's lone output is called "". It
    takes several targets only if the data `joins` them.
    """
    if not targets:
        return {}
    if len(ports) == 1:
        if len(targets) > 1 and not joins:
            raise UserError(
                f"The model of {label} has one output, but the data's targets are: "
                f"{some_of(targets)}."
            )
        return {"": list(filter(None, targets)) if len(targets) == 1 else []}
    found = {port.name: [name] for port in ports if (name := port.find_in(targets)) is not None}
    if len(targets) == len(trained) and all(name.isdecimal() or not name for name in targets):
        found = {output: [name] for output, name in zip(trained, targets, strict=True)}
    spare = [name for name in targets if [name] not in found.values()]
    missing = [name for name in trained if name not in found]
    if spare or missing:
        raise UserError(
            f"The model of {label} has the outputs {some_of(port.name for port in ports)}, but the "
            f"data has {some_of(targets) or 'one target, without a name'}. Name each target after "
            f"its output, as in y_train.{min(missing or [ports[0].name])}."
        )
    return found


def _ports(nest: Any, layers: Sequence[str]) -> list[Port]:
    ports = []
    for position, (path, layer) in enumerate(zip(flattened(nest), layers, strict=False)):
        is_keyed = isinstance(nest, Mapping) or "/" in path
        place = str(position) if isinstance(nest, Mapping) or not path else path
        ports.append(Port(path if is_keyed else layer or f"output_{position}", layer, place))
    return ports
