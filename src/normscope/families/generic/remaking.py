"""Making a model again, with other arguments for some of its layers.

A layer's path is known only once the model is whole. So the model is first made as it is, and then
its code runs again, while the chosen constructors get the new arguments. The result is the model
that the edited code would give: its class, its compile settings and its later widths all follow.
"""

import inspect
import random
import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import keras
import numpy as np

from normscope.errors import UserError, some_of
from normscope.families.generic.layer_settings import (
    Setting,
    reachable_layers,
    require_layers,
    settings_by_layer,
)
from normscope.internals.keras_making import (
    changing_arguments,
    input_layers,
    loading_no_weights,
    mark_trainable,
    routed,
)
from normscope.layers.serialized import brief_reason
from normscope.measuring.naming import named_layers, named_weights

Birth = tuple[str, int]  # A layer's class, and how many of that class were made before it.
Plan = dict[Birth, dict[str, Setting]]

_MOST_ATTEMPTS = 20  # A change may add layers, which moves the later births.


def made_with(settings: list[Setting], make: Callable[[], keras.Layer]) -> tuple[Any, list[str]]:
    """The changed model, and those of its variables that lose the values which `make` gave them."""
    states, shapes = (random.getstate(), np.random.get_state()), dict[Birth, Any]()
    first = last = _Attempt({}, shapes, None)
    first.run(make)
    for _ in range(_MOST_ATTEMPTS):
        plan, known_shapes = last.plan_for(settings), dict(shapes)
        if plan == last.plan:
            require_layers(last.model, settings)
            last.refuse_undone(settings)
            _set_trainable(last.model, settings)
            return last.model, [] if last is first else last.take_weights()
        random.setstate(states[0])  # The initializers draw their seeds from it.
        np.random.set_state(states[1])
        attempt = _Attempt(plan, shapes, first)
        try:
            with warnings.catch_warnings(action="ignore"):  # The first attempt has given them.
                attempt.run(make)
        except Exception as error:  # The user's code may raise anything.
            if shapes == known_shapes:
                given = some_of(f"{setting.key}={setting.given}" for setting in settings)
                reason = error if isinstance(error, UserError) else brief_reason(error)
                raise UserError(f"The model cannot be made with {given}. {reason}") from error
        if shapes == known_shapes:  # Keras' loader passes over the error that says otherwise.
            last = attempt
    raise UserError(
        "model.layers cannot be applied, since the model has other layers each time it is made."
    )


