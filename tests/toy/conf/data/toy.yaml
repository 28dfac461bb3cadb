_target_: toy_family.ToyData
train_size: 100
huge_example: null
spec:
  takes: [prediction]
  gives: [features, token, target, mask]
