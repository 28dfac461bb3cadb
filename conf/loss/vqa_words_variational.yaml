# For head=words_variational: vqa_words, and the latent's divergence from a standard normal.
_target_: normscope.families.vqa.losses.VariationalSequenceLoss
free_nats: 1.0  # Per dimension. The original calls them free bits, and has 4.
weight: 1.0
warmup_steps: 1000  # Over which the weight rises from 0.
spec:
  takes: [word_logits, divergences, answer_words]
  rules:
    free_nats: {ge: 0}
    weight: {ge: 0}
    warmup_steps: {ge: 0}
