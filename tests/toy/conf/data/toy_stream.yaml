_target_: toy_additions.StreamData
restores: true
spoilt_batch: null
spec:
  takes: [prediction]
  gives: [features, token, target, mask]
