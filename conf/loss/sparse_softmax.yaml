# Cross-entropy against one class per example.
_target_: normscope.families.taskonomy.losses.SparseSoftmax
weight: 1.0
spec:
  takes: [prediction, label]
  rules:
    weight: {gt: 0}
