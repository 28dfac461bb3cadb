_target_: toy_additions.Adversarial
spec:
  takes: [prediction, target, mask]
