"""`vqa_recurrent`: a joint encoder and a decoder, each with weights tied over depth."""

from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from normscope.families.vqa.models.base import Inputs
from normscope.families.vqa.models.joint import JointModel
from normscope.families.vqa.models.recurrences import AdaptiveComputation, Gru, Highway, Recurrence
from normscope.interface import Tensor
from normscope.layers.attention import timing_signal
from normscope.measuring.recorder import collect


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
