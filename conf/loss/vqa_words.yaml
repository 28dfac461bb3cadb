# For head=words: the mean cross-entropy over an answer's words and its end.
_target_: normscope.families.vqa.losses.SequenceLoss
label_smoothing: 0.0  # In training only.
spec:
  takes: [word_logits, answer_words]
  rules:
    label_smoothing: {ge: 0, lt: 1}
