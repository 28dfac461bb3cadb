"""Train vision models, and see the norms inside them.

Names are exported lazily, so that importing the package loads no TensorFlow.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from normscope.errors import UserError as UserError
    from normscope.inference.similarity import similarity as similarity
    from normscope.inference.trained import load as load
    from normscope.interface import DataSource as DataSource
    from normscope.interface import Loss as Loss
    from normscope.interface import LossTerm as LossTerm
    from normscope.interface import Sample as Sample
    from normscope.interface import Scorer as Scorer
    from normscope.interface import Split as Split
    from normscope.interface import Stream as Stream
    from normscope.interface import Supervision as Supervision
    from normscope.measuring.context import context as context
    from normscope.measuring.recorder import collect as collect
    from normscope.measuring.recorder import record as record
    from normscope.measuring.recorder import scope as scope
    from normscope.measuring.variables import collect_gradients as collect_gradients
    from normscope.measuring.variables import collect_updates as collect_updates
    from normscope.measuring.variables import collect_weights as collect_weights
    from normscope.notebook.repairing import repair as repair
    from normscope.notebook.training import train as train
    from normscope.review.results import read as read
    from normscope.watching.watcher import watch as watch

__version__ = "0.2.0"
_EXPORTS = {
    "errors": ["UserError"],
    "inference.similarity": ["similarity"],
    "inference.trained": ["load"],
    "interface": [
        "DataSource",
        "Loss",
        "LossTerm",
        "Sample",
        "Scorer",
        "Split",
        "Stream",
        "Supervision",
    ],
    "measuring.context": ["context"],
    "measuring.recorder": ["collect", "record", "scope"],
    "measuring.variables": ["collect_gradients", "collect_updates", "collect_weights"],
    "notebook.repairing": ["repair"],
    "notebook.training": ["train"],
    "review.results": ["read"],
    "watching.watcher": ["watch"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
