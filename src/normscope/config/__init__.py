"""Composing and checking configs, without TensorFlow."""
