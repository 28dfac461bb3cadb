"""Train vision models, and see the norms inside them.

Names are exported lazily, so that importing the package loads no TensorFlow.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from normscope.errors import UserError
    from normscope.inference.trained import load
    from normscope.interface import (
        DataSource,
        Loss,
        LossTerm,
        Sample,
        Scorer,
        Split,
        Stream,
        Supervision,
    )
    from normscope.measuring.context import context
    from normscope.measuring.recorder import collect, record, scope
    from normscope.measuring.variables import collect_gradients, collect_updates, collect_weights
    from normscope.review.results import read
    from normscope.watching.watcher import watch

__version__ = "0.2.0"
__all__ = [
    "DataSource",
    "Loss",
    "LossTerm",
    "Sample",
    "Scorer",
    "Split",
    "Stream",
    "Supervision",
    "UserError",
    "collect",
    "collect_gradients",
    "collect_updates",
    "collect_weights",
    "context",
    "load",
    "read",
    "record",
    "scope",
    "watch",
]
_MODULES = {
    "UserError": "errors",
    **dict.fromkeys(["DataSource", "Loss", "LossTerm", "Sample", "Scorer", "Split"], "interface"),
    **dict.fromkeys(["collect", "record", "scope"], "measuring.recorder"),
    **dict.fromkeys(
        ["collect_gradients", "collect_updates", "collect_weights"], "measuring.variables"
    ),
    **dict.fromkeys(["Stream", "Supervision"], "interface"),
    "context": "measuring.context",
    "load": "inference.trained",
    "read": "review.results",
    "watch": "watching.watcher",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    return globals()[name]
