"""Correcting the nets' depth and poses by the photometric error of each snippet."""
