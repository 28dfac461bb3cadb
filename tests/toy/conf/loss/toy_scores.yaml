_target_: toy_texts.Squared
spec:
  takes: [prediction/score, label/score, city]
