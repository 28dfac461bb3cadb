# Every task of a TF_CONFIG with chief, worker and ps runs the same command.
devices: parameter_server
cpu_replicas: 1
