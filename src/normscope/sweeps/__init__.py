"""Sweeps: planning jobs, giving each a process of its own, and telling how each ended."""
