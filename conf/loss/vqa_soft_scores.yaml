# Sigmoid cross-entropy against the accuracy that each answer would score.
_target_: normscope.families.vqa.losses.SoftScoreCrossEntropy
spec:
  takes: [logits, answers]
