"""A table's columns as a model's input, for `model=keras` and the VQA models."""
