# MAML's inner and outer loss: the mean squared error, or the cross-entropy times the classes.
_target_: normscope.families.meta.losses.FewShotLoss
spec:
  takes: [prediction, by_step, vector|label]
  sizes: [target]