class _Attempt:
    """One run of the model's code. `shapes` has the inputs of nested models that must follow."""

    def __init__(self, plan: Plan, shapes: dict[Birth, Any], first: "_Attempt | None") -> None:
        self.plan, self._shapes, self._first = plan, shapes, first or self
        self._has_skipped_loading = False
        self.calls: set[tuple[Birth, Any]] = set()  # Input layers, with the shapes they met.
        self._counts = Counter[str]()
        # By id. Each entry holds its object, so that no other gets that id.
        self._births: dict[int, tuple[Birth, keras.Layer]] = {}
        self._initializers: dict[int, tuple[Any, keras.Variable]] = {}
        self.assigned: set[int] = set()
        self._attributes: dict[int, dict[str, Any]] = {}  # As the constructors left them.
        self._originals: dict[int, keras.Layer] = {}  # That a Bidirectional has copied.

    def run(self, make: Callable[[], keras.Layer]) -> None:
        with (
            routed(keras.Variable, "__init__", self._create),
            routed(keras.Variable, "assign", self._assign),
            routed(keras.layers.Bidirectional, "__init__", self._note_original),
            routed(keras.Model, "__call__", self._follow_shapes),
            nullcontext() if self is self._first else loading_no_weights(self._note_skip),
            changing_arguments(self._changes_for, self._note_attributes),
        ):
            self.model = make()

    def plan_for(self, settings: list[Setting]) -> Plan:
        layers, plan = reachable_layers(self.model), {}
        for path, chosen in settings_by_layer(self.model, settings).items():
            layer = layers[path]
            if id(layer) not in self._births:
                raise UserError(
                    f"{next(iter(chosen.values())).key} cannot change {path}, which exists before "
                    "the factory is called. Make that layer inside the factory."
                )
            # `trainable` is set afterwards, since factories mostly set it so too.
            if arguments := {name: s for name, s in chosen.items() if name != "trainable"}:
                plan[self._births[id(layer)][0]] = arguments
                original = self._originals.get(id(layer))
                if id(original) in self._births and "return_sequences" in arguments:
                    wanted = {"return_sequences": arguments["return_sequences"]}
                    plan[self._births[id(original)][0]] = wanted  # The wrapper goes by it.
        return plan

    def refuse_undone(self, settings: list[Setting]) -> None:
        """Code such as `layer.momentum = 0.9` would put back what the model had."""
        layers, earlier = reachable_layers(self.model), reachable_layers(self._first.model)
        for path, chosen in settings_by_layer(self.model, settings).items():
            for name in chosen.keys() & self._attributes.get(id(layers[path]), {}).keys():
                made, now = self._attributes[id(layers[path])][name], vars(layers[path]).get(name)
                is_plain = isinstance(now, float | str) or inspect.isfunction(now)
                if is_plain and made != now == getattr(earlier.get(path), name, None):
                    raise UserError(
                        f"{chosen[name].key} would have no effect, since the model's code sets "
                        f"`{name}` of {path} after making that layer. Pass it to the constructor."
                    )

    def take_weights(self) -> list[str]:
        """What the first attempt loaded or assigned, wherever it fits. Names the variables left."""
        first, fresh = self._first, []
        earlier = named_weights(first.model, numbering=True)
        changed = [layer for birth, layer in self._births.values() if birth in self.plan]
        inside = {id(weight) for layer in changed for weight in layer.weights}
        given = {name: old for name, old in earlier.items() if id(old) in first.assigned}
        for name, weight in named_weights(self.model, numbering=True).items():
            old = given.get(name)
            is_set = id(weight) in self.assigned and not self._has_skipped_loading
            if old is None or id(weight) not in self._initializers:
                fresh += [name] if given and name not in earlier else []
            elif id(weight) in inside and self.initializer_of(weight) != first.initializer_of(old):
                weight.assign(self._initializers[id(weight)][0](weight.shape, dtype=weight.dtype))
                fresh.append(name)
            elif not is_set and old.shape == weight.shape:
                weight.assign(keras.ops.convert_to_numpy(old))
            elif not is_set:
                fresh.append(name)
        for layer in named_layers(self.model, numbering=True).values():
            if isinstance(layer, keras.layers.Normalization) and layer.built:
                layer.finalize_state()  # It works from a copy of its variables.
        return fresh

    def initializer_of(self, weight: keras.Variable) -> Any:
        """Without its seed, which a layer may draw anew for each of its parts."""
        found = self._initializers[id(weight)][0]
        if isinstance(found, keras.Initializer):
            return type(found).__name__, repr(found.get_config() | {"seed": None})
        return getattr(found, "__name__", None)

    # What Keras' calls are routed to.

    def _changes_for(self, layer: keras.Layer) -> dict[str, Any]:
        kind = f"{type(layer).__module__}.{type(layer).__qualname__}"
        birth = (kind, self._counts[kind])
        self._counts[kind] += 1
        self._births[id(layer)] = birth, layer
        if birth in self._shapes:
            return {"shape": None, "batch_size": None, "batch_shape": self._shapes[birth]}
        return {name: setting.value() for name, setting in self.plan.get(birth, {}).items()}

    def _note_attributes(self, layer: keras.Layer) -> None:
        self._attributes[id(layer)] = dict(vars(layer))

    def _note_skip(self, *arguments: Any) -> None:
        self._has_skipped_loading = True

    def _create(self, create: Any, variable: Any, initializer: Any, *args: Any, **kw: Any) -> None:
        if isinstance(initializer, str):
            initializer = keras.initializers.get(initializer)
        self._initializers[id(variable)] = initializer, variable
        create(variable, initializer, *args, **kw)

    def _assign(self, assign: Any, variable: keras.Variable, value: Any) -> Any:
        shape = value.shape if hasattr(value, "shape") else np.shape(value)
        if self is not self._first and tuple(shape) != tuple(variable.shape):
            return value
        self.assigned.add(id(variable))
        return assign(variable, value)

    def _note_original(self, init: Any, wrapper: Any, layer: Any, *args: Any, **kw: Any) -> None:
        init(wrapper, layer, *args, **kw)
        self._originals[id(wrapper.forward_layer)] = layer

    def _follow_shapes(self, call: Any, model: keras.Model, *args: Any, **kwargs: Any) -> Any:
        """A nested model, such as a decoder, declares the width that it used to get."""
        declared, given = input_layers(model), keras.tree.flatten(args[:1])
        for layer, tensor in zip(declared, given, strict=False):
            wanted, found = layer.batch_shape, tuple(getattr(tensor, "shape", ()))
            if len(wanted) != len(found) or id(layer) not in self._births:
                continue
            birth = self._births[id(layer)][0]
            self.calls.add((birth, found))
            sizes = tuple(a and (b or a) for a, b in zip(wanted[1:], found[1:], strict=True))
            if sizes != wanted[1:] and (birth, found) not in self._first.calls:
                self._shapes[birth] = (wanted[0], *sizes)  # For the next attempt.
                raise UserError(f"{model.name} takes {wanted}, but gets {found}.")
        return call(model, *args, **kwargs)


def _set_trainable(model: keras.Layer, settings: list[Setting]) -> None:
    layers: Mapping[str, keras.Layer] = {"": model} | reachable_layers(model)
    chosen = settings_by_layer(model, settings)
    for path, layer in layers.items():
        if "trainable" not in chosen.get(path, {}):
            continue
        is_trainable = chosen[path]["trainable"].given
        for above, holder in layers.items() if is_trainable else ():
            # Keras trains nothing inside a frozen holder. Its other parts stay frozen.
            if path.startswith(f"{above}/".lstrip("/")) and not holder.trainable:
                holder.trainable = False
                mark_trainable(holder)
        layer.trainable = is_trainable
