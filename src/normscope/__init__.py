"""Train vision models, and see the norms inside them.

Names are exported lazily, so that importing the package loads no TensorFlow.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from normscope.errors import UserError
    from normscope.interface import DataSource, Loss, LossTerm, Sample, Scorer, Split
    from normscope.recording.recorder import collect, record, scope
    from normscope.recording.variables import collect_gradients, collect_updates, collect_weights

__version__ = "0.1.0"
__all__ = [
    "DataSource",
    "Loss",
    "LossTerm",
    "Sample",
    "Scorer",
    "Split",
    "UserError",
    "collect",
    "collect_gradients",
    "collect_updates",
    "collect_weights",
    "record",
    "scope",
]
_LIGHTEST_FIRST = ("errors", "interface", "recording.recorder", "recording.variables")


def __getattr__(name: str) -> Any:
    if name in __all__:
        for module_name in _LIGHTEST_FIRST:
            module = import_module(f"{__name__}.{module_name}")
            if hasattr(module, name):
                globals()[name] = getattr(module, name)
                return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
