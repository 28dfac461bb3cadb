"""Losses by view synthesis. None of them reads a depth label."""
