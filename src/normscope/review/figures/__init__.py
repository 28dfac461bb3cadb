"""Curves, layer-by-step maps and norm against depth, drawn with matplotlib and no browser."""
