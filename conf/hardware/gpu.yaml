# The first visible GPU.
devices: gpu
cpu_replicas: 1
