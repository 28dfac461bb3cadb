# The CPU, even where there is a GPU.
devices: cpu
cpu_replicas: 1
