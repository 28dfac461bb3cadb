"""Sweeps: planning jobs, giving each a process of its own, and reporting how each ended."""
