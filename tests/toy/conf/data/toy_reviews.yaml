_target_: toy_texts.ReviewData
streams: false
spoilt: null
spec:
  takes: [prediction/echo]
  gives: [input/text, city, year, label/score]
