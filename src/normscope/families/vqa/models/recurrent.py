"""`vqa_recurrent`: a joint encoder and a decoder, each with weights tied over depth.

They are universal transformers, which apply one block repeatedly: basic, highway, GRU or ACT.
All are unrolled, because a norm collected inside a graph loop could not leave it.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from normscope.families.vqa.models.base import Inputs, unit_norm_initializer
from normscope.families.vqa.models.joint import JointModel
from normscope.families.vqa.models.transformer import (
    LayerSettings,
    TransformerLayer,
    final_norm,
    layer_norm,
)
from normscope.interface import Tensor
from normscope.layers.attention import timing_signal
from normscope.layers.composite import Composite
from normscope.measuring.recorder import collect

AtStep = Callable[[Tensor, int], Tensor]


class RecurrentVqa(JointModel):
    times_words = False  # The recurrence adds the signal at every step.

    def __init__(
        self,
        *,
        recurrence: str,
        num_steps: int,
        step_signal: bool,
        mix_before_layers: int,
        highway_gate_inputs: str,
        highway_coupled: bool,
        gru_ffn: bool,
        act_epsilon: float,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        kinds: dict[str, Callable[..., Recurrence]] = {
            "basic": Recurrence,
            "highway": partial(Highway, gate_inputs=highway_gate_inputs, coupled=highway_coupled),
            "gru": partial(Gru, feed_forward=gru_ffn),
            "act": partial(AdaptiveComputation, epsilon=act_epsilon),
        }
        make = partial(
            kinds[recurrence],
            settings=self.settings,
            num_steps=num_steps,
            step_signal=step_signal,
            mix_before_layers=mix_before_layers,
        )
        self.encoder = make(cross=False, name="encoder")
        self.decoder = make(cross=True, name="decoder")

    def decode(self, sequence: Tensor, query: Tensor, inputs: Inputs) -> tuple[Tensor, Tensor]:
        real = inputs.joint_mask()
        signal = tf.constant(timing_signal(*sequence.shape[1:]), sequence.dtype)
        encoded, _ = self.encoder(sequence, _by_position(signal, inputs), real=real)
        collect("norms", "encoder_output", encoded, real)
        return self.decoder(query, signal[:1], source=encoded, source_real=real)


def _by_position(signal: Tensor, inputs: Inputs) -> Tensor:
    """Words count on from the last real region, so that padded regions change nothing."""
    if inputs.region_mask is None:
        return signal
    regions, tokens = inputs.regions.shape[1], inputs.words.shape[1]
    # In int64, because beside a GPU TensorFlow computes int32 on the host.
    padding = tf.reduce_sum(tf.cast(~inputs.region_mask, tf.int64), axis=1, keepdims=True)
    is_word = tf.constant([0] * regions + [1] * tokens, tf.int64)
    return tf.gather(signal, tf.range(regions + tokens, dtype=tf.int64) - is_word * padding)


class Recurrence(Composite):
    """The basic recurrence. The others override `updated`, or all of `states`."""

    def __init__(
        self,
        *,
        settings: LayerSettings,
        num_steps: int,
        step_signal: bool,
        mix_before_layers: int,
        cross: bool,
        feed_forward: bool = True,
        name: str,
    ) -> None:
        super().__init__(name=name)
        self.num_steps, self.width = num_steps, settings.hidden_dim
        self.mix_blocks = [
            TransformerLayer(settings, cross=cross, name=f"mix_{index}")
            for index in range(mix_before_layers)
        ]
        self.block = TransformerLayer(
            settings, cross=cross, feed_forward=feed_forward, name="block"
        )
        self.norm = final_norm(settings)
        self.step_signal = None
        if step_signal:
            start = unit_norm_initializer(self.width)
            self.step_signal = self.add_weight((num_steps, self.width), start, name="step_signal")

    def states(self, first: Tensor, signalled: AtStep, block: AtStep) -> Iterator[Tensor]:
        """Yields the state after each step."""
        state = first
        for step in range(self.num_steps):
            state = self.updated(state, block(signalled(state, step), step), first)
            yield state

    def updated(self, state: Tensor, new: Tensor, first: Tensor) -> Tensor:
        """The next state, from the old one and the block's output."""
        return new

    def call(
        self,
        x: Tensor,
        positions: Tensor,
        real: Tensor | None = None,
        source: Tensor | None = None,
        source_real: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """`positions` is the timing signal. Also returns the last step's weights on `source`."""
        if self.mix_blocks:
            x += positions
        for mix in self.mix_blocks:
            label = f"{self.name}/{mix.name}"
            x, _ = mix(x, real=real, memory=mix.remember(source, source_real), label=label)
            collect("norms", label, x, real)
        memory, weights = self.block.remember(source, source_real), None

        def signalled(state: Tensor, step: int) -> Tensor:
            if self.step_signal is None:
                return state + positions
            learned = self.width**0.5 * tf.convert_to_tensor(self.step_signal)[step]
            return state + (positions + learned)

        def block(state: Tensor, step: int) -> Tensor:
            nonlocal weights
            label = f"{self.name}/step_{step}"
            state, weights = self.block(state, real=real, memory=memory, label=label)
            return state

        for step, state in enumerate(self.states(x, signalled, block)):
            # The weights are shared, so only the index tells these curves apart.
            collect("norms", f"{self.name}/step_{step}", state, real)
        return state if self.norm is None else self.norm(state), weights


class Highway(Recurrence):
    """Gates between the old state, which has no signal added, and the block's output."""

    def __init__(self, *, gate_inputs: str, coupled: bool, **common: Any) -> None:
        super().__init__(**common)
        self._gate_inputs, self._coupled = gate_inputs, coupled
        self.transform = NormedGate(self.width, len(gate_inputs), bias=-1.0, name="transform")
        if not coupled:
            self.carry = NormedGate(self.width, len(gate_inputs), bias=1.0, name="carry")

    def updated(self, state: Tensor, new: Tensor, first: Tensor) -> Tensor:
        offered = {"s": state, "t": new, "i": first}
        read = [v for key, v in offered.items() if key in self._gate_inputs]
        transform, normed = self.transform(read)
        carry = 1 - transform if self._coupled else self.carry(normed)[0]
        return carry * state + transform * new


class NormedGate(Composite):
    def __init__(self, width: int, num_inputs: int, *, bias: float, name: str) -> None:
        super().__init__(name=name)
        self.norms = [layer_norm(f"norm_{index}") for index in range(num_inputs)]
        self.gate = _gate(width, bias, "gate")

    def call(self, inputs: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        normed = [norm(x) for norm, x in zip(self.norms, inputs, strict=True)]
        return self.gate(tf.concat(normed, axis=-1)), normed


class Gru(Recurrence):
    """As in the original, the candidate is blended with the block's output, not the old state."""

    def __init__(self, **common: Any) -> None:
        super().__init__(**common)
        self.input_norm, self.state_norm = layer_norm("input_norm"), layer_norm("state_norm")
        self.update_gate = _gate(self.width, 1.0, "update")
        self.reset_gate = _gate(self.width, 1.0, "reset")
        self.candidate = keras.layers.Dense(self.width, activation="tanh", name="candidate")

    def updated(self, state: Tensor, new: Tensor, first: Tensor) -> Tensor:
        new = self.input_norm(new)
        both = tf.concat([new, state], axis=-1)
        update = self.update_gate(both)
        candidate = self.candidate(tf.concat([new, self.reset_gate(both) * state], axis=-1))
        return self.state_norm((1 - update) * new + update * candidate)


class AdaptiveComputation(Recurrence):
    """Each position halts by itself, after at most `num_steps`.

    The original leaves its loop once all have halted. Further steps have weight 0, so running
    them gives the same result.
    """

    def __init__(self, *, epsilon: float, **common: Any) -> None:
        super().__init__(**common)
        self._epsilon = epsilon
        self.halting = _gate(1, 1.0, "halting")

    def states(self, first: Tensor, signalled: AtStep, block: AtStep) -> Iterator[Tensor]:
        state, output = first, tf.zeros_like(first)
        spent = tf.zeros_like(first[..., :1], tf.float32)
        for step in range(self.num_steps):
            state = signalled(state, step)
            wanted = spent + tf.cast(self.halting(state), tf.float32)
            reached = tf.where(wanted <= 1 - self._epsilon, wanted, 1.0)
            weight, spent = tf.cast(reached - spent, state.dtype), reached
            state = block(state, step)
            output = weight * state + (1 - weight) * output
            yield output


def _gate(width: int, bias: float, name: str) -> keras.Layer:
    initializer = keras.initializers.Constant(bias)
    return keras.layers.Dense(width, activation="sigmoid", bias_initializer=initializer, name=name)
