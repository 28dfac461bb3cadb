_target_: keras.optimizers.RMSprop
learning_rate: 0.001
rho: 0.9
momentum: 0.0
epsilon: 1.0e-7
spec:
  rules:
    rho: {ge: 0, lt: 1}
    momentum: {ge: 0, lt: 1}
    epsilon: {gt: 0}
