"""`optimizer=compiled` and `schedule=compiled`, whose keys are known only once the model is made.

Until then, the config holds the fallbacks' values, and `optimizer.spec.given` lists the keys that
the user has set. So a run that dies early still has all that it needs in its config.
A model's recipe reads that list too.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from normscope.config.fields import mapping_at

COMPILED = "compiled"
FALLBACKS = {"optimizer": "adam", "schedule": "cosine"}
# The `_target_`s that stand for what the model holds. They import nothing of the user's.
MODELS_OPTIMIZER = "normscope.training.compiled_parts.models_optimizer"
KERAS_SCHEDULE = "normscope.training.compiled_parts.keras_schedule"

_SECTIONS = (*FALLBACKS, "hardware", "trainer", "model")


def given_keys(optimizer: Mapping[str, Any]) -> list[str] | None:
    """None once the config says what is used."""
    return mapping_at(optimizer, "spec").get("given")


def note_given(values: dict[str, Any], keys: Iterable[str]) -> None:
    spec = values["optimizer"].setdefault("spec", {})
    own = {".".join(key.split(".")[:2]) for key in keys if key.partition(".")[0] in _SECTIONS}
    spec["given"] = sorted(own.union(spec.get("given", ())))


def fall_back(choices: dict[str, str | None]) -> None:
    choices |= {group: option for group, option in FALLBACKS.items() if choices[group] == COMPILED}


def is_same_option(group: str, one: str | None, other: str | None) -> bool:
    """What a file set beside `compiled` may have been meant for the fallback."""
    return one == other or {one, other} == {COMPILED, FALLBACKS.get(group, COMPILED)}
