"""Comparing the models with reference numbers from their TensorFlow 1 originals."""
