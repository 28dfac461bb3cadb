_target_: toy_family.MaskedSquaredError
spec:
  takes: [prediction, target, mask]
