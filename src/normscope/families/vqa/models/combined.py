"""`vqa_combined` and `vqa_iterative`: a joint encoder, and a decoder on a learned query."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from normscope.families.vqa.models.base import Inputs
from normscope.families.vqa.models.joint import JointModel
from normscope.families.vqa.models.transformer import DECODER_NORM_NAMES, Stack, encoder_norm_names
from normscope.interface import Tensor
from normscope.measuring.recorder import collect, scope


class CombinedVqa(JointModel):
    encoder_reads_query = False

    def __init__(
        self,
        *,
        num_encoder_layers: int,
        num_decoder_layers: int,
        scale_attention: bool,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.encoder = Stack(
            replace(self.settings, scale_attention=scale_attention),
            num_encoder_layers,
            cross=self.encoder_reads_query,
            norm_names=encoder_norm_names("encoder"),
            name="encoder",
        )
        self.decoder = Stack(
            self.settings,
            num_decoder_layers,
            cross=True,
            norm_names=DECODER_NORM_NAMES,
            name="decoder",
        )

    def decode(self, sequence: Tensor, query: Tensor, inputs: Inputs) -> tuple[Tensor, Tensor]:
        real = inputs.joint_mask()
        encoded, _ = self.encoder(sequence, real=real)
        collect("norms", "encoder_output", encoded, real)
        return self.decoder(query, source=encoded, source_real=real)


class IterativeVqa(CombinedVqa):
    """Encoder and decoder read each other for `num_steps` rounds, with the same weights."""

    encoder_reads_query = True

    def __init__(self, *, num_steps: int, **common: Any) -> None:
        super().__init__(**common)
        self._num_steps = num_steps

    def decode(self, sequence: Tensor, query: Tensor, inputs: Inputs) -> tuple[Tensor, Tensor]:
        real = inputs.joint_mask()
        for step in range(self._num_steps):
            # The original stopped after one round, so the first keeps the original's names.
            with scope(f"step_{step}") if step else nullcontext():
                sequence, _ = self.encoder(sequence, real=real, source=query)
                query, weights = self.decoder(query, source=sequence, source_real=real)
        return query, weights
