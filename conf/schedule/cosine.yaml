_target_: normscope.training.schedules.WarmupCosine
warmup_steps: 100
decay_until: null  # The end of the run.
final_factor: 0.0
spec:
  rules:
    warmup_steps: {ge: 0}
    decay_until: {type: int, ge: 1}
    final_factor: {ge: 0, le: 1}
