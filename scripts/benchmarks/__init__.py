"""The parts of scripts/benchmark.py. Each contender runs in a process of its own."""
