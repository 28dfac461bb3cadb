# One process per worker, from TF_CONFIG or a SLURM job step.
devices: multi_worker
cpu_replicas: 1
