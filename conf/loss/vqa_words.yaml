# For head=words: the mean cross-entropy over an answer's words and its end.
_target_: normscope.families.vqa.losses.SequenceLoss
spec:
  takes: [word_logits, answer_words]
