"""The groups of variables for which a step asks a tape for gradients, such as a GAN's two."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import keras
import tensorflow as tf


@dataclass
class _Group:
    variables: frozenset[int]  # Their ids.
    read: frozenset[int]  # Those of all the variables that its tape has seen.
    is_watched: bool
    has_own_loss: bool = True  # Else it is differentiated for the same loss as another group.

    def is_linked_to(self, other: "_Group") -> bool:
        return bool(self.read & other.variables or other.read & self.variables)


class Players:
    """`path_of` gives a variable's name in the watched model, or None."""

    def __init__(self, path_of: Callable[[Any], str | None]) -> None:
        self.are_several = False  # Whether networks that feed each other have losses of their own.
        self._path_of = path_of
        self._groups: dict[str, _Group] = {}
        self._names: dict[frozenset[int], str] = {}

    def name_of(self, tape: tf.GradientTape, variables: Sequence[Any]) -> str:
        """The part of the model that holds them, or `opponent` for another network."""
        ids = frozenset(id(v.value if isinstance(v, keras.Variable) else v) for v in variables)
        if ids in self._names:
            return self._names[ids]
        parts = {path.partition("/")[0] for path in map(self._path_of, variables) if path}
        name = "model" if len(parts) > 1 else min(parts, default="opponent")
        while name in self._groups:
            name += f"_{len(self._groups)}"
        self._names[ids] = name
        read = frozenset(map(id, tape.watched_variables()))
        self._groups[name] = _Group(ids, read, is_watched=bool(parts))
        return name

    def note_shared_loss(self, first: str, second: str) -> None:
        if first != second:
            self._groups[second if self._groups[first].is_watched else first].has_own_loss = False

    def is_trained_on_its_own(self, name: str) -> bool:
        """Whether the group is of the watched model, and no other stands for its loss."""
        return self._groups[name].is_watched and self._groups[name].has_own_loss

    def own_losses(self, losses: Mapping[str, float]) -> dict[str, float]:
        """Of one step's, by group: those of the watched model, and of networks linked to it."""
        if len(self._groups) == 1:
            return {name: loss for name, loss in losses.items() if self._groups[name].is_watched}
        groups = {name: self._groups[name] for name in losses if self._groups[name].has_own_loss}
        watched = [group for group in groups.values() if group.is_watched]
        kept = {
            name: group
            for name, group in groups.items()
            if group.is_watched or any(map(group.is_linked_to, watched))
        }
        self.are_several |= any(
            one.is_linked_to(other) and one.variables.isdisjoint(other.variables)
            for one, other in combinations(kept.values(), 2)
        )
        return {name: losses[name] for name in kept}
