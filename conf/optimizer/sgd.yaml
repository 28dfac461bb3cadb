_target_: keras.optimizers.SGD
learning_rate: 0.03
momentum: 0.9
nesterov: false
spec:
  rules:
    momentum: {ge: 0, lt: 1}
