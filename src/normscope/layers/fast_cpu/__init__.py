"""Faster forms of some layers for training on a CPU. `hardware.fast_cpu_ops` turns them off."""
