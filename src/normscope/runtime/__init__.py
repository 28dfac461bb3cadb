"""What training and inference share: devices, the network, the objective, evaluation, restoring."""
