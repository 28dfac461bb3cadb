"""`head=words`: the answer is written word by word, for any VQA model."""

from dataclasses import dataclass

import keras
import tensorflow as tf

from normscope.errors import UserError
from normscope.families.vqa.answer_words import END
from normscope.families.vqa.models.transformer import layer_norm
from normscope.interface import Tensor, Tensors
from normscope.layers.attention_decoder import AttentionDecoder, Decoded, DecoderSettings
from normscope.layers.composite import Composite
from normscope.layers.fast_cpu.dropout import Dropout
from normscope.layers.latent import Bridge, Latent, Posterior
from normscope.measuring.context import context, uniform_from
from normscope.measuring.recorder import collect


@dataclass(frozen=True, kw_only=True)
class WordSettings(DecoderSettings):
    """The keys of `model.head`. The last three are those of the variational option."""

    teacher_forcing: bool
    memory_dropout: float
    latent_dim: int = 0
    flow: bool = True
    draws: int = 8

    def __post_init__(self) -> None:
        if self.variant == "markup" and self.initial_attention:
            raise UserError("model.head.initial_attention is for model.head.variant=legacy only.")


class WordHead(Composite):
    """`word_logits` [batch, steps, words] are for the loss.

    Outside training it also writes `words` [batch, steps], with 0 after the answer's end, and gives
    their joint `probability`. With a latent, `agreement` is the share of draws that write the same.
    """

    def __init__(self, settings: WordSettings, words: int, steps: int) -> None:
        super().__init__(name="head")
        self._settings, self._steps, width = settings, steps, settings.memory_dim
        self.regions = keras.layers.Dense(width, name="regions")
        self.question = keras.layers.Dense(width, name="question")
        self.dropout = Dropout(settings.memory_dropout, name="dropout")
        self.memory_norm = layer_norm("memory_norm")
        self.latent = None
        if settings.latent_dim:
            self.latent = Latent(settings.latent_dim, flow=settings.flow)
        self.bridge = Bridge(2 * settings.hidden_dim, name="bridge")
        self.state_norm = layer_norm("state_norm")  # Else the state grows, and saturates the LSTM.
        self.decoder = AttentionDecoder(settings, words)

    def call(
        self,
        fused: Tensor,
        regions: Tensor,
        question: Tensor,
        real: Tensor,
        answer: Tensor | None,
        training: bool = False,
    ) -> tuple[Tensors, Tensor]:
        """`real` covers regions and question. Also returns each word's attention on those."""
        memory = tf.concat(
            [self.regions(self.dropout(regions)), self.question(self.dropout(question))], axis=1
        )
        memory = self.memory_norm(collect("norms", "head/memory", memory, real))
        outputs, posterior = {}, None if self.latent is None else self.latent(fused)
        if posterior is not None:
            noise = context().normal("latent", posterior.mean.shape[1:])
            outputs["divergences"] = posterior.divergences(noise)
            fused = collect("norms", "head/latent", posterior.sample(noise if training else 0.0))
        is_forced = answer is not None and self._settings.teacher_forcing
        decoded = self._decode(fused, memory, real, answer if is_forced else None)
        mask = None if answer is None else answer != 0
        collect("norms", "head/cell", decoded.cells, mask)
        collect("norms", "head/output", decoded.outputs, mask)
        outputs["word_logits"] = decoded.logits
        if not training:
            decoded = self._decode(fused, memory, real) if is_forced else decoded
            outputs["words"], outputs["probability"] = _written(decoded.logits)
            if posterior is not None:
                outputs["agreement"] = self._agreement(posterior, memory, real, outputs["words"])
        return outputs, tf.reduce_mean(decoded.attention, axis=2)

    def _decode(self, x: Tensor, memory: Tensor, real: Tensor, answer: Tensor = None) -> Decoded:
        """The first step is fed 0. Later ones get the `answer`'s word before, or their own."""
        symbols = tf.zeros([tf.shape(x)[0], 1], tf.int32)
        if answer is not None:
            symbols = tf.concat([symbols, answer[:, :-1]], axis=1)
        state = tuple(tf.split(self.state_norm(self.bridge(x)), 2, axis=-1))
        return self.decoder(memory, real, state, symbols, steps=self._steps)

    def _agreement(
        self, posterior: Posterior, memory: Tensor, real: Tensor, words: Tensor
    ) -> Tensor:
        """All examples get the same draws, so that none depends on its place in a batch."""
        draws, width = self._settings.draws, self._settings.latent_dim
        noise = tf.math.ndtri(uniform_from(context().shared_key("draws"), (draws, 1, width)))
        latents = tf.reshape(posterior.sample(noise), [-1, width])
        decoded = self._decode(latents, tf.tile(memory, [draws, 1, 1]), tf.tile(real, [draws, 1]))
        drawn = tf.reshape(_written(decoded.logits)[0], [draws, -1, self._steps])
        return tf.reduce_mean(tf.cast(tf.reduce_all(drawn == words, axis=-1), tf.float32), axis=0)


def _written(logits: Tensor) -> tuple[Tensor, Tensor]:
    """The best words before the first end, and their joint probability, with the end's."""
    logarithms = tf.nn.log_softmax(tf.cast(logits, tf.float32))
    best = tf.argmax(logits, axis=-1, output_type=tf.int32)
    is_end = best <= END  # Only an untrained model chooses the padding.
    is_before = tf.cumsum(tf.cast(is_end, tf.int32), axis=1, exclusive=True) == 0
    total = tf.reduce_sum(tf.where(is_before, tf.reduce_max(logarithms, axis=-1), 0.0), axis=1)
    return tf.where(is_before & ~is_end, best, 0), tf.exp(total)
