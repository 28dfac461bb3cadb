# The sum of a problem's losses over all steps of the learned optimizer.
_target_: normscope.families.meta.losses.MetaLoss
spec:
  takes: [path_losses]
