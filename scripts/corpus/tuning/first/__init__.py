"""The first programs, on generated data."""
