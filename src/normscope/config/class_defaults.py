"""The default arguments of the class that a `_target_` names, without loading TensorFlow here."""

import inspect
import json
import os
import subprocess
import sys
from functools import cache
from typing import Any

from normscope.config.components import locate
from normscope.errors import UserError

# These spare the seconds that importing Keras takes.
KERAS_RATES = {
    **dict.fromkeys(("Adadelta", "Adafactor", "Adagrad", "Adam", "AdamW", "Adamax"), 0.001),
    **dict.fromkeys(("Ftrl", "Lamb", "Lion", "Muon", "Nadam", "RMSprop"), 0.001),
    "SGD": 0.01,
}
_LIBRARIES = ("keras.", "normscope.")


def default_rate(key: str, target: str) -> float:
    module, _, name = target.rpartition(".")
    if module == "keras.optimizers" and name in KERAS_RATES:
        return KERAS_RATES[name]
    signatures = _signatures(target)
    if signatures is None:
        locate(f"{key}._target_", target)  # This says why it cannot be imported.
    rates = (found["learning_rate"] for _, found in signatures or () if "learning_rate" in found)
    rate = next(rates, None)
    if not isinstance(rate, int | float):
        raise UserError(
            f"{key}._target_ is {target}, which has no default learning rate. Give it one, as in "
            f"{key}.learning_rate=0.001."
        )
    return rate


def own_defaults(target: str) -> dict[str, Any]:
    """Without those that the class inherits from one of ours. None stands for any object."""
    defaults: dict[str, Any] = {}
    for place, (module, found) in enumerate(_signatures(target) or ()):
        if place == 0 or not module.startswith(_LIBRARIES):
            defaults = found | defaults
    return defaults


@cache
def _signatures(target: str) -> list[tuple[str, dict[str, Any]]] | None:
    """None if the import fails. A user's module must not start TensorFlow before the run does."""
    is_harmless = "tensorflow" in sys.modules and target.startswith(_LIBRARIES)
    if is_harmless or target.rpartition(".")[0] in sys.modules:
        try:
            return json.loads(_described(target))
        except UserError:
            return None
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "KERAS_BACKEND": "tensorflow"}
    command = [sys.executable, "-m", __name__, target]
    done = subprocess.run(command, env=env, capture_output=True, check=False)
    return None if done.returncode else json.loads(done.stdout.splitlines()[-1])


def _described(target: str) -> str:
    """As JSON: for the class and then each base, its module and its constructor's defaults."""
    found, described = locate("_target_", target), []
    for each in found.__mro__[:-1] if inspect.isclass(found) else [found]:
        function = vars(each).get("__init__") if inspect.isclass(each) else each
        parameters = inspect.signature(function).parameters.values() if function else []
        defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        described.append((getattr(each, "__module__", ""), defaults))
    return json.dumps(described, default=lambda _: None, skipkeys=True)


if __name__ == "__main__":
    print(f"\n{_described(sys.argv[1])}")
