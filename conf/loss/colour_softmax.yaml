# Cross-entropy against each pixel's ten nearest colour bins. Rare colours weigh more.
_target_: normscope.families.taskonomy.losses.ColourSoftmax
weight: 1.0
spec:
  takes: [prediction, colours]
  rules:
    weight: {gt: 0}
