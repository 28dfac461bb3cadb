"""The losses of a step that calls no Keras loss object, read from what its tapes differentiate."""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from normscope.interface import Tensor
from normscope.internals.tensorflow import is_under_tape, tapes_paused
from normscope.measuring.output_tracker import Output
from normscope.runs import tags
from normscope.watching.accumulator import Gate, replicas
from normscope.watching.loss_curves import INFERRED
from normscope.watching.op_history import OpHistory, Sources
from normscope.watching.players import Players
from normscope.watching.recognition import OP_TYPES, Comparison, Plausibility, Recogniser, Summand
from normscope.watching.terms import Terms

_DIFFERENTIATED = "differentiated:"  # Before the name of a group of variables.


class _ThreadState(threading.local):
    def __init__(self, new_history: Callable[[], OpHistory]) -> None:
        self.history = new_history()
        self.known: dict[int, tuple[Tensor, Comparison | None]] = {}
        self.last: tuple[Any, str] = None, ""  # What was last differentiated, and for which group.


class TapeLosses:
    """An eager step is followed op by op only while the gate is open."""

    def __init__(
        self, terms: Terms, gate: Gate, players: Players, new_history: Callable[..., OpHistory]
    ) -> None:
        self.is_scaled = False  # Whether the tapes see a loss times a loss scale.
        self._terms, self._gate, self._players = terms, gate, players
        self._thread = _ThreadState(lambda: new_history(OP_TYPES))
        self._plausibility: dict[str, Plausibility] = {}

    @property
    def history(self) -> OpHistory:
        return self._thread.history

    def is_measured(self) -> bool:
        return self._gate.is_open or not tf.executing_eagerly()

    def note_pass(self, outputs: Sequence[Output]) -> None:
        if self.is_measured() and is_under_tape():
            self.history.add_pass(outputs)

    def note_keras_loss(self, value: Tensor, unreduced: Comparison | None) -> None:
        """The user's code may yet mask an `unreduced` loss, so its sample waits for the tape."""
        if self.is_measured():
            self._thread.known[id(value)] = value, unreduced

    def end_step(self) -> None:
        self.history.clear()
        self._thread.known, self._thread.last = {}, (None, "")

    def on_gradient(self, tape: tf.GradientTape, args: Any, kwargs: Any, result: Any) -> None:
        if not is_under_tape():
            self.history.pause()
        given = dict(zip(("target", "sources", "output_gradients"), args, strict=False)) | kwargs
        target, sources = given["target"], tf.nest.flatten(given["sources"])
        variables = [each for each in sources if isinstance(each, keras.Variable | tf.Variable)]
        if not (variables and isinstance(target, tf.Tensor)):
            return
        if given.get("output_gradients") is not None:  # The target is then no loss.
            return
        name, (last_target, last_name) = self._players.name_of(tape, variables), self._thread.last
        self._thread.last = target, name
        self._add(_DIFFERENTIATED + name, target)
        if target is last_target:
            self._players.note_shared_loss(last_name, name)
        if self.is_measured() and self._players.is_trained_on_its_own(name):
            with tapes_paused():
                self._add_summands(Recogniser(self.history, self._thread.known).summands(target))

    def settled(self, means: dict[str, float]) -> dict[str, float]:
        """With the differentiated values of a step turned into a total and the players' losses."""
        found = {tag: means.pop(tag) for tag in list(means) if tag.startswith(_DIFFERENTIATED)}
        losses = self._players.own_losses(
            {tag.removeprefix(_DIFFERENTIATED): value for tag, value in found.items()}
        )
        if losses:
            means[f"{INFERRED}total"] = sum(losses.values())
        if len(losses) > 1 or self._players.are_several:
            means |= {INFERRED + name: value for name, value in losses.items()}
        return means

    def _add_summands(self, summands: list[Summand]) -> None:
        """An output that several summands pull at need not come near the targets of any."""
        groups: dict[Sources, list[Summand]] = defaultdict(list)
        for summand in summands:
            groups[self.history.sources_of(summand.value)].append(summand)
        for sources, (first, *others) in groups.items():
            is_alone = not others and sum(bool(sources & each) for each in groups) == 1
            if first.comparison and is_alone:
                self._keep(first, first.comparison)
            elif len(groups) > 1 and not all(each.has_curve for each in (first, *others)):
                values = [each.sign * _mean(each.value) for each in (first, *others)]
                name = self._terms.new_name(_name_of_a_term_on(sources))
                self._add(INFERRED + name, sum(values), like=first.value)

    def _keep(self, summand: Summand, found: Comparison) -> None:
        name = found.name
        if name is None:
            name = self._terms.new_name(found.loss.name)
            self._add(f"{tags.LOSSES}/{name}", summand.sign * _mean(summand.value), summand.value)
        fresh = Plausibility(needs_shares=found.needs_shares)
        is_plausible = self._plausibility.setdefault(name, fresh)
        self._terms.keep(name, found.loss, found.output, found.tensors, "seen", is_plausible)

    def _add(self, tag: str, value: Tensor, like: Tensor | None = None) -> None:
        """Each replica has its share of a loss, unless that still has a value for each example."""
        is_share = (value if like is None else like).shape.rank == 0
        if not self.is_scaled:
            self._terms.add(tag, value, times=replicas() if is_share else 1)


def _mean(value: Tensor) -> Tensor:
    return tf.reduce_mean(tf.cast(value, tf.float32))


def _name_of_a_term_on(sources: Sources) -> str:
    """What depends on no output comes from `add_loss` or a regularizer."""
    parts = sorted({layer.partition("/")[0] for layer, _ in sources})
    return f"term_on_{'_and_'.join(parts[:2])}" if parts else "auxiliary"
