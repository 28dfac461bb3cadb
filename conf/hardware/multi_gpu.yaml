# Every visible GPU of this machine, mirrored.
devices: multi_gpu
cpu_replicas: 1
