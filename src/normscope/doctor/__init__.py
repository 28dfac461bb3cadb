"""Checking that a machine trains rightly, and how fast."""
