"""Measuring a model, for `train` and `watch` alike. `measurer.py` puts the parts together."""
