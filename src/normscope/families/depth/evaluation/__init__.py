"""Depth and pose metrics, each beside a trivial baseline."""
