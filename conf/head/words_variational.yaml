# @package _global_
# The decoder starts from a drawn latent vector.
defaults:
  - /shared/word_head
  - override /loss: vqa_words_variational
  - _self_

model:
  head:
    latent_dim: 16
    flow: true  # A learnt lower triangle mixes the dimensions.
    draws: 8  # For a prediction's `agreement`.
    spec:
      rules:
        latent_dim: {ge: 1}
        draws: {ge: 1}
  spec:
    gives: [word_logits, words, divergences]
