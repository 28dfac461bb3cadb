"""`model.layers.PATTERN.ARGUMENT=VALUE`: the layers that a setting reaches, and its value."""

import inspect
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import keras

from normscope.errors import UserError, some_of, suggest
from normscope.measuring.naming import named_layers
from normscope.patterns import matches

# Keras' other layers make their parts themselves, as attention makes its projections.
_HOLDERS = (
    *(keras.Model, keras.layers.Wrapper, keras.layers.Bidirectional),
    *(keras.layers.StackedRNNCells, keras.layers.Pipeline),
)


@dataclass(frozen=True)
class Setting:
    pattern: str
    argument: str
    given: Any  # As the config has it.

    @property
    def key(self) -> str:
        return f"model.layers.{self.pattern}.{self.argument}"

    def value(self) -> Any:
        """What the constructor gets. Keras reads names, such as he_normal, by itself."""
        given, is_number = self.given, type(self.given) in (int, float)
        if self.argument.endswith("regularizer"):
            if is_number:
                return keras.regularizers.L2(given)
            if isinstance(given, Mapping) and given.keys() <= {"l1", "l2"}:
                return keras.regularizers.L1L2(**given)
        if self.argument.endswith("initializer") and is_number:
            return keras.initializers.Constant(given)
        return tuple(given) if isinstance(given, list) else given


def parsed_settings(layers: Any) -> list[Setting]:
    settings = []
    for pattern, arguments in layers.items() if isinstance(layers, Mapping) else [("", layers)]:
        if not isinstance(arguments, Mapping):
            raise UserError(
                f"{f'model.layers.{pattern}'.rstrip('.')} is {arguments}, but should name layers "
                "and an argument, as in model.layers.head.activation=softmax."
            )
        if "name" in arguments:
            raise UserError(f"model.layers.{pattern}.name cannot be set: patterns go by the names.")
        settings += [Setting(str(pattern), name, value) for name, value in arguments.items()]
    return settings


def settings_by_layer(model: keras.Layer, settings: list[Setting]) -> dict[str, dict[str, Setting]]:
    """By path and argument. Where two settings meet, the one that reaches fewer layers wins."""
    layers, chosen = reachable_layers(model), defaultdict[str, dict[str, Setting]](dict)
    reached = [(setting, list(_reached(setting, layers))) for setting in settings]
    for setting, paths in sorted(reached, key=lambda pair: -len(pair[1])):
        for path in paths:
            _check_type(setting, _parameters(layers[path])[setting.argument].default)
            chosen[path][setting.argument] = setting
    return dict(chosen)


def require_layers(model: keras.Layer, settings: list[Setting]) -> None:
    """Refuses all settings that reach no layer."""
    layers = reachable_layers(model)
    idle = [setting for setting in settings if not any(_reached(setting, layers))]
    if idle:
        raise UserError("\n".join(_why_idle(setting, layers) for setting in idle))


def reachable_layers(model: keras.Layer) -> dict[str, keras.Layer]:
    """Those whose arguments are the user's to choose, by path, with parents first."""
    layers: dict[str, keras.Layer] = {"": model}
    for path, layer in named_layers(model, numbering=True).items():
        parent = layers.get(path.rpartition("/")[0])
        if parent is None or isinstance(layer, keras.layers.InputLayer):
            continue
        if isinstance(parent, _HOLDERS) or type(parent) is keras.layers.RNN or is_own(parent):
            layers[path] = layer
    del layers[""]
    return layers


def is_own(layer: keras.Layer) -> bool:
    return not type(layer).__module__.startswith("keras.")


def _reached(setting: Setting, layers: Mapping[str, keras.Layer]) -> Iterator[str]:
    """A layer that takes the argument decides what its parts get, but for a `dtype`."""
    taken: tuple[str, ...] = ()
    for path in _matching(setting.pattern, layers):
        if setting.argument in _parameters(layers[path]) and not path.startswith(taken):
            taken += () if setting.argument in ("dtype", "trainable") else (f"{path}/",)
            yield path


def _matching(pattern: str, layers: Mapping[str, keras.Layer]) -> list[str]:
    """By path, or by class, as in Dropout or encoder/Conv*. A layer's parts match with it."""
    scope, _, last = pattern.rpartition("/")
    found: dict[str, None] = {}
    for path, layer in layers.items():
        parent, classes = path.rpartition("/")[0], [kind.__name__ for kind in type(layer).__mro__]
        is_of_class = last in classes or (last != last.lower() and fnmatchcase(classes[0], last))
        is_in_scope = not scope or matches(parent, [scope])
        if matches(path, [pattern]) or parent in found or (is_of_class and is_in_scope):
            found[path] = None
    return list(found)


def _parameters(layer: keras.Layer) -> dict[str, inspect.Parameter]:
    """Those of its constructor and its base classes'. Keras' models hand on only `trainable`."""
    found: dict[str, inspect.Parameter] = {}
    for kind in type(layer).__mro__:
        if issubclass(kind, keras.Model) and kind.__module__.startswith("keras."):
            break
        if issubclass(kind, keras.Layer) and "__init__" in vars(kind):
            _, *own = inspect.signature(vars(kind)["__init__"]).parameters.values()
            named = [p for p in own if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
            found = {parameter.name: parameter for parameter in named} | found
    return found | {"trainable": inspect.signature(keras.Layer.__init__).parameters["trainable"]}


def _check_type(setting: Setting, default: Any) -> None:
    """Python would take any word, such as `no`, for true."""
    if isinstance(default, bool) and not isinstance(setting.given, bool):
        raise UserError(f"{setting.key} is {setting.given!r}, but should be true or false.")


def _why_idle(setting: Setting, layers: Mapping[str, keras.Layer]) -> str:
    matching = _matching(setting.pattern, layers)
    if not matching:
        deeper = _matching(f"*/{setting.pattern}", layers) or _matching(
            f"*_{setting.pattern}", layers
        )
        classes = sorted({type(layer).__name__ for layer in layers.values()})
        advice = f"Did you mean {deeper[0]}?" if deeper else None
        return (
            f"{setting.key}: {setting.pattern!r} matches no layer. "
            f"{advice or suggest(setting.pattern, [*layers, *classes])}"
        )
    arguments = sorted({name for path in matching for name in _parameters(layers[path])} - {"name"})
    return (
        f"{setting.key}: no constructor of {some_of(matching, 4)} takes {setting.argument}. "
        f"{suggest(setting.argument, arguments)}"
    )
