"""Depth and pose from video, and layered scenes from posed pairs."""
