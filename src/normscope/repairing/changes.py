"""A change of settings, and how several of them add up."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from normscope.config.overrides import is_under, key_of, merged
from normscope.config.schema import OptimizerConfig
from normscope.runs.findings import Cause

_LENGTH = ("trainer.steps", "trainer.epochs")


@dataclass(frozen=True)
class Change:
    sentence: str
    overrides: tuple[str, ...]
    cause: Cause = "unknown"  # That it would mend.
    kind: str | None = None  # Of the finding whose remedy it is. None for a general one.
    onset: int = 0  # The step at which the trouble begins. An earlier one cannot show a gain.

    @property
    def keys(self) -> set[str]:
        return set(map(key_of, self.overrides))

    @property
    def is_structural(self) -> bool:
        """Whether it changes what is learnt, and not how. Another bug may hide its gain."""
        return any(
            is_under(key, ["model", "loss", "data", "trainer.leave_out"]) for key in self.keys
        )

    @property
    def is_of_rate(self) -> bool:
        return all(key.endswith(".learning_rate") for key in self.keys)

    @property
    def is_of_length(self) -> bool:
        return self.keys <= set(_LENGTH)


Changes = tuple[Change, ...]


def overrides_of(changes: Sequence[Change]) -> list[str]:
    return merged(*(change.overrides for change in changes))


def with_change(changes: Changes, new: Change) -> Changes:
    """No two changes set one key, so that each can be left out alone."""
    for place, old in enumerate(changes):
        if new.keys < old.keys:  # Such as a better rate for an optimizer that was brought in.
            refined = replace(old, overrides=tuple(merged(old.overrides, new.overrides)))
            return (*changes[:place], *changes[place + 1 :], refined)
    kept = [
        replace(old, overrides=tuple(text for text in old.overrides if not _gives_way(text, new)))
        for old in changes
    ]
    return (*(old for old in kept if old.overrides), new)


def _gives_way(override: str, new: Change) -> bool:
    """An option takes its own keys along when it is replaced."""
    key = key_of(override)
    group, _, name = key.partition(".")
    is_of_the_loop = group == "optimizer" and name.partition(".")[0] in OptimizerConfig.model_fields
    return key in new.keys or (group in new.keys and not is_of_the_loop)
