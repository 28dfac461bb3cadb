# Every visible GPU, or else the CPU.
devices: auto
cpu_replicas: 1
