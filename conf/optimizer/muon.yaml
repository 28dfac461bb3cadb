# Adam, except that hidden kernels take orthogonalised steps. See docs/configuration.md.
_target_: normscope.training.muon.Muon
learning_rate: 0.004
beta_1: 0.9
beta_2: 0.999
epsilon: 1.0e-8
gain: 0.25  # The size of a kernel's step, in learning rates.
orthogonal_steps: 3
adam_variables: []  # Patterns of kernels that take Adam's step, as the output layers do.
spec:
  rules:
    beta_1: {ge: 0, lt: 1}
    beta_2: {ge: 0, lt: 1}
    epsilon: {gt: 0}
    gain: {gt: 0}
    orthogonal_steps: {ge: 1, le: 20}
    adam_variables: {type: str}
