_target_: keras.optimizers.Adam
learning_rate: 0.002
beta_1: 0.9
beta_2: 0.999
epsilon: 1.0e-8
spec:
  rules:
    beta_1: {ge: 0, lt: 1}
    beta_2: {ge: 0, lt: 1}
    epsilon: {gt: 0}
