# Raises the rate exponentially, to see where the loss falls. See docs/repair.md.
_target_: normscope.training.schedules.RangeTest
growth: 1.0e+3  # Over the whole run.
spec:
  rules:
    growth: {gt: 1}
