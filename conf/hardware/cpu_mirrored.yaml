# Two logical devices: for checking a model's multi-replica numbers without GPUs.
devices: cpu
cpu_replicas: 2
