_target_: normscope.training.schedules.WarmupInverseSqrt
warmup_steps: 100
spec:
  rules:
    warmup_steps: {ge: 1}
