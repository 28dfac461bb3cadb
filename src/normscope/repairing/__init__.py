"""Trying what the diagnosis advises, and keeping the changes that help."""
