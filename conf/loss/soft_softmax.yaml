# Cross-entropy against a distribution, with a weight per example.
_target_: normscope.families.taskonomy.losses.SoftSoftmax
weight: 1.0
spec:
  takes: [prediction, distribution]
  rules:
    weight: {gt: 0}
