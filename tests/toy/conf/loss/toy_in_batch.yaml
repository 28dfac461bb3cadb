_target_: toy_family.InBatchLoss
spec:
  takes: [prediction, target]
