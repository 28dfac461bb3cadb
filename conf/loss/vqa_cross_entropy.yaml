# Softmax cross-entropy, averaged over the annotators' answers.
_target_: normscope.families.vqa.losses.AnnotatorCrossEntropy
label_smoothing: 0.0  # In training only.
spec:
  takes: [logits, answers]
  rules:
    label_smoothing: {ge: 0, lt: 1}
