"""The run directory: writing, reading and status, without TensorFlow."""
