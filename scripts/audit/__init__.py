"""Checking the training step's graph against TensorFlow's GPU kernels, without a GPU."""
